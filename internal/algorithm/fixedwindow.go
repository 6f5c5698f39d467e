package algorithm

// A fixed window counts Units from Rest until Expires.

// Window gives the first instant of the window that holds t, and of the next.
func (l *Limit) Window(t int64) (start, end int64) {
	if l.Calendar != nil {
		return l.Calendar.Window(t)
	}
	start = t - sinceMultiple(t, l.Period)
	return start, start + l.Period
}

// enterWindow leaves a window that is in use as it is, even if the anchor has changed.
func (l *Limit) enterWindow(c *Counter, now int64) {
	if now >= c.Expires || c.Units == 0 {
		c.Rest, c.Expires = l.Window(now)
	}
	c.At, c.Used = now, c.Units
}

func refundWindow(c *Counter, units, chargedAt int64) {
	if chargedAt >= c.Rest && chargedAt < c.Expires {
		c.Units = max(c.Units-units, 0)
		c.Used, c.Changed = c.Units, true
	}
}
