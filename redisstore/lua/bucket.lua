-- Token and leaky buckets hold units + rest/period, which drain by rate/period
-- each microsecond.

advance = function(at, units, rest, life, since, rate, period)
  if life == 0 then
    return 0, 0, 0, 0
  end
  local drained, fraction = multiplyDivide(at - since, rate, period)
  units, rest = units - drained, rest - fraction
  if rest < 0 then
    units, rest = units - 1, rest + period
  end
  if units < 0 then
    return 0, 0, life, 0
  end
  return units, rest, life, rest > 0 and units + 1 or units
end

change = function(_, units, rest, _, by, rate, period)
  local MAX_WAIT = 200 * 366 * 24 * 3600 * 1e6
  units = units + by
  if units < 0 or units + rest == 0 then
    return 0, 0, 0
  elseif rate == 0 then
    return units, rest, MAX_WAIT
  end
  local life, left = multiplyDivide(units, period, rate)
  left = left + rest + rate - 1
  life = life + (left - left % rate) / rate
  return units, rest, life < MAX_WAIT and life or MAX_WAIT
end
