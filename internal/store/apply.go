package store

import "github.com/headgate/headgate/internal/algorithm"

// Counter is what a store holds for one item.
type Counter struct {
	algorithm.Counter
	BlockedUntil int64
}

// Apply runs the group on its counters, which were advanced to the present.
// The store then saves those that changed, and forgets those that were Reset.
func (g *Group) Apply(counters []Counter) {
	admitted := !g.Refused
	for i := range g.Items {
		item, result := &g.Items[i], &g.Results[i]
		*result = Result{}
		if item.Op.Decides() {
			item.judge(&counters[i], result)
			admitted = admitted && (item.Op != Enforce || result.Verdict == Fits)
		}
	}
	for i := range g.Items {
		item, counter, result := &g.Items[i], &counters[i], &g.Results[i]
		repeated := false
		switch {
		case g.Guarded && i > 0 && !g.Results[0].Changed:
		case item.Op.Decides():
			item.charge(counter, result, admitted)
		default:
			repeated = item.correct(counter)
		}
		item.report(counter, result)
		result.Changed = result.Changed && !repeated
	}
}

// Refuses reports whether the results refuse an Enforce item.
func (g *Group) Refuses() bool {
	for i := range g.Items {
		if g.Items[i].Op == Enforce && g.Results[i].Verdict != Fits {
			return true
		}
	}
	return false
}

// Decide is [Group.Apply] for a group of one item that decides.
func (item *Item) Decide(c *Counter, result *Result) {
	item.judge(c, result)
	item.charge(c, result, true)
	item.report(c, result)
}

// judge says whether the cost fits, and how long it would wait.
func (item *Item) judge(c *Counter, result *Result) {
	limit := item.Limit
	if limit.NeverFits(item.Cost) {
		result.Verdict = NeverFits
		return
	}
	wait, delay := limit.Wait(&c.Counter, item.Cost), int64(0)
	if limit.Kind.Queues() {
		delay = limit.UntilEmpty(&c.Counter)
		wait = max(wait, delay-item.Time)
	}
	switch {
	case c.BlockedUntil > c.At:
		result.Verdict, result.RetryAfter = Blocked, max(wait, c.BlockedUntil-c.At)
	case wait > 0:
		result.Verdict, result.RetryAfter = OverLimit, wait
	default:
		result.Delay = delay
	}
}

func (item *Item) charge(c *Counter, result *Result, admitted bool) {
	if !admitted {
		result.Delay = 0
	}
	fits := result.Verdict == Fits
	if item.Op == Force || (item.Op != DryRun && fits && admitted) {
		item.Limit.Charge(&c.Counter, item.Cost, item.Lease)
		if !fits {
			item.judge(c, result) // the charge has put off the retry
		}
	}
}

// correct reports whether the item is a Claim that was made before.
func (item *Item) correct(c *Counter) (repeated bool) {
	switch item.Op {
	case Claim:
		if c.At < item.Time {
			item.Limit.Refund(&c.Counter, item.Cost, 0, item.Lease.ID)
			repeated = c.Changed
			item.Limit.Charge(&c.Counter, item.Cost, item.Lease)
		}
	case ChargeLate:
		item.Limit.ChargeAt(&c.Counter, item.Cost, item.Time)
	case Refund, Renew, Retake:
		item.Limit.Refund(&c.Counter, item.Cost, item.Time, item.Lease.ID)
		if item.Op == Retake || (item.Op == Renew && c.Changed) {
			item.Limit.Charge(&c.Counter, item.Cost, item.Lease)
		}
	case Reset:
		c.Counter = algorithm.Counter{State: algorithm.Fresh(c.At), Changed: true}
	case Block:
		c.BlockedUntil, c.Changed = max(c.BlockedUntil, c.At+item.Time), true
	}
	return repeated
}

// report fills in what a result says of the counter after the call.
func (item *Item) report(c *Counter, result *Result) {
	result.Changed = c.Changed
	result.Remaining, result.Used = item.Limit.Remaining(&c.Counter), c.Used
	if item.Limit.Kind == algorithm.FixedWindow {
		result.Window = Window{c.Rest, c.Expires}
	}
	result.ResetAfter = item.Limit.UntilEmpty(&c.Counter)
	if result.Verdict == Fits && item.Op.Decides() && item.Limit.Kind != algorithm.Concurrency {
		result.NextUnit = item.Limit.UntilNextUnit(&c.Counter)
	}
	result.At = c.At
}
