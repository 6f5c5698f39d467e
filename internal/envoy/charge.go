package envoy

import (
	"context"
	"slices"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

// Charge is Envoy's way to charge a call. It makes the refunds, and then charges
// either every descriptor or, where refusals are free, all or none.
func (c *call) Charge(ctx context.Context) (admitted bool, err error) {
	var room [8]*hit
	counted := room[:0]
	for i := range c.hits {
		if h := &c.hits[i]; h.counted() && !h.result.BlockedByOperator() {
			counted = append(counted, h)
		}
	}
	refundFirst := len(c.refunds) > 0 && (len(counted) == 0 || slices.ContainsFunc(counted, func(h *hit) bool { return c.refundTo(h) != nil }))
	if refundFirst {
		for _, h := range counted {
			h.result.Charge = headgate.DryRun
		}
		if _, err := c.ask(ctx, counted); err != nil {
			return false, err
		}
		c.refund(ctx)
		for _, h := range counted {
			if r := c.refundTo(h); r != nil {
				h.result.Answer = r.Answer // for a trip that is late
			}
		}
	}
	if c.freeRefusals {
		admitted, err = c.chargeAllOrNone(ctx, counted)
	} else {
		admitted, err = true, c.chargeEach(ctx, counted)
	}
	if err == nil && !refundFirst {
		c.refund(ctx)
	}
	c.refused = !admitted || c.overLimit()
	return !c.refused, err
}

// ask decides hits as one group. The first group also reads the counters that are
// to get refunds, which spares those a trip to the store.
func (c *call) ask(ctx context.Context, hits []*hit) (admitted bool, err error) {
	var room [8]*engine.Result
	group := room[:0]
	for _, h := range hits {
		group = append(group, h.result)
	}
	var readings []engine.Result
	if !c.refundsRead && len(c.refunds) > 0 {
		c.refundsRead, readings = true, slices.Clone(c.refunds)
		for i := range readings {
			readings[i].Cost, readings[i].Charge = 0, headgate.DryRun
			group = append(group, &readings[i])
		}
	}
	admitted, err = c.verdict.Ask(ctx, group)
	for i := range readings {
		c.refunds[i].Answer = readings[i].Answer
	}
	return admitted, err
}

// refundTo returns a refund to the hit's counter, or nil.
func (c *call) refundTo(h *hit) *engine.Result {
	for i := range c.refunds {
		if sameCounter(h.result, &c.refunds[i]) {
			return &c.refunds[i]
		}
	}
	return nil
}

// refund leaves out logs, which cannot tell which entry is meant, and queues,
// whose pacing a refund would void.
func (c *call) refund(ctx context.Context) {
	var results []*engine.Result
	for i := range c.refunds {
		if r := &c.refunds[i]; !rules.Paces(r.Limit) && r.Limit.Algorithm() != "sliding_log" {
			results = append(results, r)
		}
	}
	if len(results) > 0 {
		c.verdict.Refund(ctx, results)
	}
}

// chargeEach charges every hit, fitting or not. A key that is repeated waits for
// a further trip, so that each descriptor sees the count after its own charge.
func (c *call) chargeEach(ctx context.Context, hits []*hit) error {
	for len(hits) > 0 {
		var repeats []*hit
		group := make([]*hit, 0, 8)
		for _, h := range hits {
			if h.result.Charge = headgate.Force; slices.ContainsFunc(group, h.sharesCounter) {
				repeats = append(repeats, h)
			} else {
				group = append(group, h)
			}
		}
		if _, err := c.ask(ctx, group); err != nil {
			return err
		}
		for _, h := range repeats {
			h.result.Answer = group[slices.IndexFunc(group, h.sharesCounter)].result.Answer // for a trip that is late
		}
		hits = repeats
	}
	return nil
}

// overLimit says whether any ordinary descriptor is over, or every quota is.
func (c *call) overLimit() bool {
	hasQuota, quotaLeft := false, c.spareQuota
	for i := range c.hits {
		if h := &c.hits[i]; h.counted() && h.quota() {
			hasQuota, quotaLeft = true, quotaLeft || !h.refused()
		} else if h.refused() {
			return true
		}
	}
	return hasQuota && !quotaLeft
}

func (h *hit) sharesCounter(other *hit) bool { return sameCounter(h.result, other.result) }

func sameCounter(a, b *engine.Result) bool {
	return a.Key == b.Key && a.Limit.Algorithm() == b.Limit.Algorithm() && a.Limit.Rate().Period() == b.Limit.Rate().Period()
}

// chargeAllOrNone charges nothing but overdrafts when the call is refused.
func (c *call) chargeAllOrNone(ctx context.Context, hits []*hit) (admitted bool, err error) {
	if len(hits) == 0 {
		return true, nil
	}
	// One quota with room is enough. So one quota is enforced, and the others are charged if they
	// fit. If only the enforced one refuses, the call is tried again with another.
	quota := slices.IndexFunc(hits, (*hit).quota)
	if c.spareQuota {
		quota = -1
	}
	for range hits {
		chooseCharges(hits, quota)
		if admitted, err = c.ask(ctx, hits); err != nil {
			return false, err
		}
		if admitted || c.overLimit() {
			break
		}
		quota = slices.IndexFunc(hits, func(h *hit) bool { return h.quota() && !h.refused() })
	}
	return admitted, c.chargeOverdrafts(ctx, hits, admitted)
}

// chooseCharges enforces every ordinary limit, and hits[quota] among the quotas.
func chooseCharges(hits []*hit, quota int) {
	enforced := make([]*hit, 0, 8)
	for i, h := range hits {
		if !h.shadow() && (!h.quota() || i == quota) {
			enforced = append(enforced, h)
		}
	}
	for _, h := range hits {
		// Checks on one counter must have one mode.
		if h.result.Charge, h.result.Final = headgate.Shadow, h.rule.overdraft; slices.ContainsFunc(enforced, h.sharesCounter) {
			h.result.Charge = headgate.Enforce
		}
	}
}

// chargeOverdrafts charges the overdrafts that the group did not. They keep the
// group's verdict, and report what is left afterwards.
func (c *call) chargeOverdrafts(ctx context.Context, hits []*hit, admitted bool) error {
	var owing []*hit
	var verdicts []engine.Answer
	for _, h := range hits {
		if h.rule.overdraft && h.result.Cost > 0 && (!admitted || h.over()) {
			h.result.Charge = headgate.Force
			owing, verdicts = append(owing, h), append(verdicts, h.result.Answer)
		}
	}
	if len(owing) == 0 {
		return nil
	}
	_, err := c.ask(ctx, owing)
	for i, h := range owing {
		charged, kept := h.result.Answer, verdicts[i]
		if kept.Remaining, kept.ResetAfter = charged.Remaining, charged.ResetAfter; !kept.Allowed {
			kept.RetryAfter = max(kept.RetryAfter, charged.RetryAfter)
		}
		h.result.Answer = kept
	}
	return err
}
