package policy

import (
	"context"

	"github.com/headgate/headgate/internal/engine"
)

// Decision is what became of one request. Its fields are Allowed, Reason, Rule,
// Remaining, RetryAfter, Delay, Degraded, Err, Version, Start, Took and Rules;
// docs/hooks.md describes them.
type Decision = engine.Decision

// RuleDecision is one rule's part in a [Decision]. Its fields are Name, Limit, Cost,
// Used, Shadow, Allowed, Reason, Remaining and RetryAfter. Its method MaskedKey gives the
// key in a form that is safe to log.
type RuleDecision = engine.RuleDecision

// OnDecision has hook called once for each request that the policy decides, in any
// middleware or interceptor, when the answer is final and before the handler runs.
// It gets the request's context, and runs on its goroutine, so it must be quick.
// It may keep the Decision. Hooks are called in the order in which they were added.
//
// It panics if hook is nil.
func (p *Policy) OnDecision(hook func(ctx context.Context, d Decision)) {
	if hook == nil {
		panic("policy: OnDecision: the hook is nil")
	}
	engine.HooksOf(p.live()).Add(engine.Hook{Decided: func(ctx context.Context, v *engine.Verdict) { hook(ctx, v.Decision()) }})
}
