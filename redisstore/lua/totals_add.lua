-- Adds rows to the hash of totals KEYS[1], unless it has had this batch already.
-- ARGV: the writer's field, the batch's serial number, the seconds to keep the
-- hash for, then each row's field, units, time written and note.
local totals, MAX_UNITS = KEYS[1], 4e15
if tonumber(ARGV[2]) <= tonumber(redis.call('HGET', totals, ARGV[1]) or 0) then
  return 0
end

local fields = {}
for i = 4, #ARGV, 4 do
  fields[#fields + 1] = ARGV[i]
end
local writes = {ARGV[1], ARGV[2]}
for n, old in ipairs(redis.call('HMGET', totals, unpack(fields))) do
  local units, written, note = tonumber(ARGV[4 * n + 1]), ARGV[4 * n + 2], ARGV[4 * n + 3]
  local oldUnits, oldWritten, oldNote = string.match(old or '', '^(%-?%d+) (%-?%d+) (.*)$')
  if oldUnits then
    units = math.max(math.min(units + oldUnits, MAX_UNITS), -MAX_UNITS)
    if tonumber(oldWritten) > tonumber(written) then
      written, note = oldWritten, oldNote
    end
  end
  writes[2 * n + 1], writes[2 * n + 2] = fields[n], string.format('%.0f ', units) .. written .. ' ' .. note
end
-- One command writes the rows and the serial number, so a full server takes both or neither.
redis.call('HSET', totals, unpack(writes))
redis.call('EXPIRE', totals, ARGV[3])
return 1
