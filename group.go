package headgate

import (
	"slices"
	"sync"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// answeredBy is the store that answered for an item.
type answeredBy uint8

const (
	byFailureMode answeredBy = iota // the failure mode answered by itself
	bySharedStore
	byLocalStore
)

// itemMeta is what the limiter knows of an item, beside what a store does.
type itemMeta struct {
	def        *definition
	answeredBy answeredBy
	err        error
	unasked    bool // a PerNode limit refused the group first
	// sent marks an item that the shared store may have applied without answering.
	sent bool
	// outcome says whether the shared store has a charge that this node's share was
	// given too. It is nil if the store does not, and it may wait.
	outcome func() store.Outcome
}

// group is the working state of one call: an item for each distinct counter.
type group struct {
	store.Request
	meta     []itemMeta // one for each item
	itemOf   []int      // for each check
	settling bool       // its refunds free slots that this node held
	leased   bool       // slots may be taken
	tolerant bool       // some of its limits have a tolerance
}

var groups = sync.Pool{New: func() any { return new(group) }}

func newGroup() *group { return groups.Get().(*group) }

func (g *group) free() {
	clear(g.Items)
	clear(g.meta)
	items, results := g.Items[:0], g.Results[:0]
	*g = group{meta: g.meta[:0], itemOf: g.itemOf[:0]}
	g.Items, g.Results = items, results
	groups.Put(g)
}

func (g *group) add(item store.Item, def *definition) {
	g.Items = append(g.Items, item)
	g.Results = append(g.Results, store.Result{})
	g.meta = append(g.meta, itemMeta{def: def})
	g.tolerant = g.tolerant || def.isTolerant()
}

func (g *group) addChecks(checks []Check, options *store.Options) error {
	if len(checks) > maxChecks && !options.LargeGroups {
		return invalid("checks", "a group holds at most %d, not %d", maxChecks, len(checks))
	}
	for i := range checks {
		if err := g.addCheck(&checks[i]); err != nil {
			return err
		}
	}
	return nil
}

func (g *group) addCheck(check *Check) error {
	if err := check.validate(g.leased); err != nil {
		return err
	}
	item, def := check.item(), check.limit.def
	if g.leased && def.kind == algorithm.Concurrency {
		item.Lease = algorithm.Lease{ID: newLeaseID(), Life: def.whole.Period}
	}
	at := slices.IndexFunc(g.Items, func(other store.Item) bool { return other.ID == item.ID })
	if at < 0 {
		g.itemOf = append(g.itemOf, len(g.Items))
		g.add(item, def)
		return nil
	}
	twin := &g.Items[at]
	if twin.Op != item.Op {
		return invalid("mode", "two checks on one counter of %s must have the same mode", def.name)
	}
	g.itemOf = append(g.itemOf, at)
	twin.Cost, twin.Time = min(twin.Cost+item.Cost, algorithm.MaxUnits), min(twin.Time, item.Time)
	if item.Limit.TighterThan(&twin.Limit.Limit) {
		twin.Limit, g.meta[at].def = item.Limit, def
	}
	return nil
}

// subset returns a group of the items at indexes, with the same deadline and clock.
func (g *group) subset(indexes []int) *group {
	sub := newGroup()
	items, results := sub.Items, sub.Results
	sub.Request = g.Request
	sub.Items, sub.Results, sub.Outcome = items, results, nil
	for _, i := range indexes {
		sub.add(g.Items[i], g.meta[i].def)
		sub.meta[len(sub.meta)-1].sent = g.meta[i].sent
	}
	return sub
}

// absorb copies a subset's answers into the group, and frees the subset.
func (g *group) absorb(sub *group, indexes []int) {
	for at, i := range indexes {
		g.Results[i], g.meta[i] = sub.Results[at], sub.meta[at]
	}
	sub.free()
}
