package algorithm

// A sliding counter uses this window's Units, plus the previous window's (Rest)
// weighted by the part of this window that is still to come.

func (l *Limit) slideCounter(c *Counter, now int64) {
	start := now - sinceMultiple(now, l.Period)
	if c.At < start {
		c.Units, c.Rest = 0, c.Units
	}
	c.At = now
	l.weighCounter(c, start+l.Period-now)
}

func (l *Limit) weighCounter(c *Counter, windowLeft int64) {
	c.Used = c.Units
	if c.Rest > 0 {
		weighted, fraction := multiply(c.Rest, windowLeft).divide(l.Period)
		c.Used += weighted + min(fraction, 1)
	}
}

func (l *Limit) windowLeft(c *Counter) int64 { return l.Period - sinceMultiple(c.At, l.Period) }

func (l *Limit) slidingCounterWait(c *Counter, room int64) int64 {
	fading, fadedIn := c.Units, l.windowLeft(c)+l.Period
	if c.Units <= room {
		fading, fadedIn, room = c.Rest, fadedIn-l.Period, room-c.Units
	}
	early, _ := multiply(room, l.Period).divide(fading)
	return fadedIn - early
}

func (l *Limit) setSlidingCounterExpiry(c *Counter) {
	switch {
	case c.Units > 0:
		c.Expires = c.At + l.windowLeft(c) + l.Period
	case c.Rest > 0:
		c.Expires = c.At + l.windowLeft(c)
	default:
		c.Expires = c.At
	}
}

func (l *Limit) refundSlidingCounter(c *Counter, units, chargedAt int64) {
	left := l.windowLeft(c)
	switch age := c.At + left - chargedAt; {
	case age <= 0 || age > 2*l.Period:
		return
	case age <= l.Period:
		c.Units = max(c.Units-units, 0)
	default:
		c.Rest = max(c.Rest-units, 0)
	}
	c.Changed = true
	l.weighCounter(c, left)
	l.setSlidingCounterExpiry(c)
}
