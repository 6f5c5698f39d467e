-- Exact arithmetic on doubles, which hold every integer below 2^53.

local floor, call = math.floor, redis.call
local encode, decode = struct.pack, struct.unpack

local EXACT = 2^53
local MAX_UNITS = 4e15
local MAX_WAIT = 200 * 366 * 24 * 3600 * 1e6

-- Returns the quotient and remainder of a * b / divisor, for a divisor below
-- 2^52. A quotient above 8e15, which is past every bound, saturates.
local function multiplyDivide(a, b, divisor)
  local product = a * b
  if product < EXACT then
    local quotient = floor(product / divisor)
    return quotient, product - quotient * divisor
  end
  if product / divisor > 8e15 then
    return 8e15, 0
  end
  -- Long multiplication by the bits of b, reducing at each step.
  local whole, part = floor(a / divisor) * b, a % divisor
  local quotient, remainder, place = 0, 0, 2^52
  while place >= 1 do
    quotient, remainder = quotient * 2, remainder * 2
    if remainder >= divisor then
      quotient, remainder = quotient + 1, remainder - divisor
    end
    if b >= place then
      b, remainder = b - place, remainder + part
      if remainder >= divisor then
        quotient, remainder = quotient + 1, remainder - divisor
      end
    end
    place = place / 2
  end
  return whole + quotient, remainder
end

-- Redis formats a number that it is handed with too few digits, or an exponent.
local function digits(n)
  return string.format('%d', n)
end

-- Each algorithm is a function that returns its operations, so that a call
-- pays only for those it uses. They act on a counter c under a check:
--
--   advance(c, check, since)  catches up from the last write; sets c.used
--   charge(c, check, units)   follows units being added to c.units and c.used
--   refund(c, check)          returns whether it changed c
--
-- and, for those that list their charges:
--
--   read(c), write(c, ttl)    in place of GET and SET
--   wait(c, room)             the time until at most room units are used
local STATE = '<ddddd' -- at, units, rest, life, blocked
