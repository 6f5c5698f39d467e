package algorithm

// A bucket holds Units + Rest/Period and drains by Rate/Period each
// microsecond. The leaky bucket is the same counter: its queue is the time that
// the counter takes to empty.

func (l *Limit) drain(units, rest, elapsed int64) (unitsLeft, restLeft int64) {
	// A node's share changes Period with the size of the fleet.
	rest = min(rest, l.Period-1)
	drained := multiply(elapsed, l.Rate)
	if drained.hi == 0 && drained.lo <= uint64(rest) {
		return units, rest - int64(drained.lo) // spares a division
	}
	return multiply(units, l.Period).plus(rest).minus(drained).divide(l.Period)
}

func (l *Limit) emptiesIn(units, rest int64) int64 {
	return multiply(units, l.Period).plus(rest).waitAt(l.Rate)
}

func (l *Limit) drainBucket(c *Counter, now int64) {
	c.Units, c.Rest = l.drain(c.Units, c.Rest, now-c.At)
	c.At, c.Used = now, c.Units+min(c.Rest, 1)
}

func (l *Limit) bucketWait(c *Counter, room int64) int64 {
	return min(l.emptiesIn(c.Units-room, c.Rest), c.Expires-c.At)
}

func (l *Limit) setBucketExpiry(c *Counter) { c.Expires = c.At + l.emptiesIn(c.Units, c.Rest) }

func (l *Limit) refundBucket(c *Counter, units int64) {
	if units > c.Units {
		c.Units, c.Rest, c.Used = 0, 0, 0
	} else {
		c.Units -= units
		c.Used -= units
	}
	c.Changed = true
	l.setBucketExpiry(c)
}
