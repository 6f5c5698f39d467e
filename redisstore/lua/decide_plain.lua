-- Does what decide.lua would, in four fifths of its time, for the commonest
-- batch: each key is asked once to enforce the same check, which has a cost
-- above 0 and no charge list, calendar or longest delay.

--paste prelude.lua

local kind, _, rate, period, capacity, cost = decode('<BBdddd', plan, 9)
if kind <= LEAKY_BUCKET then
  --paste bucket.lua
elseif kind == FIXED_WINDOW then
  --paste fixed_window.lua
else
  --paste sliding_counter.lua
end

local keys = KEYS
local states = call('MGET', unpack(keys))
local lastTTL, text, extra
for index = 1, #keys do
  local state = states[index]
  local at, units, rest, life, blocked, ttl, used
  --paste catch_up.lua
  states[index] = state

  if used + cost <= capacity and blocked <= at then
    units, rest, life = change(at, units, rest, life, cost, rate, period, at)
    --paste repack.lua
    if not needsExpiry then
      call('SETRANGE', keys[index], '0', packed)
    else
      if ttl ~= lastTTL then
        lastTTL, text = ttl, string.format('%d', ttl)
      end
      call('SETEX', keys[index], text, packed)
    end
  end
end
return encode('<d', now) .. (states[2] and table.concat(states) or states[1])
