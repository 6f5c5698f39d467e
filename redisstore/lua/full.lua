-- On a server that is full, a script may not make the first counter of a key, or
-- a client that invents keys could grow Redis without end. ARGV[3] is given if the
-- server was full a moment ago. This sets lacksRoom if it still is.

local refusal = redis.pcall('SETRANGE', KEYS[1], '0', '') -- writes nothing
if type(refusal) == 'table' and string.find(refusal.err, 'OOM') then
  local stored = {}
  local function exists(step)
    local index, number = byte(steps, step, step + 1)
    if stored[index] == nil then
      local key, kind = KEYS[index], byte(plan, 9 + (number - 1) * CHECK_BYTES)
      if kind == SLIDING_LOG then
        stored[index] = call('HGET', key, 'h') ~= false
      elseif kind == CONCURRENCY then
        stored[index] = call('ZCARD', key) > 0
      else
        stored[index] = call('MGET', key)[1] ~= false
      end
    end
    return stored[index] or ttls[index] ~= nil
  end

  local function keyOf(step) -- without the limit's part of the name
    return string.sub(KEYS[byte(steps, step)], 1, -17)
  end

  -- A key that has any counter in the group may have more. A reservation's token
  -- is always taken, as its charges were.
  lacksRoom = function(step, first, last, kind, op)
    if op == REFUND or op == RENEW or op == RESET or (op == FORCE and kind == CONCURRENCY) then
      return false
    end
    for other = first, last, 4 do
      if keyOf(other) == keyOf(step) and exists(other) then
        return false
      end
    end
    return true
  end
end
