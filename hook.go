package headgate

import (
	"context"
	"slices"
	"time"
)

// An Event describes one decision to [Config.OnDecision]. It stays valid after the hook
// returns.
type Event struct {
	// Decision is the overall answer, as [Limiter.AllowAll] gives it.
	Decision Decision
	// Checks are the checks of the call, and Each[i] is the answer to Checks[i]. Take care in
	// logging them: their keys may be secrets.
	Checks []Check
	Each   []Decision
	// Start is when the call began, by this process's clock, and Took is how long it lasted.
	Start time.Time
	Took  time.Duration
}

// decide fills each, and returns the overall answer.
func (l *Limiter) decide(ctx context.Context, g *group, checks []Check, each []Decision) Decision {
	if l.config.OnDecision == nil || !slices.ContainsFunc(checks, func(c Check) bool { return c.mode != DryRun }) {
		return l.decideGroup(ctx, g, checks, each)
	}
	start := time.Now()
	overall := l.decideGroup(ctx, g, checks, each)
	// The copies keep the callers' slices off the heap when there is no hook.
	l.config.OnDecision(ctx, Event{Decision: overall, Checks: copyOf(checks), Each: copyOf(each), Start: start, Took: time.Since(start)})
	return overall
}

// copyOf is like slices.Clone, but does not make its argument escape to the heap.
func copyOf[T any](items []T) []T {
	copied := make([]T, len(items))
	copy(copied, items)
	return copied
}
