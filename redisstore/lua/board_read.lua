-- Returns the fields of the list KEYS[1] that were written since the revision
-- ARGV[1], then "since", the time and the revision. If the journal KEYS[3] does
-- not lead from that revision to the present one, it returns every field, and
-- "all". It writes nothing, so a full server still answers.
local records, journal, since = KEYS[1], KEYS[3], ARGV[1]
local time = redis.call('TIME')
local revision = redis.call('HGET', records, '') or 'empty'

local function writtenSince()
  local names, at, visited = {}, since, {[''] = true}
  while at ~= revision do
    local step = not visited[at] and redis.call('HGET', journal, at)
    if not step then
      return nil
    end
    step, visited[at] = cjson.decode(step), true
    for i = 2, #step do
      names[step[i]] = true
    end
    at = step[1]
  end
  local fields = {}
  for name in pairs(names) do
    local value = redis.call('HGET', records, name)
    if value then
      fields[#fields + 1] = name
      fields[#fields + 1] = value
    end
  end
  return fields
end

local reply, extent = writtenSince(), 'since'
if not reply then
  reply, extent = redis.call('HGETALL', records), 'all'
end
reply[#reply + 1] = extent
reply[#reply + 1] = string.format('%d', time[1] * 1000 + math.floor(time[2] / 1000))
reply[#reply + 1] = revision
return reply
