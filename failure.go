package headgate

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/writeback"
)

// storeDownRetry is the wait reported with StoreDown, in microseconds.
const storeDownRetry = 1_000_000

func storeDown(cause error) error { return fmt.Errorf("%w: %w", ErrStoreDown, cause) }

func (l *Limiter) failureMode(def *definition) FailureMode {
	return cmp.Or(def.onFailure, l.config.OnFailure)
}

// fail answers each item by its failure mode, and queues the charges to be written back.
func (l *Limiter) fail(g *group, cause error) {
	// A client that floods the queue, or fills the store, must not be able to make the limit fail open.
	forced := errors.Is(cause, store.ErrOverloaded) || errors.Is(cause, store.ErrFull)
	now := l.local.Now()
	var local, open []int
	for i := range g.Items {
		item, result, mode := &g.Items[i], &g.Results[i], l.failureMode(g.meta[i].def)
		*result, g.meta[i].answeredBy = store.Result{At: now}, byFailureMode
		switch {
		case mode == FailLocal, mode == FailOpen && forced:
			local = append(local, i)
			continue
		case item.Limit.NeverFits(item.Cost):
			result.Verdict = store.NeverFits
		case mode == FailOpen:
			result.Remaining = item.Limit.Capacity
		default:
			result.Verdict, result.RetryAfter = store.Unavailable, storeDownRetry
		}
		if mode == FailOpen {
			open = append(open, i)
		}
	}
	if len(local) > 0 {
		sub := g.subset(local)
		sub.Refused = g.Refused || g.Refuses()
		l.applyLocal(sub)
		g.absorb(sub, local)
	}
	var charges []writeback.Charge
	for _, i := range local {
		charges = l.appendCharge(charges, &g.Items[i], &g.Results[i], false)
	}
	charges = l.countUnchecked(g, open, charges)
	outcome, err := l.oweCharges(charges, g.Outcome), storeDown(cause)
	for i := range g.meta {
		g.meta[i].err, g.meta[i].outcome = err, outcome
	}
}

// countUnchecked adds to this node's share what FailOpen admitted, so that it can
// be corrected and written back as any other. The answers stay as they are.
func (l *Limiter) countUnchecked(g *group, open []int, charges []writeback.Charge) []writeback.Charge {
	if len(open) == 0 {
		return charges
	}
	admitted := !g.Refused && !g.Refuses()
	sub := g.subset(open)
	defer sub.free()
	for at, i := range open {
		if item := &sub.Items[at]; item.Op < store.DryRun {
			if item.Op = store.DryRun; admitted && g.Results[i].Verdict == store.Fits {
				item.Op = store.Force
			}
		}
	}
	l.applyLocal(sub)
	for at, i := range open {
		if result := &sub.Results[at]; sub.Items[at].Op != store.DryRun {
			g.Results[i].Changed, g.Results[i].At, g.meta[i].answeredBy = result.Changed, result.At, byLocalStore
			g.Results[i].Window = result.Window
			charges = l.appendCharge(charges, &g.Items[i], result, g.Items[i].Op != store.Force)
		}
	}
	return charges
}
