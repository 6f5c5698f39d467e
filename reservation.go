package headgate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// Reservation is an admitted group whose work is not finished: its costs are
// estimates, and it may hold the slots of [Concurrency] limits. End it with
// [Reservation.Settle]. One that is never settled stays charged, and holds its
// slots until the Limiter closes or the process ends.
//
// A nil Reservation, which a refusal gives, holds nothing.
type Reservation struct {
	slotAccess
	correctionAccess
	limiter *Limiter
	// charges has every check of the group, marked byFailureMode if it was not charged.
	charges []charge

	mu      callLock
	renewal *time.Timer
	// tokenLease is set once the store, not this value, knows whether it is settled.
	tokenLease   *algorithm.LeaseID
	tokenIsLocal bool
	settled      bool
}

// Reserve is [Limiter.AllowAll] for costs that are estimates, and for
// [Concurrency] limits. The Reservation is nil if the group is refused.
func (l *Limiter) Reserve(ctx context.Context, checks ...Check) (r *Reservation, overall Decision, each []Decision) {
	g := newGroup()
	defer g.free()
	g.leased = true
	each = make([]Decision, len(checks))
	overall = l.decide(ctx, g, checks, each)
	if overall.Reason != Invalid {
		l.freeStraySlots(ctx, g, overall.Allowed)
	}
	if !overall.Allowed {
		return nil, overall, each
	}
	r = &Reservation{limiter: l.base, charges: make([]charge, len(g.Items))}
	r.slotAccess = store.NewSlotAccess((*reservedSlots)(r))
	for i, item := range g.Items {
		r.charges[i] = g.charge(i)
		if item.Op == store.DryRun || (item.Op == store.Shadow && g.Results[i].Verdict != store.Fits) {
			r.charges[i].answeredBy = byFailureMode
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.scheduleRenewal()
	return r, overall, each
}

// freeStraySlots frees slots that nobody will hold: those of a Force check in a
// refused group, and those that the shared store may have granted too late.
func (l *Limiter) freeStraySlots(ctx context.Context, g *group, admitted bool) {
	var held, doubtful []charge
	for i := range g.Items {
		c := g.charge(i)
		if !c.holdsSlots() || c.item.Op == store.DryRun {
			continue
		}
		if !admitted && g.Results[i].Changed {
			held = append(held, c)
		}
		if g.meta[i].sent {
			c.answeredBy = bySharedStore
			doubtful = append(doubtful, c)
		}
	}
	if l.shared == nil {
		l.refundAll(ctx, held)
	} else if stray := slices.Concat(held, doubtful); len(stray) > 0 {
		go l.base.freeUntil(ctx, stray, g.Deadline)
	}
}

// freeUntil frees slots now. The refund may reach the store before the call that asked for them,
// so if any were missing it frees them again at that call's deadline.
func (l *Limiter) freeUntil(ctx context.Context, slots []charge, deadline time.Time) {
	wait := time.Until(deadline)
	missed := slices.ContainsFunc(l.refundAll(ctx, slots), func(r store.Result) bool { return !r.Changed })
	if missed && wait > 0 {
		time.AfterFunc(wait, func() { l.refundAll(ctx, slots) })
	}
}

// Checks lists what was charged, with the checks on one counter merged.
func (r *Reservation) Checks() []Check {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var checks []Check
	for _, c := range r.charged() {
		checks = append(checks, Limit{c.def}.For(c.item.Key).WithCost(c.item.Cost).WithMode(modeOf(c.item.Op)))
	}
	return checks
}

// charged needs mu.
func (r *Reservation) charged() []charge {
	return slices.DeleteFunc(slices.Clone(r.charges), func(c charge) bool { return c.answeredBy == byFailureMode })
}

// Settle ends the reservation: it frees its slots, and replaces the estimate of
// each check in actual by that check's cost. Other checks keep their estimates.
// More than the estimate is charged now, as debt if need be; less is refunded
// to the window that was charged.
//
// Settle acts once, and afterwards returns [ErrSettled]. It works even if ctx
// has ended, so it can be deferred. If the store fails, the error says so and the
// corrections are sent when it is back. Only a reservation that was handed off is
// left open instead, to be tried again.
func (r *Reservation) Settle(ctx context.Context, actual ...Check) error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	finals, err := r.finalCosts(actual)
	if err != nil {
		return err
	}
	if r.settled {
		return ErrSettled
	}
	r.settled = r.tokenLease == nil
	r.stopRenewal()
	return r.update(ctx, store.Refund, 0, func(c *charge) (store.Item, bool) {
		final, given := finals[c.item.ID]
		if !given {
			final = c.item.Cost
		}
		return c.settle(final)
	})
}

func (r *Reservation) finalCosts(actual []Check) (map[store.CounterID]int64, error) {
	if len(actual) == 0 {
		return nil, nil
	}
	finals := make(map[store.CounterID]int64, len(actual))
	for _, check := range actual {
		if err := check.validate(true); err != nil {
			return nil, err
		}
		id := check.item().ID
		if !slices.ContainsFunc(r.charges, func(c charge) bool { return c.item.ID == id }) {
			return nil, invalid("checks", "the reservation has no check of %s for that key", check.limit.Name())
		}
		finals[id] = min(finals[id]+check.cost, algorithm.MaxUnits)
	}
	return finals, nil
}

// update sends the item that change makes of each charge to the store that
// holds it. With a token lease, each partition first applies tokenOp to its own copy of
// the token lease, and does nothing if that copy is gone. A local token lease guards them all.
func (r *Reservation) update(ctx context.Context, tokenOp store.Op, life int64, change func(*charge) (store.Item, bool)) error {
	if r.tokenIsLocal && !r.updateLocalToken(tokenOp, life) {
		return ErrSettled
	}
	charges := r.charged()
	partitions := r.limiter.partitionsOf(charges)
	errs := make([]error, len(partitions))
	inParallel(len(partitions), func(p int) {
		first := &charges[partitions[p][0]]
		g := newGroup()
		defer g.free()
		g.settling = tokenOp == store.Refund
		if r.tokenLease != nil && !r.tokenIsLocal {
			g.add(tokenLeaseItem(first.item.Key, tokenOp, algorithm.Lease{ID: *r.tokenLease, Life: life}), tokenLeases.def)
			g.Guarded = tokenOp != store.Force
		}
		for _, i := range partitions[p] {
			if item, needed := change(&charges[i]); needed {
				if item.Op == store.Refund && r.limiter.windowHasEnded(&charges[i]) {
					// After a change of anchor the next window overlaps the one that was
					// charged, so the time of the charge would credit it.
					item.Time = 0
				}
				g.addCorrection(item, &charges[i])
			}
		}
		if len(g.Items) > 0 {
			settlement := r.planSettlement(g, charges, first.answeredBy)
			errs[p] = r.limiter.applyAt(ctx, first.answeredBy, g)
			r.limiter.waitQueues.wakeForFreed(&g.Group)
			r.reportSettlement(settlement, g, errs[p])
		}
		if errs[p] == nil && g.Guarded && !g.Results[0].Changed {
			errs[p] = ErrSettled
		}
	})
	// A retry finds some partitions settled by the attempt before it.
	failures := slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return errors.Is(err, ErrSettled) })
	if len(failures) == 0 && len(errs) > 0 {
		return ErrSettled
	}
	return cmp.Or(failures...)
}
