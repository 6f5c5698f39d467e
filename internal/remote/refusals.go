package remote

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

const (
	// refusalLife is how long another node's refund or reset can go unseen.
	refusalLife = 250 * time.Millisecond
	// lastResortLife is how long an overloaded node, which cannot ask the store, may reuse
	// a refusal. Its own share would otherwise admit the request.
	lastResortLife = 5 * time.Second
	refusalSlots   = 4096
	versionStripes = 16384
)

// refusals answers repeats of a refused request without the store. It keeps the
// counters that the request found and judges them again at the present time, so
// its answers are those that the store would give if nobody had written since.
type refusals struct {
	slots [refusalSlots]atomic.Pointer[refusal]
	// versions rise with this node's writes, and invalidate cached refusals. Several
	// counters share each version, which at worst costs an extra call to the store.
	versions [versionStripes]atomic.Uint32
}

type refusal struct {
	items    []Item
	counters []store.Counter
	moment
	until int64 // by the store's clock: when a log's summary stops holding
}

// moment is when a reply was made, by the store's clock and by this node's.
type moment struct {
	clock          store.ClockID
	now            int64
	sent, received time.Time
}

func (r *refusals) version(id store.CounterID) *atomic.Uint32 {
	return &r.versions[id.Lo%versionStripes]
}

func (r *refusals) slot(items []store.Item) *atomic.Pointer[refusal] {
	var hash uint64
	for i := range items {
		hash = hash*31 + items[i].ID.Hi + uint64(items[i].Cost)
	}
	return &r.slots[hash%refusalSlots]
}

// stamp records each counter's version before it is sent. A cached refusal is valid only while
// that version is current.
func (r *refusals) stamp(items []Item) {
	for i := range items {
		items[i].version = r.version(items[i].ID).Load()
	}
}

func (r *refusals) forget(id store.CounterID) { r.version(id).Add(1) }

// doubt drops cached refusals after a call whose outcome is unknown. Only corrections matter,
// since a charge cannot make a refused call fit.
func (r *refusals) doubt(items []Item) {
	for i := range items {
		if !items[i].Op.Decides() {
			r.forget(items[i].ID)
		}
	}
}

// remember caches the answer to a group that was refused and changed nothing.
func (r *refusals) remember(items []Item, group *store.Group, counters []store.Counter, when moment) {
	unfit := func(one store.Item) bool { return one.Op >= store.Force || one.Limit.Kind == algorithm.Concurrency }
	if !group.Refuses() || slices.ContainsFunc(group.Items, unfit) {
		return
	}
	kept := &refusal{slices.Clone(items), slices.Clone(counters), when, math.MaxInt64}
	for i := range counters {
		if log, ok := counters[i].Charges.(*Summary); ok && log.Units > 0 {
			kept.until = min(kept.until, log.OldestExpires)
		}
	}
	r.slot(group.Items).Store(kept)
}

// answer fills the request's results from a cached refusal younger than life, and reports whether
// there was one.
func (r *refusals) answer(request *store.Request, life time.Duration) bool {
	kept := r.slot(request.Items).Load()
	if kept == nil || len(kept.items) != len(request.Items) || kept.clock != request.Clock || request.Partial {
		return false
	}
	for i := range kept.items {
		if one := &kept.items[i]; !sameItem(&one.Item, &request.Items[i]) || r.version(one.ID).Load() != one.version {
			return false
		}
	}
	elapsed, now := time.Since(kept.received), request.Now
	if kept.clock == 0 {
		now = kept.now + elapsed.Microseconds()
	}
	age := max(elapsed+kept.received.Sub(kept.sent), time.Duration(now-kept.now)*time.Microsecond)
	if now < kept.now || now >= kept.until || age >= life {
		return false
	}
	counters := append(make([]store.Counter, 0, 4), kept.counters...)
	for i := range counters {
		request.Items[i].Limit.Advance(&counters[i].Counter, now)
	}
	if request.Apply(counters); request.Refuses() {
		return true
	}
	clear(request.Results) // they show a charge that was not made, which a caller that leaves would refund
	return false
}
