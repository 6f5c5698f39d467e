-- Returns the time and the revision of the list KEYS[1] and, unless that is
-- ARGV[1], its fields. It writes nothing, so a full server still answers.
local time = redis.call('TIME')
local revision = redis.call('HGET', KEYS[1], '') or 'empty'
local reply = {}
if revision ~= ARGV[1] then
  reply = redis.call('HGETALL', KEYS[1])
end
reply[#reply + 1] = string.format('%d', time[1] * 1000 + math.floor(time[2] / 1000))
reply[#reply + 1] = revision
return reply
