-- Packs a changed counter. Setting an expiry costs as much as the write, so one
-- that was set within this second is kept, if it is long enough.

local needed = (at - now + (blocked - at > life and blocked - at or life)) / 1e6 + spareSeconds
local needsExpiry = needed >= ttl + 1
if needsExpiry then
  ttl = needed * 1.125
  ttl = ttl - ttl % 1
end
local packed = encode(STATE, at, units, rest, life, blocked, ttl < 2^32 and ttl or 0)
