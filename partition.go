package headgate

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// On Redis Cluster only counters of one key change atomically. A group with
// several keys is charged partition by partition, and taken back if any partition refuses. It
// may briefly refuse too much; docs/guarantees.md has the bound.

// partitions lists the items of each partition, and returns nil if there is only one.
func (l *Limiter) partitions(items []store.Item) [][]int {
	if len(items) > store.MaxItems {
		return l.partitionsOfMany(items)
	}
	if len(items) == 1 || l.shared.SpansKeys() || !slices.ContainsFunc(items[1:], func(item store.Item) bool { return item.Key != items[0].Key }) {
		return nil
	}
	return groupBy(len(items), func(i int) string { return items[i].Key })
}

// partitionsOfMany is partitions for more items than the store takes in one call.
func (l *Limiter) partitionsOfMany(items []store.Item) [][]int {
	spansKeys := l.shared.SpansKeys()
	return withinMaxItems(groupBy(len(items), func(i int) string {
		if spansKeys {
			return ""
		}
		return items[i].Key
	}))
}

// withinMaxItems splits the partitions that are too large for one call.
func withinMaxItems(partitions [][]int) [][]int {
	for i := 0; i < len(partitions); i++ {
		if all := partitions[i]; len(all) > store.MaxItems {
			partitions[i] = all[:store.MaxItems]
			partitions = append(partitions, all[store.MaxItems:])
		}
	}
	return partitions
}

// groupBy groups the indexes below n by their label.
func groupBy[Label comparable](n int, label func(i int) Label) (partitions [][]int) {
	var labels []Label
	for i := range n {
		own := label(i)
		at := slices.Index(labels, own)
		if at < 0 {
			at, labels, partitions = len(partitions), append(labels, own), append(partitions, nil)
		}
		partitions[at] = append(partitions[at], i)
	}
	return partitions
}

// inParallel runs each of n tasks, the first on this goroutine.
func inParallel(n int, task func(i int)) {
	var others sync.WaitGroup
	for i := 1; i < n; i++ {
		others.Go(func() { task(i) })
	}
	if n > 0 {
		task(0)
	}
	others.Wait()
}

func (l *Limiter) applyPartitions(ctx context.Context, g *group, partitions [][]int) bool {
	// A leaky bucket goes last, since a refund would let two requests share a turn. If
	// there is no time for two trips to the store, it goes with the rest.
	twoTrips := time.Until(g.GiveUp) > l.shared.RoundTrip()*5/2
	var first, last [][]int
	for _, partition := range partitions {
		if twoTrips && slices.ContainsFunc(partition, func(i int) bool { return g.Items[i].Limit.Kind.Queues() }) {
			last = append(last, partition)
		} else {
			first = append(first, partition)
		}
	}
	g.Partial = true
	var canceled atomic.Bool
	end := g.GiveUp
	if len(last) > 0 {
		g.GiveUp = end.Add(-time.Until(end) / 2) // so that a stalled shard leaves time for the others
	}
	for _, stage := range [][][]int{first, last} {
		inParallel(len(stage), func(i int) {
			sub := g.subset(stage[i])
			if !l.applyShared(ctx, sub) {
				canceled.Store(true)
			}
			g.absorb(sub, stage[i])
		})
		g.Refused, g.GiveUp = canceled.Load() || g.Refuses(), end
	}
	if g.Refused {
		l.takeBack(ctx, g)
	}
	return !canceled.Load()
}

// takeBack refunds what a refused group was charged, and reports the uncharged
// state. If the call's time runs out, the refunds go on without it.
func (l *Limiter) takeBack(ctx context.Context, g *group) {
	var (
		charges []charge
		indexes []int
	)
	for i := range g.Items {
		g.Results[i].Delay = 0
		if g.Results[i].Changed && g.Items[i].Op != store.Force {
			charges, indexes = append(charges, g.charge(i)), append(indexes, i)
			g.Results[i].Changed = false
		}
	}
	if len(charges) == 0 {
		return
	}
	for at, after := range l.refundUntil(ctx, charges, g.GiveUp) {
		if i := indexes[at]; after.Changed {
			g.Results[i].Remaining, g.Results[i].ResetAfter = after.Remaining, after.ResetAfter
			g.Results[i].Used = after.Used
			g.Results[i].NextUnit = min(g.Results[i].NextUnit, after.ResetAfter)
		}
	}
}

// refundUntil is refundAll, but returns nil if the store has not answered by giveUp.
func (l *Limiter) refundUntil(ctx context.Context, charges []charge, giveUp time.Time) []store.Result {
	if !slices.ContainsFunc(charges, func(c charge) bool { return c.answeredBy != byLocalStore }) {
		return l.refundAll(ctx, charges)
	}
	done := make(chan []store.Result, 1)
	go func() { done <- l.base.refundAll(ctx, charges) }()
	select {
	case results := <-done:
		return results
	case <-time.After(time.Until(giveUp)):
		return nil
	}
}

// refundAll gives each charge's result. A refund that fails is written back
// later, or dropped, which can only refuse too much.
func (l *Limiter) refundAll(ctx context.Context, charges []charge) []store.Result {
	results := make([]store.Result, len(charges))
	partitions := l.partitionsOf(charges)
	inParallel(len(partitions), func(p int) {
		g := newGroup()
		defer g.free()
		for _, i := range partitions[p] {
			g.addCorrection(charges[i].refund(charges[i].item.Cost), &charges[i])
		}
		if l.applyAt(ctx, charges[partitions[p][0]].answeredBy, g) == nil {
			for at, i := range partitions[p] {
				results[i] = g.Results[at]
			}
		}
	})
	return results
}
