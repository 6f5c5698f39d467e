package engine

import (
	"context"
	"math"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

const (
	noLongestDelay = time.Duration(math.MaxInt64)
	// A turn must leave the work a twentieth of the time that the caller has, or
	// maxHeadroom if that is less. Under a steady overload every request gets the
	// latest turn that is accepted, so without headroom all would miss their deadlines.
	headroomShare = 20
	maxHeadroom   = 100 * time.Millisecond
)

// longestDelay is the longest wait that leaves time for the work before ctx's deadline. It allows
// for a call to the store before the wait and another after it.
func (v *Verdict) longestDelay(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return noLongestDelay
	}
	left := time.Until(deadline)
	left -= min(left/headroomShare, maxHeadroom)
	if shared := store.SharedOf(v.engine.config.Limiter); shared != nil {
		left -= 2 * shared.RoundTrip()
	}
	return max(left, 0)
}

// boundDelays makes each queue among the first own checks refuse a turn later than longest.
func (v *Verdict) boundDelays(checks []headgate.Check, own int, longest time.Duration) []headgate.Check {
	if longest == noLongestDelay {
		return checks
	}
	at := 0
	for i := 0; at < own; i++ {
		r := &v.Rules[i]
		if !v.asksAbout(r) {
			continue
		}
		switch check := checks[at]; {
		case !r.Rule.Paces():
		case v.hasGivenChecks() && check != r.Check().WithMode(check.Mode()) && len(checks) < rules.MaxApplied:
			// The check has a longest delay of its own, which cannot be read. Checks on
			// one counter act as one, under the shorter of the two.
			checks = append(checks, check.WithCost(0).WithMaxDelay(longest))
		case r.Rule.MaxDelay == 0 || longest < r.Rule.MaxDelay:
			checks[at] = check.WithMaxDelay(longest)
		}
		at++
	}
	return checks
}

// noteDeadline marks the queues that had room, and refused only because the turn
// would come later than longest. They ask for a retry once the queue is empty,
// which suits any deadline.
func (v *Verdict) noteDeadline(longest time.Duration) {
	for i := range v.Rules {
		r := &v.Rules[i]
		turn := r.ResetAfter
		if r.Reason == OverLimit && r.Rule.Paces() && r.Remaining >= r.Cost && turn > longest && (r.Rule.MaxDelay == 0 || turn <= r.Rule.MaxDelay) {
			r.MissesDeadline, r.RetryAfter = true, turn
		}
	}
}
