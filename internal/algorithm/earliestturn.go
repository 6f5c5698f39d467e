package algorithm

// PeekResult is what a store answered when asked whether an [Limit.Overhang] fits.
type PeekResult struct{ At, Remaining, RetryAfter, ResetAfter int64 }

// Overhang is what is left of total, from 1 to the capacity, after taking out
// whole capacities.
func (l *Limit) Overhang(total int64) int64 {
	if total == 0 || l.Capacity == 0 {
		return 0
	}
	return (total-1)%l.Capacity + 1
}

// EarliestTurn is a wait before which a cost cannot go, when other units must
// go ahead of it. It is exact for buckets, and for windows and logs when every
// cost is 1; for the sliding counter it may be short.
func (l *Limit) EarliestTurn(seen PeekResult, ahead, cost int64) int64 {
	total := ahead + cost
	if l.Capacity == 0 {
		return seen.RetryAfter
	}
	laps := (total - l.Overhang(total)) / l.Capacity
	// Both of a bucket's terms were rounded up, so their sum may be 1 too long.
	switch l.Kind {
	case LeakyBucket:
		return min(seen.ResetAfter+l.DrainTime(ahead)-1, MaxWait)
	case TokenBucket:
		if laps == 0 {
			return seen.RetryAfter
		}
		return min(seen.ResetAfter+l.DrainTime(total-l.Capacity)-1, MaxWait)
	case SlidingLog:
		return min(seen.RetryAfter+multiply(laps, l.Period).waitAt(1), MaxWait)
	case FixedWindow:
		return l.windowsAhead(seen.At, (l.Capacity-seen.Remaining+total-1)/l.Capacity)
	default:
		return l.DrainTime(max(total-seen.Remaining-1, 0))
	}
}

// windowsAhead is the wait until the start of the nth window after now's.
func (l *Limit) windowsAhead(now, n int64) int64 {
	if n <= 0 {
		return 0
	}
	_, start := l.Window(now)
	if l.Calendar == nil {
		return min(start-now+multiply(n-1, l.Period).waitAt(1), MaxWait)
	}
	for ; n > 1 && start-now < MaxWait; n-- {
		_, start = l.Window(start)
	}
	return min(start-now, MaxWait)
}
