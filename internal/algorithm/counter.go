package algorithm

// State is the part of a counter that has a fixed size.
type State struct {
	At      int64 // when the other fields held
	Expires int64 // from then on the counter equals a fresh one
	Units   int64
	// Rest is a bucket's fraction of a unit, in parts of Period; a fixed
	// window's start; a sliding counter's previous window.
	Rest int64
}

// Fresh is the state of a counter that was never charged.
func Fresh(now int64) State { return State{At: now, Expires: now} }

// Counter is one key's use of one limit. A store loads it, calls
// [Limit.Advance] and then the other methods, and saves it if Changed.
type Counter struct {
	State
	Charges Charges // for kinds that have one
	Used    int64   // units in use at At, rounded up
	Changed bool
}

// Advance moves c forward to now. When the clock has stepped back, c stays at
// the time of its last write, so that no units are created.
func (l *Limit) Advance(c *Counter, now int64) {
	now = max(now, c.At)
	if now >= c.Expires {
		c.State = Fresh(now)
	}
	switch l.Kind {
	case TokenBucket, LeakyBucket:
		l.drainBucket(c, now)
	case FixedWindow:
		l.enterWindow(c, now)
	case SlidingCounter:
		l.slideCounter(c, now)
	default:
		c.At = now
		readCharges(c)
	}
}

// Wait is the least time until cost fits, or 0 if it fits now. The cost is not
// one that [Limit.NeverFits].
func (l *Limit) Wait(c *Counter, cost int64) int64 {
	if c.Used+cost <= l.Capacity || l.Soft {
		return 0
	}
	return l.waitForRoom(c, l.Capacity-cost)
}

// waitForRoom is the least time until at most room units are used. More are now.
func (l *Limit) waitForRoom(c *Counter, room int64) int64 {
	switch l.Kind {
	case TokenBucket, LeakyBucket:
		return l.bucketWait(c, room)
	case SlidingCounter:
		return l.slidingCounterWait(c, room)
	case FixedWindow:
		return c.Expires - c.At
	default:
		return c.Charges.Wait(c.At, room)
	}
}

// UntilEmpty is the least time until nothing is used.
func (l *Limit) UntilEmpty(c *Counter) int64 {
	switch {
	case c.Used == 0:
		return 0
	case l.Kind.IsBucket() && !c.Changed:
		// Expires was set by the limit of the last write, whose rate may be lower than this one's.
		return l.bucketWait(c, 0)
	default:
		return c.Expires - c.At
	}
}

// UntilNextUnit is the least time until Remaining rises, or 0 if nothing is used.
// In debt it is the time until nothing is used.
func (l *Limit) UntilNextUnit(c *Counter) int64 {
	switch {
	case c.Used == 0:
		return 0
	case c.Used > l.Capacity:
		return l.UntilEmpty(c)
	case l.Kind.ListsCharges():
		if list, ok := c.Charges.(orderedCharges); ok {
			return list.UntilOldest(c.At, c.Used)
		}
		return c.Expires - c.At // a list in a driver, whose figures are worked out again from its summary
	}
	return l.waitForRoom(c, c.Used-1)
}

// Remaining is the largest cost that fits, or 0 in debt.
func (l *Limit) Remaining(c *Counter) int64 { return max(l.Capacity-c.Used, 0) }

// Charge adds units, whether they fit or not. Only Concurrency reads the lease.
func (l *Limit) Charge(c *Counter, units int64, lease Lease) {
	units = min(units, MaxUnits-c.Units)
	if units == 0 {
		return
	}
	c.Units += units
	c.Used += units
	c.Changed = true
	switch l.Kind {
	case TokenBucket, LeakyBucket:
		l.setBucketExpiry(c)
	case SlidingCounter:
		l.setSlidingCounterExpiry(c)
	case SlidingLog:
		addEntry(c, Entry{Expires: c.At + l.Period, Units: units})
	case Concurrency:
		addEntry(c, Entry{Expires: c.At + lease.Life, Units: units, Lease: lease.ID})
	}
}

// Refund takes back up to units that were charged at the given time, or under
// the given lease. It leaves c unchanged if there is nothing to take back.
func (l *Limit) Refund(c *Counter, units, chargedAt int64, lease LeaseID) {
	if units == 0 || c.Used == 0 {
		return
	}
	switch l.Kind {
	case TokenBucket, LeakyBucket:
		l.refundBucket(c, units)
	case FixedWindow:
		refundWindow(c, units, chargedAt)
	case SlidingCounter:
		l.refundSlidingCounter(c, units, chargedAt)
	default:
		if c.Charges.Remove(c.At, Entry{Expires: chargedAt + l.Period, Units: units, Lease: lease}) {
			c.Changed = true
			readCharges(c)
		}
	}
}
