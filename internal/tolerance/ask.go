package tolerance

import "github.com/headgate/headgate/internal/store"

// An Ask is an item with a tolerance that the store is deciding.
type Ask struct {
	item   *store.Item
	result *store.Result
	limit  *store.Limit
	// used is the least that is in use before the charge, as the store's answer may
	// not count this node's unacknowledged units.
	used int64
}

// Ask prepares an item for the store to decide, and has its counter's unsent units
// reported at once. Call [Ask.Finish] when the store has answered or failed.
func (t *Tracker) Ask(item *store.Item, result *store.Result, split *Split) Ask {
	ask := Ask{item: item, result: result, limit: item.Limit}
	s := t.lock(item.ID)
	if c := s.counters[item.ID]; c != nil {
		var v view
		t.look(item, split, t.config.Local.Now(), &v)
		ask.used = v.Used
		t.schedule(c, atOnce)
	}
	s.Unlock()
	if item.Cost <= item.Limit.Capacity {
		item.Limit = &split.asked
	}
	return ask
}

// Finish restores the item's original limit, and restates the result in terms of that
// limit.
func (a *Ask) Finish() {
	a.item.Limit = a.limit
	if a.result.Changed {
		a.used += a.item.Cost
	}
	a.result.Used = max(a.result.Used, a.used)
	a.result.Remaining = max(a.limit.Capacity-a.result.Used, 0)
}
