-- A sliding log is a hash of numbered pages of entries, in time order. An entry
-- holds its expiry and the total of the units before it, so that every question
-- is a binary search. The header keeps the oldest expiry (rest) and the page
-- being filled has a field of its own, so most calls read no other page.
local function slidingLog()
  local HEADER = '<I7I7I7I7I7I7I7I7I7' -- the state, then total, first, next, kept
  local ENTRY, ENTRY_BYTES = '<dd', 16
  local PAGE = 4 -- entries; 64 bytes is the most that Redis keeps in a compact hash
  local WRAP = 2^52 -- totals wrap, as only their differences matter
  local MAX_DROPPED = 64 -- pages for each write, beyond those that it seals

  local function page(c, number)
    local text = c.log.pages[number]
    if not text then
      text = call('HGET', c.key, digits(number))
      c.log.pages[number] = text
    end
    return text
  end

  local function entry(c, i)
    return decode(ENTRY, page(c, floor(i / PAGE)), i % PAGE * ENTRY_BYTES + 1)
  end

  local function unitsFrom(c, i)
    if i == c.log.next then
      return 0
    end
    local _, before = entry(c, i)
    return (c.log.total - before) % WRAP
  end

  -- The first index from low on at which holds(c, i, bound) does, or log.next.
  local function search(c, low, holds, bound)
    local high, step = c.log.next, 1
    while low + step <= high and not holds(c, low + step - 1, bound) do
      low, step = low + step, step * 2
    end
    high = math.min(high, low + step - 1)
    while low < high do
      local middle = floor((low + high) / 2)
      if holds(c, middle, bound) then
        high = middle
      else
        low = middle + 1
      end
    end
    return low
  end

  local function outlasts(c, i, time)
    return entry(c, i) > time
  end

  local function leavesRoom(c, i, room)
    return unitsFrom(c, i + 1) <= room
  end

  local function push(c, expires, before)
    local log = c.log
    local number = floor(log.next / PAGE)
    log.pages[number] = log.pages[number] .. encode(ENTRY, expires, before)
    log.next = log.next + 1
    if log.next % PAGE == 0 then
      log.pages[number + 1] = ''
    end
  end

  local function measure(c)
    c.units = unitsFrom(c, c.log.first)
    c.used = c.units
    c.rest = c.units > 0 and entry(c, c.log.first) or 0
  end

  return {
    read = function(c)
      local fields = call('HMGET', c.key, 'h', 't')
      if fields[1] then
        local total, first, next, kept
        c.at, c.units, c.rest, c.life, c.blocked, total, first, next, kept = decode(HEADER, fields[1])
        local tail = floor(next / PAGE)
        c.log = {total = total, first = first, next = next, kept = kept, unsaved = tail, pages = {[tail] = fields[2]}}
      end
    end,

    advance = function(c)
      if c.life == 0 then
        c.stale = c.stale or (c.log and c.log.next >= PAGE)
        c.log = {total = 0, first = 0, next = 0, kept = 0, unsaved = 0, pages = {[0] = ''}}
      elseif c.rest <= c.at then
        c.log.first = search(c, c.log.first + 1, outlasts, c.at)
        measure(c)
      else
        c.used = c.units
      end
    end,

    wait = function(c, room)
      if c.units - room == 1 then
        return c.rest - c.at
      end
      return entry(c, search(c, c.log.first, leavesRoom, room)) - c.at
    end,

    charge = function(c, check, units)
      local log = c.log
      if c.life ~= check.period then -- else this instant has its entry
        push(c, c.at + check.period, log.total)
      end
      if c.life == 0 then
        c.rest = c.at + check.period
      end
      log.total, c.life = (log.total + units) % WRAP, check.period
    end,

    -- Its work grows with the entries added since the charge.
    refund = function(c, check)
      local log, expires = c.log, check.time + check.period
      local i = search(c, log.first, outlasts, expires - 1)
      if i == log.next or entry(c, i) ~= expires then
        return false
      end
      local held = unitsFrom(c, i) - unitsFrom(c, i + 1)
      local removed = math.min(check.cost, held)
      local expiries, totals = {}, {}
      for later = i + 1, log.next - 1 do
        expiries[later - i], totals[later - i] = entry(c, later)
      end

      local number, _, before = floor(i / PAGE), entry(c, i)
      log.pages[number] = string.sub(page(c, number), 1, i % PAGE * ENTRY_BYTES)
      log.next, log.unsaved = i, math.min(log.unsaved, number)
      if removed < held then
        push(c, expires, before)
      end
      for k = 1, #expiries do
        push(c, expiries[k], (totals[k] - removed) % WRAP)
      end
      log.total = (log.total - removed) % WRAP
      measure(c)
      c.life = c.units > 0 and entry(c, log.next - 1) - c.at or 0
      return true
    end,

    write = function(c, ttl)
      local log = c.log
      local tail = floor(log.next / PAGE)
      local kept = math.min(floor(log.first / PAGE), log.kept + MAX_DROPPED + tail - log.unsaved)
      call('HSET', c.key, 't', log.pages[tail], 'h',
        encode(HEADER, c.at, c.units, c.rest, c.life, c.blocked, log.total, log.first, log.next, kept))
      for number = log.unsaved, tail - 1 do
        call('HSET', c.key, digits(number), log.pages[number])
      end
      for number = log.kept, kept - 1 do
        call('HDEL', c.key, digits(number))
      end
      call('EXPIRE', c.key, ttl)
    end,
  }
end
