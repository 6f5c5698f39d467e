-- A sliding counter uses this window's units, plus the previous window's (rest)
-- weighted by the part of this window that is still to come.
local function slidingCounter()
  local function weigh(c, period)
    local weighted, fraction = multiplyDivide(c.rest, period - c.at % period, period)
    c.used = c.units + (fraction > 0 and weighted + 1 or weighted)
  end

  local function setLife(c, check)
    local left = check.period - c.at % check.period
    c.life = c.units > 0 and left + check.period or c.rest > 0 and left or 0
  end

  return {
    advance = function(c, check, since)
      if since < c.at - c.at % check.period then
        c.units, c.rest = 0, c.units
      end
      weigh(c, check.period)
    end,

    charge = setLife,

    refund = function(c, check)
      local period = check.period
      local age = c.at - c.at % period + period - check.time
      if age <= 0 or age > 2 * period then
        return false
      elseif age <= period then
        c.units = math.max(c.units - check.cost, 0)
      else
        c.rest = math.max(c.rest - check.cost, 0)
      end
      weigh(c, period)
      setLife(c, check)
      return true
    end,
  }
end
