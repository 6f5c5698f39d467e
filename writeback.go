package headgate

import (
	"context"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/writeback"
)

// This file decides what the shared store is owed. Package writeback delivers it.

// appendCharge appends an item that this node's share was charged for. Slots are
// left out: they move to the store when they are renewed.
func (l *Limiter) appendCharge(to []writeback.Charge, item *store.Item, result *store.Result, unchecked bool) []writeback.Charge {
	if !result.Changed || !item.Op.Decides() || item.Limit.Kind == algorithm.Concurrency {
		return to
	}
	return append(to, writeback.Charge{Item: *item, At: result.At, EmptyAt: result.At + result.ResetAfter, Nodes: l.nodes(), Unchecked: unchecked})
}

// oweCharges queues charges for the store, unless it may have them already: sent
// is the Outcome of the call that failed. It returns a sent that may be called often.
func (l *Limiter) oweCharges(charges []writeback.Charge, sent func() store.Outcome) func() store.Outcome {
	if len(charges) == 0 {
		return nil
	}
	return l.unlessApplied(sent, func() {
		for _, c := range charges {
			l.writeBack.Charge(c)
		}
	})
}

// unlessApplied calls owe once a failed call is known to have changed nothing,
// without waiting for that. It returns a sent that also waits for owe.
func (l *Limiter) unlessApplied(sent func() store.Outcome, owe func()) func() store.Outcome {
	if sent == nil {
		owe()
		return nil
	}
	var outcome store.Outcome
	known := make(chan struct{})
	go func() {
		defer close(known)
		switch outcome = sent(); outcome {
		case store.NotApplied:
			owe()
		case store.Unknown:
			l.writeBack.LeaveOut()
		}
	}()
	return func() store.Outcome { <-known; return outcome }
}

// oweCorrections queues the corrections of a group that were made on this node's
// share, or that the store did not take.
func (l *Limiter) oweCorrections(g *group) {
	for i, item := range g.Items {
		switch original := g.meta[i].outcome; {
		case item.Limit.Internal, g.meta[i].isPerNode():
		case item.Op == store.Force && item.Limit.Kind != algorithm.Concurrency:
			if g.meta[i].answeredBy != byLocalStore {
				sub := g.subset([]int{i})
				sub.Guarded = false
				l.applyLocal(sub)
				g.absorb(sub, []int{i})
			}
			l.oweCharges(l.appendCharge(nil, &item, &g.Results[i], false), nil)
		case item.Op != store.Refund:
		case g.meta[i].answeredBy == byLocalStore && item.Limit.Kind == algorithm.Concurrency:
		case original == nil:
			l.writeBack.Refund(item)
		default:
			go func() {
				if original() != store.Unknown { // else it could refund what was never charged
					l.writeBack.Refund(item)
				}
			}()
		}
	}
}

// sendWriteBack is [writeback.Config.Send].
func (l *Limiter) sendWriteBack(items *store.Group) (func() store.Outcome, error) {
	g := &group{Request: store.Request{Group: *items, Partial: true}}
	l.prepare(g)
	g.DigestKeys, g.Memory = true, l.local
	err := l.shared.Apply(context.Background(), &g.Request)
	if err == nil {
		l.waitQueues.wakeForFreed(&g.Group)
	}
	return g.Outcome, err
}

// missedCorrections deals with those that the shared store did not confirm.
func (l *Limiter) missedCorrections(g *group) {
	missed := &group{}
	for i := range g.Items {
		item := &g.Items[i]
		if item.Op == store.Refund && item.Limit.Kind == algorithm.Concurrency {
			if nodes := l.nodes(); g.settling { // the slots were this node's, so all of them go to its share
				l.local.FreeSeen(item, min(item.Cost, algorithm.MaxUnits/nodes)*nodes)
			}
			l.writeBack.Refund(*item) // a lease ends only once, however often it is sent
		} else if item.Limit.Kind != algorithm.Concurrency {
			missed.add(*item, g.meta[i].def)
		}
	}
	if len(missed.Items) > 0 {
		l.unlessApplied(g.Outcome, func() { l.oweCorrections(missed) })
	}
}
