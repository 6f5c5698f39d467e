-- A fixed window counts units from the instant rest, for life more microseconds.
local function fixedWindow()
  return {
    advance = function(c, check)
      c.used = c.units
      if c.life > 0 then
        return
      end
      local edges = check.edges
      if edges then
        local i = 1
        while c.at >= edges[i + 1] do
          i = i + 1
        end
        c.rest, c.life = edges[i], edges[i + 1] - c.at
      else
        local gone = c.at % check.period
        c.rest, c.life = c.at - gone, check.period - gone
      end
    end,

    charge = function() end,

    refund = function(c, check)
      if check.time < c.rest or check.time >= c.at + c.life then
        return false
      end
      c.units = math.max(c.units - check.cost, 0)
      c.used = c.units
      return true
    end,
  }
end
