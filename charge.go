package headgate

import (
	"crypto/rand"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// charge records what one store was charged, so that it can be corrected in the same store.
type charge struct {
	item       store.Item
	def        *definition
	answeredBy answeredBy
	at         int64
	window     store.Window
	outcome    func() store.Outcome // as in itemMeta
}

func (g *group) charge(i int) charge {
	return charge{item: g.Items[i], def: g.meta[i].def, answeredBy: g.meta[i].answeredBy, at: g.Results[i].At, window: g.Results[i].Window, outcome: g.meta[i].outcome}
}

// addCorrection adds an item that corrects a charge.
func (g *group) addCorrection(item store.Item, of *charge) {
	g.add(item, of.def)
	g.meta[len(g.meta)-1].outcome = of.outcome
}

func newLeaseID() (id algorithm.LeaseID) {
	rand.Read(id[:])
	return id
}

func (c *charge) holdsSlots() bool { return c.def.kind == algorithm.Concurrency && c.item.Cost > 0 }

func (c *charge) as(op store.Op, cost int64) store.Item {
	item := c.item
	item.Op, item.Cost = op, cost
	return item
}

func (c *charge) refund(units int64) store.Item {
	item := c.as(store.Refund, units)
	item.Time = c.at
	return item
}

// settle returns the item that corrects the charge to its final cost, and whether one is needed.
func (c *charge) settle(final int64) (item store.Item, needed bool) {
	switch estimate := c.item.Cost; {
	case c.def.kind == algorithm.Concurrency:
		return c.refund(estimate), estimate > 0
	case final > estimate:
		return c.as(store.Force, final-estimate), true
	default:
		return c.refund(estimate - final), final < estimate
	}
}

// windowHasEnded reports whether a charge went to a calendar window that is over. It is false
// for a charge made in an outage, whose write-back and refund must go to the same window.
func (l *Limiter) windowHasEnded(c *charge) bool {
	return c.def.whole.Calendar != nil && (l.shared == nil || c.answeredBy == bySharedStore) && l.local.Now() >= c.window.End
}

// partitionsOf groups the charges that can be corrected in one atomic call.
func (l *Limiter) partitionsOf(charges []charge) [][]int {
	type partition struct {
		local bool
		key   string
	}
	spansKeys := l.shared == nil || l.shared.SpansKeys()
	return withinMaxItems(groupBy(len(charges), func(i int) partition {
		if local := charges[i].answeredBy == byLocalStore; local || spansKeys {
			return partition{local: local}
		}
		return partition{key: charges[i].item.Key}
	}))
}
