-- A concurrency limit is a sorted set of leases, each scored by its expiry and
-- named by its ID and its units. The state is the member with the score -1.
-- A check's extra holds its lease's ID and life.

-- More expired leases than this count as held until a later call reaches them.
local MAX_REAPED = 256
local ALL = -1 -- as the last rank

local function write(slots, state)
  -- Remove first: at maxmemory, Redis lets a script go on writing if its first write is a
  -- removal.
  if slots.reaped ~= 0 or slots.corrected then
    call('ZREMRANGEBYRANK', slots.key, '1', tostring(slots.reaped))
  end
  if state ~= slots.stored then
    call('ZADD', slots.key, '-1', state)
    if slots.stored then
      call('ZREM', slots.key, slots.stored)
    end
  end
  for name, expires in pairs(slots.changes) do
    if expires then
      call('ZADD', slots.key, string.format('%d', expires), name)
    else
      call('ZREM', slots.key, name)
    end
  end
end

chargeList = {
  clear = function(slots)
    slots.changes, slots.reaped, slots.unfinished = {}, ALL, false
  end,

  open = function(key)
    local members = call('ZRANGEBYSCORE', key, '-1', string.format('%d', now), 'LIMIT', '0', tostring(1 + MAX_REAPED))
    -- changes has the leases changed by this script: the expiry, or false once ended.
    local slots = {write = write, key = key, stored = members[1], changes = {}, reaped = 0}
    if not members[1] then
      return slots, now, 0, 0, 0, 0, 0
    end
    local at, units, _, life, blocked, ttl = decode(STATE, members[1])
    if at < thisSecond or at > now then
      ttl = 0
    end
    if now > at then
      at, life = now, life - (now - at)
    end
    slots.reaped, slots.unfinished = #members - 1, #members > MAX_REAPED
    for i = 2, #members do
      units = units - decode('<d', members[i], 17)
    end
    return slots, at, units, 0, units > 0 and math.max(life, 1) or 0, blocked, ttl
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
  if expires == nil and slots.reaped ~= ALL then
    expires = tonumber(call('ZSCORE', slots.key, name))
  end
  if expires and expires > at then
    slots.changes[name], slots.corrected = false, true
    return units + by, 0, units + by > 0 and life or 0
  end
end
