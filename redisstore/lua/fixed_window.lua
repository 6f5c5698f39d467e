-- A fixed window counts units from the instant rest, for life more microseconds.
-- A period of 0 is a calendar's, and extra holds the edges of three windows.

advance = function(at, units, rest, life, _, _, period, extra)
  -- An unused counter takes the window of the present anchor, if that was sent.
  if life > 0 and (units > 0 or period > 0 or at >= struct.unpack('<d', extra, 25)) then
    return units, rest, life, units
  elseif period > 0 then
    return 0, at - at % period, period - at % period, 0
  end
  local start, finish, position = struct.unpack('<dd', extra)
  while at >= finish do
    start, finish, position = finish, struct.unpack('<d', extra, position)
  end
  return 0, start, finish - at, 0
end

change = function(at, units, rest, life, by, _, _, chargedAt)
  if chargedAt >= rest and chargedAt < at + life then
    return units + by > 0 and units + by or 0, rest, life
  end
end
