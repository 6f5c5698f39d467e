package writeback

import (
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// logSlices is how many debts a sliding log can have in one period. Each stands
// for the charges of its slice of time, and is dated by the last of them.
const logSlices = 64

// A debt is one correction that the store is owed: a ChargeLate, Refund or Block.
type debt struct {
	id    debtID
	limit *store.Limit
	units int64
	// at is when the units were charged, or when the block ends.
	at int64

	// A bucket's debt is gone at emptyAt, and drains until then as drain says.
	emptyAt int64
	drain   algorithm.Limit
}

// debtID is equal for corrections that can be merged.
type debtID struct {
	counter store.CounterID
	op      store.Op
	window  int64
	lease   algorithm.LeaseID
}

func idOf(item *store.Item, op store.Op, at int64) debtID {
	id := debtID{counter: item.ID, op: op}
	switch limit := item.Limit; {
	case op == store.Block, limit.Kind.IsBucket():
	case limit.Kind == algorithm.Concurrency:
		id.lease = item.Lease.ID
	case limit.Kind != algorithm.SlidingLog:
		id.window, _ = limit.Window(at)
	case op == store.Refund:
		id.window = at // a log finds a charge by its instant
	default:
		id.window = at / max(limit.Period/logSlices, 1)
	}
	return id
}

// absorb merges in a later debt of the same ID.
func (d *debt) absorb(later *debt) {
	if d.id.op == store.ChargeLate && d.limit.Kind.IsBucket() {
		d.units = d.undrained(later.at)
	}
	d.units, d.at = min(d.units+later.units, algorithm.MaxUnits), max(d.at, later.at)
	d.limit, d.emptyAt, d.drain = later.limit, later.emptyAt, later.drain
}

// undrained is what a bucket still holds of the units. The store's bucket has been
// draining too, so after a long outage, charging all of them would overcharge the key.
func (d *debt) undrained(now int64) int64 {
	if d.drain.Rate == 0 {
		return d.units
	}
	return min(d.units, d.drain.DrainedIn(max(d.emptyAt-now, 0)))
}

// item is the debt as it stands at now, unless nothing of it matters any more.
func (d *debt) item(key string, now int64) (item store.Item, owed bool) {
	item = store.Item{Limit: d.limit, Key: key, ID: d.id.counter, Op: d.id.op, Cost: d.units, Time: d.at}
	item.Lease.ID = d.id.lease
	switch limit := d.limit; {
	case item.Op == store.Block:
		item.Time -= now
		return item, item.Time > 0
	case limit.Kind.IsBucket() && item.Op == store.ChargeLate:
		item.Cost = d.undrained(now)
	case now >= d.expires():
		return item, false
	}
	return item, item.Cost > 0
}

// expires is when the counter no longer holds what was charged at d.at.
func (d *debt) expires() int64 {
	switch limit := d.limit; limit.Kind {
	case algorithm.FixedWindow:
		_, end := limit.Window(d.at)
		return end
	case algorithm.SlidingCounter:
		_, end := limit.Window(d.at)
		return end + limit.Period
	case algorithm.TokenBucket, algorithm.LeakyBucket:
		return d.at + limit.DrainTime(limit.Capacity)
	case algorithm.Concurrency:
		return d.at + max(limit.Period, time.Minute.Microseconds())
	default:
		return d.at + limit.Period
	}
}
