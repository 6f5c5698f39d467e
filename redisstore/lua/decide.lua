-- Applies a batch of groups in order: it reads, decides, and only then writes.
--
-- KEYS are the counters. ARGV[1] holds the time and the distinct checks, and
-- ARGV[2] four bytes for each item: its counter, its check, and the size and
-- flags of its group. A size of 0 is a run of identical calls that each enforce
-- this one check, with their count in place of the flags.
--
-- The reply is the time, then each item's counter as the item found it. From
-- that the caller works out every figure, with the memory store's own code.

local LEAKY_BUCKET, FIXED_WINDOW, CONCURRENCY = 2, 3, 6
local ENFORCE, DRY_RUN, FORCE, REFUND, RENEW, RESET = 0, 2, 3, 4, 5, 6
local REFUSED, GUARDED = 1, 2

local plan, steps = ARGV[1], ARGV[2]
local now, position = decode('<d', plan)
local spareSeconds = 3600 -- a caller's clock may stand still while the server's runs
if now < 0 then
  local time = call('TIME')
  now, spareSeconds = time[1] * 1e6 + time[2], 2
end
local reply, replied = {encode('<d', now)}, 1

local checks = {}
do
  local makers, algorithms = {bucket, bucket, fixedWindow, slidingLog, slidingCounter, concurrency}, {}
  while position <= #plan do
    local kind, op, rate, period, capacity, cost, time
    kind, op, rate, period, capacity, cost, time, position = decode('<BBddddd', plan, position)
    algorithms[kind] = algorithms[kind] or makers[kind]()
    local check = {
      algorithm = algorithms[kind], op = op, rate = rate, period = period, capacity = capacity, cost = cost, time = time,
      hurried = kind == LEAKY_BUCKET and time < MAX_WAIT,
    }
    if kind == CONCURRENCY then
      check.lease, check.life, position = decode('<c16d', plan, position)
    elseif kind == FIXED_WINDOW and period == 0 then
      check.edges = {decode('<dddd', plan, position)}
      position = check.edges[5]
      if now < check.edges[1] or now >= check.edges[4] then
        return reply[1] -- the caller sends the calendar of this time instead
      end
    end
    checks[#checks + 1] = check
  end
end

local FRESH = encode(STATE, now, 0, 0, 0, 0)
local values, counters = call('MGET', unpack(KEYS)), {}

-- Gives the counter as of now, and adds it to the reply.
local function open(index, check)
  local c, algorithm = counters[index], check.algorithm
  local value = values[index] or FRESH
  -- Until it is written, a bucket drains at the rate of whoever asks.
  if not c or (not c.dirty and c.check ~= check and algorithm.drainTime) then
    local at, units, rest, life, blocked = decode(STATE, value)
    c = {at = at, units = units, rest = rest, life = life, blocked = blocked, used = 0, dirty = false, check = check}
    counters[index] = c
    if algorithm.read then
      c.key = KEYS[index]
      algorithm.read(c)
      at, life = c.at, c.life
    end
    -- If the clock stepped back, the counter stays at its last write.
    if now > at then
      life = life - (now - at)
      c.at, c.life = now, life
    end
    if life <= 0 then
      c.units, c.rest, c.life = 0, 0, 0
    end
    algorithm.advance(c, check, at)
  end
  if c.dirty or algorithm.read then
    value = encode(STATE, c.at, c.units, c.rest, c.life, c.blocked)
  end
  replied = replied + 1
  reply[replied] = value
  return c
end

local function fits(c, check)
  return c.used + check.cost <= check.capacity and c.blocked <= c.at
    and not (check.hurried and math.min(check.algorithm.drainTime(c, check), c.life) > check.time)
end

local function charge(c, check, units)
  if units > MAX_UNITS - c.units then
    units = MAX_UNITS - c.units
  end
  if units > 0 then
    c.units, c.used, c.dirty = c.units + units, c.used + units, true
    check.algorithm.charge(c, check, units)
  end
end

-- Returns whether a refund or a renewal found its charge.
local function correct(c, check)
  local op = check.op
  if op == REFUND or op == RENEW then
    local found = check.cost > 0 and c.used > 0 and check.algorithm.refund(c, check)
    c.dirty = c.dirty or found
    if found and op == RENEW then
      charge(c, check, check.cost)
    end
    return found
  elseif op == RESET then
    c.at, c.units, c.rest, c.life, c.blocked, c.used = now, 0, 0, 0, 0, 0
    c.dirty, c.stale = true, true
    check.algorithm.advance(c, check, now)
  else
    c.blocked, c.dirty = math.max(c.blocked, c.at + check.time), true
  end
end

-- Adds what the caller cannot work out without the list of charges.
local function describeLedger(c, check, found)
  local room = check.capacity - check.cost
  local wait = check.op <= FORCE and room >= 0 and c.used > room and check.algorithm.wait(c, room) or 0
  replied = replied + 1
  reply[replied] = encode('<dddB', wait, c.units, c.life, found and 1 or 0)
end

local function applyGroup(first, size, flags)
  local group, admitted, skipping = {}, flags % 2 ~= REFUSED, false
  for i = 1, size do
    local index, number = string.byte(steps, first + 4 * i - 4, first + 4 * i - 3)
    local check = checks[number]
    local c = open(index, check)
    group[i] = {c, check, check.op <= FORCE and fits(c, check)}
    admitted = admitted and (check.op ~= ENFORCE or group[i][3])
  end
  for i = 1, size do
    local c, check, fitting = unpack(group[i])
    local op, found = check.op, false
    if not skipping and op > FORCE then
      found = correct(c, check)
    elseif not skipping and (op == FORCE or (op ~= DRY_RUN and fitting and admitted)) then
      charge(c, check, check.cost)
    end
    skipping = skipping or (i == 1 and flags >= GUARDED and not found)
    if check.algorithm.read then
      describeLedger(c, check, found)
    end
  end
end

local byte, step, lastStep = string.byte, 1, #steps
while step < lastStep do
  local index, number, size, count = byte(steps, step, step + 3)
  if size > 0 then
    applyGroup(step, size, count)
    step = step + 4 * size
  else
    local check = checks[number]
    local c = open(index, check)
    if fits(c, check) then
      if count > 1 then
        count = math.min(count, floor((check.capacity - c.used) / check.cost))
      end
      charge(c, check, count * check.cost)
    end
    if check.algorithm.read then
      describeLedger(c, check)
    end
    step = step + 4
  end
end

local ttls = {}
for index = 1, #counters do
  local c = counters[index]
  if c.dirty then
    local life = c.blocked - c.at > c.life and c.blocked - c.at or c.life
    local seconds = floor((c.at - now + life) / 1e6) + spareSeconds
    local ttl = ttls[seconds]
    if not ttl then
      ttl = digits(seconds)
      ttls[seconds] = ttl
    end
    local write = c.check.algorithm.write
    if c.stale then
      call('UNLINK', KEYS[index])
    end
    local keep = not c.stale or c.units > 0 or c.blocked > 0
    if keep and write then
      write(c, ttl)
    elseif keep then
      call('SET', KEYS[index], encode(STATE, c.at, c.units, c.rest, c.life, c.blocked), 'EX', ttl)
    end
  end
end
return table.concat(reply)
