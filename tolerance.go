package headgate

import (
	"context"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/tolerance"
)

// WithTolerance trades exactness for latency. share is a fraction of the capacity, from 0
// (the default) to 1. The nodes together may admit that much before the [Store] has been
// told, and so may exceed the limit by that much. For example, with 0.05 a limit of 1,000
// may admit 1,050.
//
// Each node then decides from what it last saw of a key, and reports to the store in the
// background. It still waits for the store when the key is near its limit, when the node's
// part of the share is used up, and when the group has a check with no tolerance. Only the
// store refuses, so a key under its limit is never refused.
//
// A [LeakyBucket] or [Concurrency] limit is always exact, and is returned as it is.
// So is any limit without a shared store, or whose share is under one unit a node.
func (l Limit) WithTolerance(share float64) Limit {
	t := l.terms()
	if t.kind == algorithm.Concurrency || t.kind.Queues() {
		return l
	}
	t.tolerance = share
	return t.limit()
}

// Tolerance returns the share that was given to [Limit.WithTolerance].
func (l Limit) Tolerance() float64 { return l.terms().tolerance }

func checkTolerance(share float64) error {
	if share >= 0 && share <= 1 {
		return nil
	}
	return invalid("tolerance", "must be a share from 0 to 1, such as 0.05 for 5%%, not %v", share)
}

func (d *definition) isTolerant() bool { return d.tolerance > 0 && !d.perNode }

func (d *definition) splitBetween(nodes int64) *tolerance.Split {
	split := d.split.Load()
	if split == nil || split.Nodes != nodes {
		split = tolerance.NewSplit(&d.whole, d.tolerance, nodes)
		d.split.Store(split)
	}
	return split
}

// nodesWithAllowances is the number of nodes that divide a tolerance: [Config.Nodes], or
// the number that the store has seen if that is larger.
func (l *Limiter) nodesWithAllowances() int64 {
	return int64(max(l.config.Nodes, min(l.shared.Nodes(), maxNodes)))
}

// applyWithinTolerance reports whether it answered the whole group without the store.
func (l *Limiter) applyWithinTolerance(g *group) bool {
	if store.OptionsOf(l).DigestKeys {
		return false
	}
	if l.correctUnreported(g) || l.admitWithinTolerance(g) {
		for i := range g.meta {
			g.meta[i].answeredBy = bySharedStore
		}
		return true
	}
	return false
}

// correctUnreported keeps refunds and resets from overtaking the charges that they
// correct. It reports whether that left nothing for the store.
func (l *Limiter) correctUnreported(g *group) (done bool) {
	done = true
	for i := range g.Items {
		switch item := &g.Items[i]; {
		case g.meta[i].def.isTolerant() && item.Op == store.Refund && l.tracker.Refund(item):
			item.Cost = 0
			continue
		case g.meta[i].def.isTolerant() && item.Op == store.Reset:
			l.tracker.Forget(item.ID)
		}
		done = false
	}
	return done
}

// mayTolerate reports whether this node may now admit under the limit without asking the
// store.
func (l *Limiter) mayTolerate(def *definition) bool {
	return def.isTolerant() && (l.config.Nodes > 0 || l.shared.KnowsFleet()) && (l.failureMode(def) != FailClosed || !l.shared.Degraded())
}

func (l *Limiter) admitWithinTolerance(g *group) bool {
	splits, nodes := make([]*tolerance.Split, 0, 4), l.nodesWithAllowances()
	for i := range g.Items {
		// A log's refund needs the time that the store gave the charge.
		def := g.meta[i].def
		if !l.mayTolerate(def) || (g.leased && def.kind == algorithm.SlidingLog) {
			return false
		}
		splits = append(splits, def.splitBetween(nodes))
	}
	return !g.Refused && l.tracker.Admit(&g.Group, splits)
}

// admitOneWithinTolerance is the common case of a decision, with no group, in half the time.
func (l *Limiter) admitOneWithinTolerance(ctx context.Context, c *Check, d *Decision) bool {
	def, options := c.limit.def, store.OptionsOf(l)
	if l.tracker == nil || l.err != nil || l.config.OnDecision != nil || options.LocalOnly || options.DigestKeys ||
		!def.isRate || c.cost < 0 || c.mode > Force || !l.mayTolerate(def) || ctx.Err() != nil {
		return false
	}
	var (
		item   store.Item
		result store.Result
	)
	item.Limit, item.Key, item.ID, item.Op, item.Cost = &def.whole, c.key, def.whole.Counter(c.key), c.mode.op(), c.cost
	if !l.tracker.AdmitOne(&item, def.splitBetween(l.nodesWithAllowances()), &result) {
		return false
	}
	d.fill(c.limit, &result)
	return true
}

// askShared runs a prepared group on the store.
func (l *Limiter) askShared(ctx context.Context, g *group) error {
	if !g.tolerant {
		return l.shared.Apply(ctx, &g.Request)
	}
	asks, nodes := make([]tolerance.Ask, 0, 4), l.nodesWithAllowances()
	for i := range g.Items {
		if def := g.meta[i].def; def.isTolerant() && g.Items[i].Op.Decides() {
			asks = append(asks, l.tracker.Ask(&g.Items[i], &g.Results[i], def.splitBetween(nodes)))
		}
	}
	err := l.shared.Apply(ctx, &g.Request)
	for i := range asks {
		asks[i].Finish()
	}
	return err
}
