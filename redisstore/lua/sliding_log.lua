-- A sliding log is a hash of numbered pages of entries, in time order. An entry
-- holds its expiry and the total of the units before it, so that every question
-- is a binary search. The state keeps the oldest expiry (rest), and the page
-- being filled has a field of its own, so most calls read no other page.
--
-- A refund near the end rewrites the totals after it. One further back goes
-- into a Fenwick tree instead: entry i has a node, 0 until it is written, with
-- the refunds of the lowBit(i + 1) entries from i on. No sum reads a node before
-- its first entry, so nodes are dropped with their entries.

-- The header is the state, the total, the next entry's index, the entries that
-- count, and the pages before those that are still stored.
local HEADER, INDEXES = '<dddddI4I7I6I4I3', '<I7I6I4I3'
local ENTRY, ENTRY_BYTES, NODES = '<dd', 16, '<dddd'
local PAGE = 4 -- entries; 64 bytes is the most that Redis keeps in a compact hash
local WRAP = 2^52 -- totals wrap, as only their differences matter
local MAX_DROPPED = 64 -- pages for each write, beyond as many as it seals
local MAX_REWRITTEN = 32 -- entries after a refund
local MAX_MOVED_BACK = 256 -- entries after a late charge
local floor, min, format = math.floor, math.min, string.format

-- A log table holds the pages that were read under their numbers. Redis has
-- those from kept to below sealed, and those from unsaved on may have changed.
local function page(log, number)
  local text = log[number]
  if not text then
    text = call('HGET', log.key, format('%d', number))
    log[number] = text
  end
  return text
end

local function entry(log, i)
  local place = i % PAGE
  local number = (i - place) / PAGE
  return decode(ENTRY, log[number] or page(log, number), place * ENTRY_BYTES + 1)
end

local function lowBit(n)
  local bit = 1
  while n % (2 * bit) == 0 do
    bit = 2 * bit
  end
  return bit
end

-- Returns the tree's nodes for the page of entry i, their field, and i's place.
local function nodes(log, i)
  local field = format('r%d', floor(i / PAGE))
  if not log[field] then
    local text = call('HGET', log.key, field)
    log[field] = text and {decode(NODES, text)} or {0, 0, 0, 0}
  end
  return log[field], field, i % PAGE + 1
end

local function unitsFrom(log, i)
  if i == log.next then
    return 0
  end
  local _, before = entry(log, i)
  local units = (log.total - before) % WRAP
  while i < log.refunded do
    local refunds, _, place = nodes(log, i)
    units, i = (units - refunds[place]) % WRAP, i + lowBit(i + 1)
  end
  return units
end

-- The first index from low on at which holds(log, i, bound) does, or log.next.
-- It gallops in from the end that the answer is likely to be near.
local function search(log, low, holds, bound, nearTheEnd)
  local high, step = log.next, 1
  if nearTheEnd then
    while high - step >= low and holds(log, high - step, bound) do
      high, step = high - step, step * 2
    end
    low = math.max(low, high - step + 1)
  else
    while low + step <= high and not holds(log, low + step - 1, bound) do
      low, step = low + step, step * 2
    end
    high = min(high, low + step - 1)
  end
  while low < high do
    local middle = floor((low + high) / 2)
    if holds(log, middle, bound) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

local function outlasts(log, i, time)
  return entry(log, i) > time
end

local function leavesRoom(log, i, room)
  return unitsFrom(log, i + 1) <= room
end

local function push(log, expires, before)
  local next = log.next
  local number = (next - next % PAGE) / PAGE
  log[number], log.next = log[number] .. encode(ENTRY, expires, before), next + 1
  if next % PAGE == PAGE - 1 then
    log[number + 1] = ''
  end
end

-- Cuts the log at entry i, adds an entry if one is given, and puts back those from
-- kept on with their totals moved by a number of units.
local function rewrite(log, i, kept, by, expires, before)
  local expiries, totals = {}, {}
  for later = kept, log.next - 1 do
    expiries[#expiries + 1], totals[#totals + 1] = entry(log, later)
  end
  local number = floor(i / PAGE)
  log[number] = string.sub(page(log, number), 1, i % PAGE * ENTRY_BYTES)
  log.next, log.unsaved = i, min(log.unsaved, number)
  if expires then
    push(log, expires, before)
  end
  for k = 1, #expiries do
    push(log, expiries[k], (totals[k] + by) % WRAP)
  end
  log.total = (log.total + by) % WRAP
end

-- Puts a late charge among the last entries, or adds it to the earliest of them.
-- Returns the log's units, oldest expiry and life.
local function insert(log, at, units, life, added, expires)
  local i = search(log, math.max(log.first, log.refunded, log.next - MAX_MOVED_BACK), outlasts, expires, true)
  if i > log.first and entry(log, i - 1) >= expires then
    expires = entry(log, i - 1)
    rewrite(log, i, i, added)
  else
    rewrite(log, i, i, added, expires, i < log.next and select(2, entry(log, i)) or log.total)
  end
  return units + added, (entry(log, log.first)), math.max(life, expires - at)
end

local function addToTree(log, i, removed)
  log.refunded, log.unsavedNodes = math.max(log.refunded, i + 1), log.unsavedNodes or {}
  while i >= log.first do
    local refunds, field, place = nodes(log, i)
    refunds[place], log.unsavedNodes[field] = (refunds[place] + removed) % WRAP, refunds
    i = i - lowBit(i + 1)
  end
end

local function refund(log, at, units, expires)
  local i = search(log, log.first, outlasts, expires - 1, true)
  local held = i < log.next and entry(log, i) == expires and unitsFrom(log, i) - unitsFrom(log, i + 1) or 0
  if held == 0 then
    return
  elseif i >= log.refunded and log.next - i <= MAX_REWRITTEN then
    rewrite(log, i, i + 1, -min(units, held), units < held and expires, (select(2, entry(log, i))))
  else
    addToTree(log, i, min(units, held))
  end
  local left = unitsFrom(log, log.first)
  if left == 0 then
    return 0, 0, 0
  end
  return left, (entry(log, log.first)), entry(log, search(log, log.first, leavesRoom, 0, true)) - at
end

local function write(log, state)
  local key, tail = log.key, (log.next - log.next % PAGE) / PAGE
  local head = (log.first - log.first % PAGE) / PAGE
  local kept = min(head, log.kept + MAX_DROPPED + tail - log.unsaved)
  local header = state .. encode(INDEXES, log.total, log.next, log.next - log.first, head - kept)
  if log.unsaved < tail then
    call('HSET', key, 'h', header, 't', log[tail], format('%d', tail - 1), log[tail - 1])
  else
    call('HSET', key, 'h', header, 't', log[tail])
  end
  for number = log.unsaved, tail - 2 do
    call('HSET', key, format('%d', number), log[number])
  end
  for number = tail, log.sealed - 1 do -- refunds have moved the end back
    call('HDEL', key, format('%d', number))
  end
  if log.unsavedNodes then
    call('HSET', key, 'r', format('%d', log.refunded))
    for field, refunds in pairs(log.unsavedNodes) do
      call('HSET', key, field, encode(NODES, unpack(refunds, 1, PAGE)))
    end
  end
  for number = log.kept, kept - 1 do
    local field = format('%d', number)
    if log.refunded > number * PAGE then
      call('HDEL', key, field, 'r' .. field)
    else
      call('HDEL', key, field)
    end
  end
end

chargeList = {
  clear = function(log)
    log.first = log.next
  end,

  open = function(key)
    local fields = call('HMGET', key, 'h', 't', 'r')
    if not fields[1] then
      return {write = write, key = key, total = 0, first = 0, next = 0, kept = 0, sealed = 0, unsaved = 0, refunded = 0, [0] = ''}, now, 0, 0, 0, 0, 0
    end
    local at, units, rest, life, blocked, ttl, total, next, live, dead = decode(HEADER, fields[1])
    if at < thisSecond or at > now then
      ttl = 0
    end
    if now > at then
      at, life = now, life - (now - at)
    end
    local first, tail = next - live, (next - next % PAGE) / PAGE
    local kept = (first - first % PAGE) / PAGE - dead
    local refunded = fields[3] and tonumber(fields[3]) or 0 -- no entry from this one on is in the tree
    local log = {
      write = write, key = key, total = total, first = first, next = next, refunded = refunded,
      kept = kept, sealed = tail, unsaved = tail, [tail] = fields[2],
    }
    if life <= 0 then
      log.first, units, rest, life = next, 0, 0, 0
    elseif rest <= at then
      local before
      first = first + 1
      rest, before = entry(log, first)
      if rest <= at then
        first = search(log, first + 1, outlasts, at)
        rest, before = entry(log, first)
      end
      log.first, units = first, first < refunded and unitsFrom(log, first) or (total - before) % WRAP
    end
    return log, at, units, rest, life, blocked, ttl
  end,

  wait = function(log, at, units, rest, room)
    if units - room == 1 and log.refunded <= log.first then
      return rest - at
    end
    return entry(log, search(log, log.first, leavesRoom, room)) - at
  end,
}

change = function(at, units, rest, life, by, _, period, chargedAt, log)
  if by < 0 then
    return refund(log, at, -by, chargedAt + period)
  end
  if chargedAt < at then
    if chargedAt + period > at then
      return insert(log, at, units, life, by, chargedAt + period)
    end
    return
  end
  if life ~= period then -- else this instant has its entry
    push(log, at + period, log.total)
  end
  log.total = (log.total + by) % WRAP
  return units + by, units > 0 and rest or at + period, period
end
