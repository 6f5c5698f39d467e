package algorithm

// A bucket holds Units + Rest/Period and drains by Rate/Period each
// microsecond. The leaky bucket is the same counter: its queue is the time that
// the counter takes to empty.

// level is what the bucket holds above floor units, in parts of Period.
func (l *Limit) level(c *Counter, floor int64) wide {
	return multiply(c.Units-floor, l.Period).plus(c.Rest)
}

func (l *Limit) drainBucket(c *Counter, now int64) {
	// A node's share changes Period with the size of the fleet.
	c.Rest = min(c.Rest, l.Period-1)
	if drained := multiply(now-c.At, l.Rate); drained.hi == 0 && drained.lo <= uint64(c.Rest) {
		c.Rest -= int64(drained.lo) // spares a division
	} else {
		c.Units, c.Rest = l.level(c, 0).minus(drained).divide(l.Period)
	}
	c.At = now
	c.Used = c.Units + min(c.Rest, 1)
}

func (l *Limit) bucketWait(c *Counter, room int64) int64 {
	return min(l.level(c, room).waitAt(l.Rate), c.Expires-c.At)
}

func (l *Limit) setBucketExpiry(c *Counter) {
	c.Expires = c.At + l.level(c, 0).waitAt(l.Rate)
}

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
