-- Exact arithmetic on doubles, which hold every integer below 2^53. Of such
-- integers, a % b and (a - a % b) / b are exact.

-- Returns the quotient and remainder of a * b / divisor, for a divisor below
-- 2^52. A quotient above 8e15, which is past every bound, saturates.
local function multiplyDivide(a, b, divisor)
  local product = a * b
  if product < 2^53 then
    local remainder = product % divisor
    return (product - remainder) / divisor, remainder
  end
  if product / divisor > 8e15 then
    return 8e15, 0
  end
  -- Long multiplication by the bits of b, reducing at each step.
  local part = a % divisor
  local whole, quotient, remainder, place = (a - part) / divisor * b, 0, 0, 2^52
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
