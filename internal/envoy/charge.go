package envoy

import (
	"context"
	"slices"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/store"
)

const (
	// minPatience is the least that the store is given, so that a caller cannot
	// reach the failure mode by naming a deadline that no store could meet.
	minPatience = 5 * time.Millisecond
	// maxHold is the longest that a call without a deadline waits in a leaky bucket.
	maxHold = 30 * time.Second
)

// A call asks the Limiter about one request's hits.
type call struct {
	ctx     context.Context
	limiter *headgate.Limiter
	// answerBy leaves the answer time to reach the caller. It is zero without a deadline.
	answerBy time.Time
}

func newCall(ctx context.Context, limiter *headgate.Limiter, now time.Time) call {
	c := call{ctx: ctx, limiter: limiter}
	if deadline, ok := ctx.Deadline(); ok {
		left := deadline.Sub(now)
		c.answerBy = now.Add(max(left-min(left/2, 100*time.Millisecond), minPatience))
		c.limiter = store.WithOptions(limiter, store.Options{GiveUp: c.answerBy})
	}
	return c
}

// decide makes the hits' checks as one group, and records the decisions.
func (c call) decide(hits []*hit, checks []headgate.Check) (headgate.Decision, error) {
	overall, each := c.limiter.AllowAll(c.ctx, checks...)
	if overall.Reason == headgate.Canceled || overall.Reason == headgate.Invalid {
		return overall, overall.Err
	}
	for i, h := range hits {
		h.decision = each[i]
	}
	return overall, nil
}

// A verdict is the answer to a whole call.
type verdict struct {
	refused bool
	delay   time.Duration // until the call's turn in a leaky bucket
}

// charge decides every hit that has a limit.
func (c call) charge(all []hit, freeRefusals bool) (verdict, error) {
	counted := make([]*hit, 0, 8)
	for i := range all {
		if h := &all[i]; h.counted() {
			counted = append(counted, h)
		} else if h.limited() {
			c.refund(h)
		}
	}
	if freeRefusals {
		return c.chargeAllOrNone(counted)
	}
	err := c.chargeEach(counted)
	return verdict{refused: overLimit(counted)}, err
}

// refund gives units back to the present window, and reads what is left. A log
// cannot tell which entry is meant, and a refund would void a queue's pacing.
func (c call) refund(h *hit) {
	limit, key := h.check.Limit(), h.check.Key()
	h.decision = c.limiter.Peek(c.ctx, limit, key, 0)
	if algorithm := limit.Algorithm(); algorithm == leakyBucket || algorithm == "sliding_log" {
		return
	}
	// During an outage the refund is lost, which errs on the side of the limit.
	_ = c.limiter.Refund(c.ctx, limit, key, h.check.Cost(), h.decision.At)
	h.decision = c.limiter.Peek(c.ctx, limit, key, 0)
}

// chargeEach charges every hit, fitting or not. A key that is repeated waits for
// a further trip, so that each descriptor sees the count after its own charge.
func (c call) chargeEach(hits []*hit) error {
	for len(hits) > 0 {
		var repeats []*hit
		group, checks := make([]*hit, 0, 8), make([]headgate.Check, 0, 8)
		for _, h := range hits {
			if slices.ContainsFunc(group, h.sharesCounter) {
				repeats = append(repeats, h)
			} else {
				group, checks = append(group, h), append(checks, h.check.WithMode(headgate.Force))
			}
		}
		if _, err := c.decide(group, checks); err != nil {
			return err
		}
		hits = repeats
	}
	return nil
}

// overLimit says whether any ordinary descriptor is over, or every quota is.
func overLimit(hits []*hit) bool {
	var hasQuota, quotaLeft bool
	for _, h := range hits {
		if h.rule.quota {
			hasQuota, quotaLeft = true, quotaLeft || !h.refused()
		} else if h.refused() {
			return true
		}
	}
	return hasQuota && !quotaLeft
}

func (h *hit) sharesCounter(other *hit) bool {
	a, b := h.check.Limit(), other.check.Limit()
	return h.check.Key() == other.check.Key() && a.Algorithm() == b.Algorithm() && a.Rate().Period() == b.Rate().Period()
}

// chargeAllOrNone charges nothing but overdrafts when the call is refused.
func (c call) chargeAllOrNone(hits []*hit) (verdict, error) {
	if len(hits) == 0 {
		return verdict{}, nil
	}
	// One quota with room is enough, so one is enforced and the others are charged
	// if they fit. When that one alone stands in the way, another takes its place.
	var overall headgate.Decision
	quota := slices.IndexFunc(hits, func(h *hit) bool { return h.rule.quota })
	for range hits {
		var err error
		if overall, err = c.decide(hits, c.groupOf(hits, quota)); err != nil {
			return verdict{}, err
		}
		quota = slices.IndexFunc(hits, func(h *hit) bool { return h.rule.quota && !h.refused() })
		if overall.Allowed || quota < 0 || slices.ContainsFunc(hits, func(h *hit) bool { return !h.rule.quota && h.refused() }) {
			break
		}
	}
	c.chargeOverdrafts(hits, overall.Allowed)
	return verdict{!overall.Allowed, overall.Delay}, nil
}

// groupOf gives each hit its mode, with hits[quota] as the quota that is enforced.
func (c call) groupOf(hits []*hit, quota int) []headgate.Check {
	maxDelay := maxHold
	if !c.answerBy.IsZero() {
		maxDelay = max(time.Until(c.answerBy), 0)
	}
	var enforced []*hit
	for i, h := range hits {
		if !h.rule.Shadow && (!h.rule.quota || i == quota) {
			enforced = append(enforced, h)
		}
	}
	checks := make([]headgate.Check, len(hits))
	for i, h := range hits {
		// Only a queue gets it, for checks that differ cannot be answered together.
		if checks[i] = h.check; h.check.Limit().Algorithm() == leakyBucket {
			checks[i] = h.check.WithMaxDelay(maxDelay)
		}
		// Checks on one counter must have one mode.
		if !slices.ContainsFunc(enforced, h.sharesCounter) {
			checks[i] = checks[i].WithMode(headgate.Shadow)
		}
	}
	return checks
}

// chargeOverdrafts charges the overdrafts that the group did not. They keep the
// group's verdict, and report what is left afterwards.
func (c call) chargeOverdrafts(hits []*hit, admitted bool) {
	var owing []*hit
	var checks []headgate.Check
	for _, h := range hits {
		if h.rule.overdraft && h.check.Cost() > 0 && (!admitted || h.over()) {
			owing, checks = append(owing, h), append(checks, h.check.WithMode(headgate.Force))
		}
	}
	if len(owing) == 0 {
		return
	}
	// The usage has happened, so it counts even if the caller has hung up.
	_, each := c.limiter.AllowAll(context.WithoutCancel(c.ctx), checks...)
	for i, h := range owing {
		h.decision.Remaining, h.decision.ResetAfter = each[i].Remaining, each[i].ResetAfter
		if h.over() {
			h.decision.RetryAfter = max(h.decision.RetryAfter, each[i].RetryAfter)
		}
	}
}
