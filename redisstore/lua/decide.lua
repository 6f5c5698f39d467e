-- Applies a batch of groups in order: it reads, decides, and only then writes.
--
-- KEYS are the counters. ARGV[1] holds the time and the distinct checks, and
-- ARGV[2] four bytes for each item: its counter, its check, and the size and
-- flags of its group. A size of 0 is a run of identical calls that each enforce
-- this one check, with their count in place of the flags.
--
-- The reply is the time, then each item's counter as the item found it. From
-- that the caller works out every figure, with the memory store's own code.
--
-- A table or a function costs as much to make as a decision does. So a counter
-- stays packed, one loop works on it in local variables, and each algorithm is
-- pasted in where it is first needed. Numbers go to commands as text, since
-- Redis would write some with an exponent.

local call, encode, decode, byte = redis.call, struct.pack, struct.unpack, string.byte

--paste numbers.lua

local STATE, STATE_BYTES = '<dddddI4', 44 -- at, units, rest, life, blocked, and the TTL that the key was last given
local CHECK, CHECK_BYTES = '<BBdddddc32', 74
local LEAKY_BUCKET, FIXED_WINDOW, SLIDING_LOG, SLIDING_COUNTER = 2, 3, 4, 5
local ENFORCE, DRY_RUN, FORCE, REFUND, RENEW, RESET, BLOCK, RETAKE = 0, 2, 3, 4, 5, 6, 7, 8
local REFUSED, GUARDED = 1, 2
local MAX_UNITS = 4e15
local SAME_TTL, FORGOTTEN = 0, -1

local plan, steps = ARGV[1], ARGV[2]
local now = decode('<d', plan)
local spareSeconds = 3600 -- a caller's clock may stand still while the server's runs
if now < 0 then
  local time = call('TIME')
  now, spareSeconds = time[1] * 1e6 + time[2], 3
end
local thisSecond = now - now % 1e6

local states = call('MGET', unpack(KEYS))
local ttls = {} -- of the counters to write
local books     -- what a ledger holds beside its state, for each such counter
local fresh
local reply, replied = {encode('<d', now), unpack(states)}, 1 -- at its size, as growing is slow

-- The check in hand, and its algorithm:
--   advance(at, units, rest, life, since, rate, period, extra)
--     catches up from the last write, and returns units, rest, life and the units in use;
--   change(at, units, rest, life, by, rate, period, chargedAt, book, extra)
--     charges or refunds, and returns units, rest and life, or nothing if it found no such charge;
--   ledger, in place of advance, for an algorithm that lists its charges.
local current, kind, op, rate, period, capacity, cost, time, extra
local advance, change, ledger
local algorithms = #plan > 8 + CHECK_BYTES and {}

-- A group is gone through twice: to try its checks, and then to apply them.
local step, lastStep, groupStart, groupEnd = 1, #steps, 0, 0
local trying, admitted, skipping
while step < lastStep do
  local index, number, size, count = byte(steps, step, step + 3)
  local flags = 0
  if size > 0 then
    flags, count = count, 1
  end
  if step > groupEnd then
    groupStart, groupEnd = step, size > 1 and step + 4 * size - 4 or step
    trying, admitted, skipping = size > 1, flags % 2 ~= REFUSED, false
  end

  if number ~= current then
    current, kind, op, rate, period, capacity, cost, time, extra = number, decode(CHECK, plan, 9 + (number - 1) * CHECK_BYTES)
    if period == 0 and (now < decode('<d', extra) or now >= decode('<d', extra, 25)) then
      return reply[1] -- the caller sends the calendar of this time instead
    end
    local known = algorithms and algorithms[kind]
    if known then
      advance, change, ledger = known[1], known[2], known[3]
    else
      ledger = nil
      if kind <= LEAKY_BUCKET then
        --paste bucket.lua
      elseif kind == FIXED_WINDOW then
        --paste fixed_window.lua
      elseif kind == SLIDING_COUNTER then
        --paste sliding_counter.lua
      elseif kind == SLIDING_LOG then
        --paste sliding_log.lua
      else
        --paste concurrency.lua
      end
      if algorithms then
        algorithms[kind] = {advance, change, ledger}
      end
    end
  end

  local state, book = states[index], books and books[index]
  local at, units, rest, life, blocked, ttl, used
  if ledger and not book then
    book, at, units, rest, life, blocked, ttl = ledger.open(KEYS[index])
    state, books = encode(STATE, at, units, rest, life, blocked, ttl), books or {}
    states[index], books[index] = state, book
  else
    if not state or #state ~= STATE_BYTES then -- a stray value must not fail the whole batch
      fresh = fresh or encode(STATE, now, 0, 0, 0, 0, 0)
      state = fresh
    end
    at, units, rest, life, blocked, ttl = decode(STATE, state)
    if at < thisSecond or at > now then
      ttl = 0
    end
  end
  if ledger then
    used = units
  else
    local since = at
    if now > at then -- else the clock stepped back, and the counter stays at its last write
      at, life = now, life - (now - at)
    end
    if life <= 0 then
      units, rest, life = 0, 0, 0
    end
    units, rest, life, used = advance(at, units, rest, life, since, rate, period, extra)
  end

  local fits = used + cost <= capacity and blocked <= at
  if fits and kind == LEAKY_BUCKET and life > time then
    local _, _, delay = change(at, units, rest, life, 0, rate, period)
    fits = delay <= time
  end

  if trying then
    admitted = admitted and (fits or op ~= ENFORCE)
  else
    local charge, found = 0, false
    local op = skipping and DRY_RUN or op
    if op == FORCE or (op < DRY_RUN and fits and admitted) then
      charge = count * cost
      if count > 1 and used + charge > capacity then
        charge = capacity - used - (capacity - used) % cost
      end
    elseif op == REFUND or op == RENEW or op == RETAKE then
      if cost > 0 and used > 0 then
        local left, leftRest, leftLife = change(at, units, rest, life, -cost, rate, period, time, book, extra)
        if left then
          units, rest, life, found = left, leftRest, leftLife, true
        end
      end
      charge = (op == RETAKE or (op == RENEW and found)) and cost or 0
    elseif op == BLOCK then
      blocked, found = math.max(blocked, at + time), true
    elseif op == RESET then
      states[index], ttls[index] = encode(STATE, now, 0, 0, 0, 0, 0), FORGOTTEN
      if ledger then
        books[index] = ledger.empty(KEYS[index], true)
      end
    end
    if charge > MAX_UNITS - units then
      charge = MAX_UNITS - units
    end
    if charge > 0 then
      units, rest, life = change(at, units, rest, life, charge, rate, period, 0, book, extra)
    end
    if charge > 0 or found or (book and book.unfinished) then
      -- Setting an expiry costs as much as the write. One that was set within
      -- this second is kept, if it is long enough.
      local needed = (at - now + (blocked - at > life and blocked - at or life)) / 1e6 + spareSeconds
      if needed >= ttl + 1 then
        ttl = needed * 1.125
        ttl = ttl - ttl % 1
        ttls[index] = ttl
      elseif not ttls[index] then
        ttls[index] = SAME_TTL
      end
      states[index] = encode(STATE, at, units, rest, life, blocked, ttl < 2^32 and ttl or 0)
    end
    skipping = skipping or (step == groupStart and flags >= GUARDED and not found)

    if ledger then -- add what the caller cannot work out without the list of charges
      local room = capacity - cost
      local wait = op <= FORCE and room >= 0 and units > room and ledger.wait(book, at, units, rest, room) or 0
      state = state .. encode('<dddB', wait, units - charge, life, found and 1 or 0)
    end
    replied = replied + 1
    reply[replied] = state
  end

  step = step + 4
  if trying and step > groupEnd then
    step, trying = groupStart, false
  end
end

local lastTTL, text
for index = 1, #KEYS do
  local ttl, book = ttls[index], books and books[index]
  if ttl == FORGOTTEN or (ttl and book and book.replaces) then
    call('UNLINK', KEYS[index])
  end
  if ttl and ttl ~= FORGOTTEN then
    if ttl ~= SAME_TTL and ttl ~= lastTTL then
      lastTTL, text = ttl, string.format('%d', ttl)
    end
    if book then
      book.write(book, states[index])
      if ttl ~= SAME_TTL then
        call('EXPIRE', KEYS[index], text)
      end
    elseif ttl == SAME_TTL then
      call('SETRANGE', KEYS[index], '0', states[index])
    else
      call('SETEX', KEYS[index], text, states[index])
    end
  end
end
return table.concat(reply, '', 1, replied)
