package algorithm

// A sliding counter uses this window's Units, plus the previous window's (Rest)
// weighted by the part of this window that is still to come.

func (l *Limit) windowLeft(now int64) int64 { return l.Period - sinceMultiple(now, l.Period) }

// slide moves on a counter that was written age before this window ends.
func (l *Limit) slide(units, previous, age int64) (unitsNow, previousNow int64) {
	if age > l.Period {
		return 0, units
	}
	return units, previous
}

func (l *Limit) weigh(units, previous, windowLeft int64) (used int64) {
	if previous == 0 {
		return units
	}
	weighted, fraction := multiply(previous, windowLeft).divide(l.Period)
	return units + weighted + min(fraction, 1)
}

func (l *Limit) slideCounter(c *Counter, now int64) {
	left := l.windowLeft(now)
	c.Units, c.Rest = l.slide(c.Units, c.Rest, now+left-c.At)
	c.At, c.Used = now, l.weigh(c.Units, c.Rest, left)
}

func (l *Limit) slidingCounterWait(c *Counter, room int64) int64 {
	fading, fadedIn := c.Units, l.windowLeft(c.At)+l.Period
	if c.Units <= room {
		fading, fadedIn, room = c.Rest, fadedIn-l.Period, room-c.Units
	}
	early, _ := multiply(room, l.Period).divide(fading)
	return fadedIn - early
}

func (l *Limit) setSlidingCounterExpiry(c *Counter) {
	switch {
	case c.Units > 0:
		c.Expires = c.At + l.windowLeft(c.At) + l.Period
	case c.Rest > 0:
		c.Expires = c.At + l.windowLeft(c.At)
	default:
		c.Expires = c.At
	}
}

func (l *Limit) refundSlidingCounter(c *Counter, units, chargedAt int64) {
	left := l.windowLeft(c.At)
	switch age := c.At + left - chargedAt; {
	case age <= 0 || age > 2*l.Period:
		return
	case age <= l.Period:
		c.Units = max(c.Units-units, 0)
	default:
		c.Rest = max(c.Rest-units, 0)
	}
	c.Used, c.Changed = l.weigh(c.Units, c.Rest, left), true
	l.setSlidingCounterExpiry(c)
}
