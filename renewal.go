package headgate

import (
	"context"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// scheduleRenewal keeps the slots alive. The caller holds mu.
func (r *Reservation) scheduleRenewal() {
	var shortest int64
	for i := range r.charges {
		if c := &r.charges[i]; c.answeredBy != byFailureMode && c.holdsSlots() && (shortest == 0 || c.item.Lease.Life < shortest) {
			shortest = c.item.Lease.Life
		}
	}
	if shortest > 0 {
		r.renewal = time.AfterFunc(micros(shortest)/3, r.renewSlots)
	}
}

func (r *Reservation) stopRenewal() {
	if r.renewal != nil {
		r.renewal.Stop()
	}
}

func (r *Reservation) renewSlots() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.settled || r.tokenLease != nil || r.limiter.closed.Err() != nil {
		return
	}
	// A failure leaves two more attempts before the lease ends.
	_ = r.update(context.Background(), store.Renew, 0, func(c *charge) (store.Item, bool) {
		return c.as(store.Retake, c.item.Cost), c.holdsSlots()
	})
	r.moveSlotsToStore()
	r.scheduleRenewal()
}

// moveSlotsToStore has the fleet count the slots that were taken in an outage.
// The caller holds mu.
func (r *Reservation) moveSlotsToStore() {
	l := r.limiter
	for i, c := range r.charges {
		if l.shared == nil || l.shared.Degraded() || c.answeredBy != byLocalStore || c.def.perNode || !c.holdsSlots() {
			continue
		}
		g := newGroup()
		g.add(c.as(store.Retake, c.item.Cost), c.def)
		if l.applyAt(context.Background(), bySharedStore, g) == nil && g.Results[0].Changed {
			r.charges[i].answeredBy = bySharedStore
			l.refundAll(context.Background(), []charge{c})
		}
		g.free()
	}
}
