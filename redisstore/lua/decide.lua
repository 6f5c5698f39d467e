-- Applies a batch of groups in order: it reads, decides, and only then writes.
-- It never writes a key that it has deleted, which fails while a slot migrates.
--
-- KEYS are the counters. ARGV[1] holds the time and the distinct checks, and
-- ARGV[2] four bytes for each item: its counter, its check, and the size and
-- flags of its group. A size of 0 is a run of identical calls that each enforce
-- this one check, with their count in place of the flags.
--
-- The reply is the time, then each item's counter as the item found it. From
-- that the caller works out every figure, with the memory store's own code.

--paste prelude.lua

local CHECK, CHECK_BYTES = '<BBdddddc32', 74
local ENFORCE, DRY_RUN, FORCE, REFUND, RENEW, RESET, BLOCK, RETAKE, CLAIM, CHARGE_LATE = 0, 2, 3, 4, 5, 6, 7, 8, 9, 10
local REFUSED, GUARDED = 1, 2
local MAX_UNITS = 4e15
local SAME_TTL, FORGOTTEN = 0, -1
local NO_ROOM = -1 -- in a reply, in place of a block's end

local steps, byte = ARGV[2], string.byte
local states
for place = 9, #plan, CHECK_BYTES do
  local kind = byte(plan, place)
  if kind ~= SLIDING_LOG and kind ~= CONCURRENCY then
    states = call('MGET', unpack(KEYS))
    break
  end
end
states = states or {unpack(KEYS)} -- charge lists read their own
local ttls = {} -- of the counters to write
local books     -- what a charge list holds beside its state, for each such counter
local reply, replied = {encode('<d', now), unpack(states)}, 1 -- at its size, as growing is slow

local lacksRoom
if ARGV[3] then
  --paste full.lua
end

-- The check in hand. Its algorithm is pasted in where it is first needed; one
-- that lists its charges sets chargeList in place of advance.
local current, kind, op, rate, period, capacity, cost, time, extra, chargeList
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
      advance, change, chargeList = known[1], known[2], known[3]
    else
      chargeList = nil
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
        algorithms[kind] = {advance, change, chargeList}
      end
    end
  end

  local state, book = states[index], books and books[index]
  local at, units, rest, life, blocked, ttl, used
  if not chargeList then
    --paste catch_up.lua
  elseif book then
    at, units, rest, life, blocked, ttl = decode(STATE, state)
    used = units
  else
    book, at, units, rest, life, blocked, ttl = chargeList.open(KEYS[index])
    state, books, used = encode(STATE, at, units, rest, life, blocked, ttl), books or {}, units
    states[index], books[index] = state, book
  end

  local op = op
  if lacksRoom then
    ttl = 0 -- so that every write sets an expiry
    if lacksRoom(step, groupStart, groupEnd, kind, op) then
      op, state = DRY_RUN, encode(STATE, at, 0, 0, 0, NO_ROOM, 0)
    end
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
    op = skipping and DRY_RUN or op
    if op == FORCE or (op < DRY_RUN and fits and admitted) then
      charge = count * cost
      if count > 1 and used + charge > capacity then
        charge = capacity - used - (capacity - used) % cost
      end
    elseif op == REFUND or op == RENEW or op == RETAKE or (op == CLAIM and at < time) then
      if cost > 0 and used > 0 then
        local left, leftRest, leftLife = change(at, units, rest, life, -cost, rate, period, time, book, extra)
        if left then
          units, rest, life, found = left, leftRest, leftLife, true
        end
      end
      charge = (op == RETAKE or op == CLAIM or (op == RENEW and found)) and cost or 0
    elseif op == CHARGE_LATE and cost > 0 and units < MAX_UNITS then
      local more, moreRest, moreLife = change(at, units, rest, life, math.min(cost, MAX_UNITS - units), rate, period, math.min(time, at), book, extra)
      if more then
        units, rest, life, found = more, moreRest, moreLife, true
      end
    elseif op == BLOCK then
      blocked, found = math.max(blocked, at + time), true
    elseif op == RESET then
      states[index], ttls[index] = encode(STATE, now, 0, 0, 0, 0, 0), FORGOTTEN
      if chargeList then
        chargeList.clear(book)
      end
    end
    if charge > MAX_UNITS - units then
      charge = MAX_UNITS - units
    end
    if charge > 0 then
      units, rest, life = change(at, units, rest, life, charge, rate, period, at, book, extra)
    end
    if charge > 0 or found or (book and book.unfinished) then
      --paste repack.lua
      states[index], ttls[index] = packed, needsExpiry and ttl or ttls[index] or SAME_TTL
    end
    if step == groupStart and flags >= GUARDED then
      skipping = not found
      if op == CLAIM then -- it acts if its lease was not held
        skipping = found or charge == 0
      end
    end

    replied = replied + 1
    reply[replied] = state
    if chargeList then -- add what the caller cannot work out without the list of charges
      local room = capacity - cost
      local wait = op <= FORCE and room >= 0 and units > room and chargeList.wait(book, at, units, rest, room) or 0
      -- A log's oldest entries may have been refunded whole, and then rest is too early.
      local oldest = op <= FORCE and units > 0 and book.refunded and book.refunded > book.first and at + chargeList.wait(book, at, units, rest, units - 1) or 0
      replied = replied + 1
      reply[replied] = encode('<ddddB', oldest, wait, units - charge, life, found and 1 or 0)
    end
  end

  step = step + 4
  if trying and step > groupEnd then
    step, trying = groupStart, false
  end
end

local lastTTL, text
for index = 1, #KEYS do
  local ttl, book = ttls[index], books and books[index]
  if ttl == FORGOTTEN then
    call('UNLINK', KEYS[index])
  elseif ttl then
    if ttl ~= SAME_TTL and ttl ~= lastTTL then
      lastTTL, text = ttl, string.format('%d', ttl)
    end
    if lacksRoom then -- a full server lets a script write if its first write adds nothing
      call('EXPIRE', KEYS[index], text)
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
