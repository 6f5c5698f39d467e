package headgate

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/store"
)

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
	case slices.ContainsFunc(g.meta, itemMeta.isPerNode):
		return l.applyPerNodeFirst(ctx, g)
	}
	return l.applyToStore(ctx, g)
}

// applyToStore is apply for a group whose counters are all shared.
func (l *Limiter) applyToStore(ctx context.Context, g *group) bool {
	if g.tolerant && l.applyWithinTolerance(g) {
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
	// Without a tolerance, FailClosed has no use for what was last seen.
	if !g.DigestKeys && (g.tolerant || slices.ContainsFunc(g.meta, func(m itemMeta) bool { return l.failureMode(m.def) != FailClosed })) {
		g.Memory = l.local
	}
}

// applyShared is apply for a prepared group whose keys are in one partition.
func (l *Limiter) applyShared(ctx context.Context, g *group) bool {
	err := l.askShared(ctx, g)
	for i := 0; err != nil && i < len(g.meta); i++ {
		g.meta[i].sent = g.Outcome != nil
	}
	switch {
	case err == nil:
		for i := range g.meta {
			g.meta[i].answeredBy = bySharedStore
		}
		l.failWithoutRoom(ctx, g)
	case errors.Is(err, store.ErrCanceled):
		return false
	default:
		l.fail(g, err)
	}
	return true
}

// withoutRoom lists the items whose counters a full store could not create.
func (g *group) withoutRoom() (indexes []int) {
	for i := range g.Results {
		if g.Results[i].NoRoom {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// failWithoutRoom gives the failure mode the items that a full store left out.
func (l *Limiter) failWithoutRoom(ctx context.Context, g *group) {
	indexes := g.withoutRoom()
	if indexes == nil {
		return
	}
	for _, i := range indexes {
		g.Results[i] = store.Result{}
	}
	sub := g.subset(indexes)
	sub.Refused = g.Refused || g.Refuses()
	l.fail(sub, store.ErrFull)
	g.absorb(sub, indexes)
	if !g.Partial && g.Refuses() {
		l.takeBack(ctx, g)
	}
}

// applyLocal answers from this node's share of each limit.
func (l *Limiter) applyLocal(g *group) {
	nodes := l.nodes()
	for i := range g.Items {
		g.Items[i].Limit = g.meta[i].def.shareOf(nodes)
	}
	switch {
	case l.kept != nil:
		l.applyKept(g)
	case l.shared == nil:
		l.local.Apply(&g.Group)
	default:
		l.local.ApplyToShare(&g.Group, nodes)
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

// applyAt runs a group of corrections, in one partition, on the store that holds
// their counters. It does not heed the caller's context: what it corrects has
// happened already. What the shared store misses is written back later, unless the
// group is Guarded, and so can be tried again by the caller.
func (l *Limiter) applyAt(ctx context.Context, where answeredBy, g *group) error {
	if where == byLocalStore {
		if l.applyLocal(g); l.shared != nil && (!g.Guarded || g.Results[0].Changed) {
			l.oweCorrections(g)
		}
		return nil
	}
	if g.tolerant && !g.Guarded && l.applyWithinTolerance(g) {
		return nil
	}
	l.prepare(g)
	err := l.askShared(context.WithoutCancel(ctx), g)
	if err == nil {
		if indexes := g.withoutRoom(); indexes != nil {
			sub := g.subset(indexes)
			defer sub.free()
			l.oweCorrections(sub)
		}
		return nil
	}
	if !g.Guarded {
		l.missedCorrections(g)
	}
	return storeDown(err)
}
