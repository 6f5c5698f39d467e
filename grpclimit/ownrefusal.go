package grpclimit

import (
	"context"
	"errors"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/policy"
)

// WithRefusalHandler has handler give the error of each call that a [Policy] refuses
// or sheds. If it returns nil, the call fails with the usual error. It panics if
// handler is nil.
func WithRefusalHandler(handler func(context.Context, policy.Decision) error) PolicyOption {
	if handler == nil {
		must("WithRefusalHandler", errors.New("the function is nil"))
	}
	return func(g *gate) { g.onRefusal, g.config.Timed = handler, true }
}

// ownRefusal is nil unless the call is refused and the program has an error for it.
func (g *gate) ownRefusal(ctx context.Context, v *engine.Verdict) error {
	if v.Allowed || g.onRefusal == nil {
		return nil
	}
	return g.onRefusal(ctx, v.Decision())
}
