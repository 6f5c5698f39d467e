package headgate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// correctionAccess lets Headgate's own packages use store.ObserveCorrections.
// Embedded under this name, it adds nothing to the exported API.
type correctionAccess = store.CorrectionAccess[Limit]

// Settling a reservation that was handed off also writes a receipt to the store, in the
// same atomic call. If the reply is lost, the node looks for the receipt to learn whether
// its call took effect. Settling again would not show that: the token is gone whoever
// settled it.
const (
	settlementReceiptLife = 70 * time.Second
	// receiptLooks is how many answers without the receipt, a second apart, show that the call
	// was lost.
	receiptLooks = 10
)

// settlementReceipts is part of the stored format.
var settlementReceipts = func() Limit {
	limit := Concurrency("settlements", maxUnits)
	limit.def.whole = store.NewInternalLimit(store.InternalName("settlements"), limit.def.numbers())
	return limit
}()

// A settlement is what a group will correct, for the reservation's observer.
type settlement struct {
	corrections []store.Correction[Limit]
	items       []int // of each correction, in the group
	receipt     *store.Item
}

// planSettlement must come before the group is applied. It returns nil if nobody
// observes the reservation, or nothing is corrected.
func (r *Reservation) planSettlement(g *group, charges []charge, where answeredBy) (s *settlement) {
	if !g.settling || store.ObserverOf(&r.correctionAccess) == nil { // a renewal may run while the observer is being set
		return nil
	}
	for i, item := range g.Items {
		at := slices.IndexFunc(charges, func(c charge) bool { return c.item.ID == item.ID })
		if at < 0 || item.Limit.Kind == algorithm.Concurrency {
			continue
		}
		c, units := &charges[at], item.Cost
		if item.Op == store.Refund {
			units = -units
		}
		s = cmp.Or(s, new(settlement))
		s.items = append(s.items, i)
		s.corrections = append(s.corrections, store.Correction[Limit]{Limit: Limit{c.def}, Key: item.Key, Units: units, ChargedAt: c.at, Window: c.window})
	}
	if s != nil && g.Guarded && where == bySharedStore {
		check := settlementReceipts.For(g.Items[0].Key).WithMode(Force)
		s.receipt = new(check.item())
		s.receipt.Lease = algorithm.Lease{ID: newLeaseID(), Life: settlementReceiptLife.Microseconds()}
		g.add(*s.receipt, settlementReceipts.def)
	}
	return s
}

// reportSettlement tells the observer of the corrections, if they took effect. err is the store's.
func (r *Reservation) reportSettlement(s *settlement, g *group, err error) {
	if s == nil {
		return
	}
	for i := range s.corrections {
		r.limiter.complete(&s.corrections[i], &g.Results[s.items[i]])
	}
	report := func() {
		for _, c := range s.corrections {
			store.ObserverOf(&r.correctionAccess)(c)
		}
	}
	switch outcome := g.Outcome; {
	case !g.Guarded, err == nil && g.Results[0].Changed: // without a token, what the store missed is written back
		report()
	case err != nil && outcome != nil:
		go func() {
			if known := outcome(); known == store.Applied || (known == store.Unknown && r.limiter.findsReceipt(*s.receipt)) {
				report()
			}
		}()
	}
}

// findsReceipt looks for as long as the store fails, or until the limiter is closed.
func (l *Limiter) findsReceipt(receipt store.Item) (found bool) {
	receipt.Op = store.Renew
	for looks := 0; looks < receiptLooks && !found; {
		select {
		case <-time.After(time.Second):
		case <-l.closed.Done():
			return false
		}
		g := newGroup()
		g.add(receipt, settlementReceipts.def)
		if l.applyAt(context.Background(), bySharedStore, g) == nil {
			looks, found = looks+1, g.Results[0].Changed
		}
		g.free()
	}
	return found
}

// complete fills in a correction from the store's result, which is zero if no store
// answered. An extra charge belongs to the current window, and a refund to the window of
// the estimate.
func (l *Limiter) complete(c *store.Correction[Limit], result *store.Result) {
	switch c.Used = result.Used; {
	case c.Units < 0:
	case result.Window != store.Window{}:
		c.Window = result.Window
	default:
		if now := l.local.Now(); now >= c.Window.End {
			c.Window = c.Limit.def.windowAt(now)
		}
	}
}
