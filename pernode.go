package headgate

import (
	"context"
	"slices"

	"github.com/headgate/headgate/internal/store"
)

// PerNode returns a limit that each node counts alone, in full and with no call
// to the [Store]. It has counters of its own.
//
// In a group, per-node limits are checked first. If one refuses, the store is not called,
// so it can protect a slow store from a flood. The Decisions of the group's other checks
// are then Allowed, with a zero At and zero numbers.
func (l Limit) PerNode() Limit {
	t := l.terms()
	t.perNode = true
	return t.limit()
}

// IsPerNode reports whether the limit was made by [Limit.PerNode].
func (l Limit) IsPerNode() bool { return l.terms().perNode }

func (m itemMeta) isPerNode() bool { return m.def.perNode }

// applyPerNodeFirst is apply for a group that has such limits, and a shared store.
func (l *Limiter) applyPerNodeFirst(ctx context.Context, g *group) bool {
	var own, others []int
	for i := range g.Items {
		if g.meta[i].isPerNode() {
			own = append(own, i)
		} else {
			others = append(others, i)
		}
	}
	sub := g.subset(own)
	l.applyLocal(sub)
	g.absorb(sub, own)
	if g.Refused = g.Refuses(); g.Refused {
		others = slices.DeleteFunc(others, func(i int) bool {
			g.meta[i].unasked = g.Items[i].Op != store.Force
			return g.meta[i].unasked
		})
	}
	if len(others) == 0 {
		return true
	}
	sub = g.subset(others)
	answered := l.applyToStore(ctx, sub)
	g.Deadline, g.GiveUp = sub.Deadline, sub.GiveUp
	if g.absorb(sub, others); !g.Refused && (!answered || g.Refuses()) {
		l.takeBack(ctx, g)
	}
	return answered
}
