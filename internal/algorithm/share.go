package algorithm

// Share is what one of several nodes may admit alone. A bucket's rate divides
// exactly; a capacity rounds down, to at least 1 unless it is 0.
func (l Limit) Share(nodes int64) Limit {
	if l.Capacity == 0 {
		return l
	}
	l.Capacity = max(l.Capacity/nodes, 1)
	if l.Kind.IsBucket() {
		l.Period *= nodes
	} else {
		l.Rate = l.Capacity
	}
	return l
}

// shareUsed is how much of a node's share to mark as used, so that the node has left
// what the fleet has left, divided by the number of nodes and rounded down.
// With more nodes than capacity, a node keeps its one unit while anything is left.
func (l *Limit) shareUsed(used, nodes int64) int64 {
	left, capacity := l.Capacity-used, max(l.Capacity/nodes, min(l.Capacity, 1))
	switch {
	case left <= 0:
		return capacity + (-left+nodes-1)/nodes
	case l.Capacity < nodes:
		return 0
	}
	return capacity - left/nodes
}

// IncludeSeen makes the counter of a node's share, already advanced, start from
// the fleet's counter as the node last saw it under this whole limit. It can be
// repeated on the result, and so at every call.
//
// Of a list of charges only the total and the last expiry were seen, so all of
// them count until then. c.Charges is wrapped, and must be put back to be saved.
func (l *Limit) IncludeSeen(c *Counter, seen State, nodes int64) {
	if seen.Expires <= c.At {
		return
	}
	if l.Kind.ListsCharges() {
		c.Charges = withSeen{c.Charges, l.shareUsed(seen.Units, nodes), seen.Expires, l.Kind}
		readCharges(c)
		return
	}
	share, fleet := l.Share(nodes), Counter{State: seen}
	l.Advance(&fleet, c.At)
	switch l.Kind {
	case SlidingCounter:
		c.Units, c.Rest = max(c.Units, l.shareUsed(fleet.Units, nodes)), max(c.Rest, l.shareUsed(fleet.Rest, nodes))
		c.Used = share.weigh(c.Units, c.Rest, share.windowLeft(c.At))
		share.setSlidingCounterExpiry(c)
	case FixedWindow:
		c.Units = max(c.Units, l.shareUsed(fleet.Units, nodes))
		if c.Used = c.Units; fleet.Rest <= c.At { // the fleet's window may be that of an earlier anchor
			c.Rest, c.Expires = fleet.Rest, fleet.Expires
		}
	default:
		if used := l.shareUsed(fleet.Used, nodes); used > c.Used {
			c.Units, c.Rest, c.Used = used, 0, used
			share.setBucketExpiry(c)
		}
	}
}

// withSeen adds to a node's own charges some units that all expire at one time.
type withSeen struct {
	Charges
	units, expires int64
	kind           Kind
}

func (s withSeen) Read(now int64) (units, expires int64) {
	if units, expires = s.Charges.Read(now); s.units > 0 {
		return units + s.units, max(expires, s.expires)
	}
	return units, expires
}

func (s withSeen) Wait(now, room int64) int64 {
	if s.kind == Concurrency {
		return SlotRetry
	}
	own, _ := s.Charges.Read(now)
	ownWait := func(room int64) int64 {
		if own <= room {
			return 0
		}
		return s.Charges.Wait(now, room)
	}
	wait := max(s.expires-now, ownWait(room))
	if room >= s.units {
		return min(wait, ownWait(room-s.units))
	}
	return wait
}
