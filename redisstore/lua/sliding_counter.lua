-- A sliding counter uses this window's units, plus the previous window's (rest)
-- weighted by the part of this window that is still to come.

advance = function(at, units, rest, life, since, _, period)
  local gone = at % period
  if since < at - gone then
    units, rest = 0, units
  end
  local weighted, fraction = multiplyDivide(rest, period - gone, period)
  return units, rest, life, units + (fraction > 0 and weighted + 1 or weighted)
end

change = function(at, units, rest, _, by, _, period, chargedAt)
  local left = period - at % period
  local age = at + left - chargedAt
  if age > 0 and age <= period then
    units = units + by > 0 and units + by or 0
  elseif age > period and age <= 2 * period then
    rest = rest + by > 0 and math.min(rest + by, 4e15) or 0
  else
    return
  end
  return units, rest, units > 0 and left + period or rest > 0 and left or 0
end
