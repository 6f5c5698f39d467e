package algorithm

// Admit is the common case in one step: for a cost above 0 that fits a counter
// with no charge list, it gives the state that [Limit.Advance] and [Limit.Charge]
// would, the units in use and a leaky bucket's delay. Otherwise used is 0.
func (l *Limit) Admit(s State, now, cost int64) (after State, used, delay int64) {
	now = max(now, s.At)
	units, rest, expires := s.Units, s.Rest, s.Expires
	if now >= expires {
		units, rest, expires = 0, 0, now
	}
	switch l.Kind {
	case FixedWindow:
		if units == 0 {
			rest, expires = l.Window(now)
		}
		used = units
	case SlidingCounter:
		left := l.windowLeft(now)
		units, rest = l.slide(units, rest, now+left-s.At)
		used, expires = l.weigh(units, rest, left), now+left+l.Period
	default:
		units, rest = l.drain(units, rest, now-s.At)
		if l.Kind.Queues() {
			delay = min(l.emptiesIn(units, rest), expires-now)
		}
		used, expires = units+min(rest, 1), now+l.emptiesIn(units+cost, rest)
	}
	if used+cost > l.Capacity {
		return State{}, 0, 0
	}
	return State{now, expires, units + cost, rest}, used + cost, delay
}
