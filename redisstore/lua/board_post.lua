-- Merges records into the list KEYS[1], whose expiry times are in KEYS[2]
-- and whose journal is KEYS[3].
-- ARGV: a new revision, the most records, "1" to evict, then the name, time
-- written, expiry and value of each record. Returns 0 if there is no room.
local records, expiries, journal = KEYS[1], KEYS[2], KEYS[3]
local journalSteps = 1000
local most, evict = tonumber(ARGV[2]), ARGV[3] == '1'
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function remove(names)
  for _, name in ipairs(names) do
    redis.call('HDEL', records, name)
    redis.call('ZREM', expiries, name)
  end
end

-- The journal maps each revision to the next one and the names that were written
-- in between. A writer that keeps no journal breaks the chain, and it starts anew.
local function addToJournal(from, to, writes)
  local chain = cjson.decode(redis.call('HGET', journal, '') or '{}')
  -- A post that is sent twice must not close a loop.
  if chain.last ~= from or redis.call('HGET', journal, to) then
    redis.call('PEXPIREAT', journal, 1)
    chain = {first = from, steps = 0}
  end
  local step = {to}
  for i, write in ipairs(writes) do
    step[i + 1] = write[1]
  end
  redis.call('HSET', journal, from, cjson.encode(step))
  chain.last, chain.steps = to, chain.steps + 1
  if chain.steps > journalSteps then
    local second = cjson.decode(redis.call('HGET', journal, chain.first))[1]
    redis.call('HDEL', journal, chain.first)
    chain.first, chain.steps = second, journalSteps
  end
  redis.call('HSET', journal, '', cjson.encode(chain))
end

-- A full server lets a script write if its first write is a removal. That is when a block is needed most.
redis.call('ZREM', expiries, '')
remove(redis.call('ZRANGEBYSCORE', expiries, '-inf', string.format('%d', now)))

local writes, added = {}, 0
for i = 4, #ARGV, 4 do
  local name, written, expires, value = ARGV[i], tonumber(ARGV[i + 1]), tonumber(ARGV[i + 2]), ARGV[i + 3]
  local oldWritten, oldExpires = string.match(redis.call('HGET', records, name) or '', '^(%d+) (%d+) ')
  if expires > now and written > tonumber(oldWritten or -1) then
    writes[#writes + 1] = {name, written, math.max(expires, tonumber(oldExpires or 0)), value}
    added = added + (oldWritten and 0 or 1)
  end
end
if #writes == 0 then
  return 1
end
local excess = redis.call('ZCARD', expiries) + added - most
if excess > 0 and added > 0 and not evict then
  return 0
end

for _, write in ipairs(writes) do
  redis.call('HSET', records, write[1], string.format('%d %d ', write[2], write[3]) .. write[4])
  redis.call('ZADD', expiries, string.format('%d', write[3]), write[1])
end
if excess > 0 and evict then
  remove(redis.call('ZRANGE', expiries, 0, excess - 1))
end
local previous = redis.call('HGET', records, '') or 'empty'
redis.call('HSET', records, '', ARGV[1])
local last = string.format('%d', redis.call('ZRANGE', expiries, -1, -1, 'WITHSCORES')[2])
redis.call('PEXPIREAT', records, last)
redis.call('PEXPIREAT', expiries, last)
if not evict then
  addToJournal(previous, ARGV[1], writes)
  redis.call('PEXPIREAT', journal, last)
end
return 1
