-- A concurrency limit is a sorted set of leases, each scored by its expiry and
-- named by its ID and its units. The state is the member with the score -1.
-- A check's extra holds its lease's ID and life.

-- More expired leases than this count as held until a later call reaches them.
local MAX_REAPED = 256

local function write(slots, state)
  call('ZREMRANGEBYRANK', slots.key, '0', tostring(slots.reaped))
  call('ZADD', slots.key, '-1', state)
  for name, expires in pairs(slots.changes) do
    if expires then
      call('ZADD', slots.key, string.format('%d', expires), name)
    else
      call('ZREM', slots.key, name)
    end
  end
end

local function empty(key, replaces)
  -- changes has the leases changed by this script: the expiry, or false once ended.
  return {write = write, key = key, changes = {}, reaped = 0, replaces = replaces}
end

ledger = {
  empty = empty,

  open = function(key)
    local members = call('ZRANGEBYSCORE', key, '-1', string.format('%d', now), 'LIMIT', '0', tostring(1 + MAX_REAPED))
    if not members[1] then
      return empty(key), now, 0, 0, 0, 0, 0
    end
    local at, units, _, life, blocked = decode(STATE, members[1])
    if now > at then
      at, life = now, life - (now - at)
    end
    local slots = empty(key, life <= 0)
    if slots.replaces then
      units = 0
    else
      slots.reaped, slots.unfinished = #members - 1, #members > MAX_REAPED
      for i = 2, #members do
        units = units - decode('<d', members[i], 17)
      end
    end
    return slots, at, units, 0, units > 0 and life or 0, blocked, 0 -- a write may empty the set, which drops its TTL
  end,

  wait = function()
    return 1e6 -- a hint: nobody knows when a holder will finish
  end,
}

change = function(at, units, _, life, by, _, _, _, slots, extra)
  local id, leaseLife = decode('<c16d', extra)
  local name = id .. encode('<d', math.abs(by))
  if by > 0 then
    slots.changes[name] = at + leaseLife
    return units + by, 0, math.max(life, leaseLife)
  end
  local expires = slots.changes[name]
  if expires == nil and not slots.replaces then
    expires = tonumber(call('ZSCORE', slots.key, name))
  end
  if expires and expires > at then
    slots.changes[name] = false
    return units + by, 0, units + by > 0 and life or 0
  end
end
