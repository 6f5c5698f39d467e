package algorithm

// ChargeAt adds units that were used at an earlier time. They go to that time's
// window, or place in a log, and leave c unchanged if that is past. A bucket keeps
// no times, so its caller must leave out what has drained since.
func (l *Limit) ChargeAt(c *Counter, units, usedAt int64) {
	usedAt, units = min(usedAt, c.At), min(units, MaxUnits-c.Units)
	switch {
	case units == 0:
	case l.Kind == FixedWindow && usedAt < c.Rest:
	case l.Kind == SlidingCounter && usedAt < c.At+l.windowLeft(c.At)-l.Period:
		if left := l.windowLeft(c.At); usedAt >= c.At+left-2*l.Period {
			c.Rest = min(c.Rest+units, MaxUnits)
			c.Used, c.Changed = l.weigh(c.Units, c.Rest, left), true
			l.setSlidingCounterExpiry(c)
		}
	case l.Kind == SlidingLog:
		if usedAt+l.Period > c.At {
			c.Units, c.Used, c.Changed = c.Units+units, c.Used+units, true
			addEntry(c, Entry{Expires: usedAt + l.Period, Units: units})
		}
	default:
		l.Charge(c, units, Lease{})
	}
}

// DrainedIn is how many units leave a bucket in a time, rounded up.
func (l *Limit) DrainedIn(elapsed int64) int64 { return multiply(elapsed, l.Rate).waitAt(l.Period) }
