-- Token and leaky buckets hold units + rest/period, which drain by rate/period
-- each microsecond.
local function bucket()
  local function drainTime(c, check)
    local rate = check.rate
    if c.used == 0 then
      return 0
    elseif rate == 0 then
      return MAX_WAIT
    end
    local time, left = multiplyDivide(c.units, check.period, rate)
    time = time + floor((left + c.rest + rate - 1) / rate)
    return time < MAX_WAIT and time or MAX_WAIT
  end

  return {
    drainTime = drainTime,

    advance = function(c, check, since)
      if c.life == 0 then
        return
      end
      local units, rest = multiplyDivide(c.at - since, check.rate, check.period)
      units, rest = c.units - units, c.rest - rest
      if rest < 0 then
        units, rest = units - 1, rest + check.period
      end
      if units < 0 then
        units, rest = 0, 0
      end
      c.units, c.rest, c.used = units, rest, rest > 0 and units + 1 or units
    end,

    charge = function(c, check)
      c.life = drainTime(c, check)
    end,

    refund = function(c, check)
      if check.cost > c.units then
        c.units, c.rest, c.used = 0, 0, 0
      else
        c.units, c.used = c.units - check.cost, c.used - check.cost
      end
      c.life = drainTime(c, check)
      return true
    end,
  }
end
