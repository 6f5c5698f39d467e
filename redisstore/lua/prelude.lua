-- What both scripts start with. ARGV[1] begins with the caller's time, or -1.
--
-- A table or a function costs as much to make as a decision does. So a counter
-- stays packed, a script works on it in local variables, and what the scripts
-- share is pasted in. Numbers go to commands as text, since Redis would write
-- some with an exponent.

local call, encode, decode = redis.call, struct.pack, struct.unpack

--paste numbers.lua

local STATE, STATE_BYTES = '<dddddI4', 44 -- at, units, rest, life, blocked, and the TTL that the key was last given
local LEAKY_BUCKET, FIXED_WINDOW, SLIDING_LOG, SLIDING_COUNTER, CONCURRENCY = 2, 3, 4, 5, 6

local plan = ARGV[1]
local now = decode('<d', plan)
local spareSeconds = 3600 -- a caller's clock may stand still while the server's runs
if now < 0 then
  local time = call('TIME')
  now, spareSeconds = time[1] * 1e6 + time[2], 3
end
local thisSecond = now - now % 1e6

-- The algorithm of the check in hand:
--   advance(at, units, rest, life, since, rate, period, extra)
--     catches up from the last write, and returns units, rest, life and the units in use;
--   change(at, units, rest, life, by, rate, period, chargedAt, book, extra)
--     charges or refunds as of chargedAt, and returns units, rest and life, or nothing if that time is past.
local advance, change
local fresh
