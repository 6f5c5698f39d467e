package engine

import (
	"context"
	"errors"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

// startBlocks locks out the keys that have just gone over a rule with
// block_for. A refusal during a block has another reason, so it extends nothing.
func (e *Engine) startBlocks(ctx context.Context, v *Verdict) {
	for i := range v.Rules {
		r := &v.Rules[i]
		if r.Rule.BlockFor == 0 || r.Rule.CountStatus != nil || r.Reason != OverLimit {
			continue
		}
		// A client that hangs up is blocked all the same. If the store is failing,
		// the next refusal tries again.
		_ = e.config.Limiter.Block(context.WithoutCancel(ctx), r.Limit, r.Key, r.Rule.BlockFor)
		r.blockFor(r.Rule.BlockFor)
	}
}

// countAttempt treats a request whose status will never be known as counted.
func (e *Engine) countAttempt(ctx context.Context, v *Verdict) {
	for i := range v.Rules {
		if r := &v.Rules[i]; r.Allowed && r.Rule.CountStatus != nil {
			_ = e.countResponse(ctx, r.Rule, r.Check()) // the attempt itself is charged already
		}
	}
}

func (e *Engine) countResponses(ctx context.Context, set *rules.Set, counted []headgate.Check) (err error) {
	for _, check := range counted {
		err = errors.Join(err, e.countResponse(ctx, set.Rule(check.Limit().Name()), check))
	}
	return err
}

// countResponse adds a counted response to a twin of its counter, and starts
// the block once another like it would not fit. The counter itself cannot tell:
// it also holds requests in flight, which may yet be refunded.
func (e *Engine) countResponse(ctx context.Context, rule *rules.Rule, charged headgate.Check) error {
	if rule.BlockFor == 0 || charged.Cost() == 0 {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	limit, key := charged.Limit(), charged.Key()
	_, each := e.config.Limiter.AllowAll(ctx, limit.For(rules.CountedKey(key)).WithCost(charged.Cost()).WithMode(headgate.Force))
	switch d := each[0]; {
	case d.Remaining >= charged.Cost():
		return nil
	case d.Err != nil && (d.Reason == headgate.StoreDown || d.ResetAfter == 0):
		return d.Err // the failure mode answered without counting
	}
	return e.config.Limiter.Block(ctx, limit, key, rule.BlockFor)
}
