-- A concurrency limit is a sorted set of leases, each scored by its expiry and
-- named by its ID and its units. The state is the member with the score -1.
local function concurrency()
  local SLOT_RETRY = 1e6

  local function member(check, units)
    return check.lease .. encode('<d', units)
  end

  local function release(c, units)
    c.units = c.units - units
    c.used = c.units
    if c.units == 0 then
      c.life = 0
    end
  end

  return {
    read = function(c)
      local members = call('ZRANGEBYSCORE', c.key, '-1', digits(c.at))
      if members[1] then
        c.at, c.units, c.rest, c.life, c.blocked = decode(STATE, members[1])
        for i = 2, #members do
          release(c, decode('<d', members[i], 17))
        end
      end
    end,

    advance = function(c)
      c.used = c.units
      c.leases = {} -- those changed in this call: the expiry, or false once ended
    end,

    wait = function()
      return SLOT_RETRY
    end,

    charge = function(c, check, units)
      c.leases[member(check, units)] = c.at + check.life
      c.life = math.max(c.life, check.life)
    end,

    refund = function(c, check)
      local name = member(check, check.cost)
      local expires = c.leases[name]
      if expires == nil and not c.stale then
        expires = tonumber(call('ZSCORE', c.key, name))
      end
      if not expires or expires <= c.at then
        return false
      end
      c.leases[name] = false
      release(c, check.cost)
      return true
    end,

    write = function(c, ttl)
      call('ZREMRANGEBYSCORE', c.key, '-1', digits(c.at))
      call('ZADD', c.key, '-1', encode(STATE, c.at, c.units, 0, c.life, c.blocked))
      for name, expires in pairs(c.leases) do
        if expires then
          call('ZADD', c.key, digits(expires), name)
        else
          call('ZREM', c.key, name)
        end
      end
      call('EXPIRE', c.key, ttl)
    end,
  }
end
