package headgate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// storeDownRetry is the wait reported with StoreDown, in microseconds.
const storeDownRetry = 1_000_000

var errAboveShare = errors.New("headgate: the cost fits the limit, but not this node's share of it")

// apply answers every item, from a store or from its failure mode. It returns
// false if the caller's context ended first.
func (l *Limiter) apply(ctx context.Context, g *group) bool {
	switch {
	case len(g.Items) == 0:
		return true
	case l.shared == nil, store.OptionsOf(l).LocalOnly:
		l.applyLocal(g)
		return true
	}
	l.prepare(g)
	if partitions := l.partitions(g.Items); len(partitions) > 1 {
		return l.applyPartitions(ctx, g, partitions)
	}
	return l.applyShared(ctx, g)
}

// prepare starts the time that the shared store has to answer.
func (l *Limiter) prepare(g *group) {
	options, now := store.OptionsOf(l), time.Now()
	g.Deadline, g.DigestKeys = now.Add(l.config.Timeout), options.DigestKeys
	g.GiveUp, g.Timeout = g.Deadline, l.config.Timeout
	if !options.GiveUp.IsZero() && options.GiveUp.Before(g.Deadline) {
		g.GiveUp = options.GiveUp
	}
	if l.config.Clock != nil {
		g.Now, g.Clock = l.local.Now(), l.clockID
	}
}

// applyShared is apply for a prepared group whose keys are in one partition.
func (l *Limiter) applyShared(ctx context.Context, g *group) bool {
	err := l.shared.Apply(ctx, &g.Request)
	switch {
	case err == nil:
		for i := range g.meta {
			g.meta[i].answeredBy = bySharedStore
		}
	case errors.Is(err, store.ErrCanceled):
		return false
	default:
		l.fail(g, err)
	}
	return true
}

// fail answers each item by its failure mode.
func (l *Limiter) fail(g *group, cause error) {
	now := l.local.Now()
	var local []int
	for i := range g.Items {
		item, result := &g.Items[i], &g.Results[i]
		mode := cmp.Or(g.meta[i].def.onFailure, l.config.OnFailure)
		*result = store.Result{At: now}
		switch {
		case mode == FailLocal, mode == FailOpen && errors.Is(cause, store.ErrOverloaded):
			// A client that floods the queue must not open the limit.
			local = append(local, i)
		case item.Cost > item.Limit.Capacity:
			result.Verdict = store.NeverFits
		case mode == FailOpen:
			result.Remaining = item.Limit.Capacity
		default:
			result.Verdict, result.RetryAfter = store.Unavailable, storeDownRetry
		}
	}
	if len(local) > 0 {
		sub := g.subset(local)
		sub.Refused = g.Refused || g.Refuses()
		l.applyLocal(sub)
		g.absorb(sub, local)
	}
	err := storeDown(cause)
	for i := range g.meta {
		g.meta[i].err = err
	}
}

func storeDown(cause error) error { return fmt.Errorf("%w: %w", ErrStoreDown, cause) }

// applyLocal answers from this node's share of each limit.
func (l *Limiter) applyLocal(g *group) {
	nodes := l.nodes()
	for i := range g.Items {
		g.Items[i].Limit = g.meta[i].def.shareOf(nodes)
	}
	if l.kept != nil {
		l.applyKept(g)
	} else {
		l.local.Apply(&g.Group)
	}
	for i := range g.Items {
		item, result, meta := &g.Items[i], &g.Results[i], &g.meta[i]
		item.Limit, meta.answeredBy = &meta.def.whole, byLocalStore
		if result.Verdict == store.NeverFits && item.Cost <= item.Limit.Capacity {
			result.Verdict, result.RetryAfter, meta.err = store.Unavailable, storeDownRetry, errAboveShare
		}
	}
}

func (l *Limiter) applyKept(g *group) {
	g.Now, g.Clock, g.DigestKeys = 0, l.clockID, store.OptionsOf(l).DigestKeys
	if g.Clock != 0 {
		g.Now = l.local.Now()
	}
	_ = l.kept.Apply(context.Background(), &g.Request) // it never fails
}

// applyAt runs a group of one partition on the store that holds its counters, with
// no failure mode. It does not heed the caller's context: what it corrects has
// happened already.
func (l *Limiter) applyAt(ctx context.Context, where answeredBy, g *group) error {
	if where == byLocalStore {
		l.applyLocal(g)
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	l.prepare(g)
	if err := l.shared.Apply(ctx, &g.Request); err != nil {
		return storeDown(err)
	}
	return nil
}
