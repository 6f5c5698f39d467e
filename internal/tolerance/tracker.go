package tolerance

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/writeback"
)

const (
	shardCount = 64
	// counterBytes is what a counter counts towards the memory cap, with its place in a map and a queue.
	counterBytes = 320
	// maxFailed is how many counters may wait for a failing store before new keys ask first.
	maxFailed = 4096
)

// Config holds a Tracker's parts.
type Config struct {
	// Local gives the time, what was last seen of each counter, and the memory.
	Local *memory.Store
	// MaxBytes is the most of that memory that the Tracker may take. Past it, new keys ask first.
	MaxBytes int64
	Shared   store.Shared
	// Send must tell Local of the counters that it finds.
	Send writeback.Sender
	// LeaveOut counts a report whose outcome stayed unknown.
	LeaveOut func()
}

// A Tracker holds what a node has admitted and the store has not acknowledged.
// It runs a goroutine only while there is any.
type Tracker struct {
	config Config
	closed atomic.Bool
	shards [shardCount]shard

	counters, failed atomic.Int64
	reports          reportQueue
}

type shard struct {
	sync.Mutex
	counters map[store.CounterID]*counter
	admitted int64 // checks, since the start
	units    int64 // the sum of its counters'
	_        [32]byte
}

// New returns an empty Tracker.
func New(config Config) *Tracker {
	t := &Tracker{config: config}
	t.reports.wake = make(chan struct{}, 1)
	return t
}

func shardIndex(id store.CounterID) int { return int(id.Hi>>48) % shardCount }

// lock returns the counter's shard, locked.
func (t *Tracker) lock(id store.CounterID) *shard {
	s := &t.shards[shardIndex(id)]
	s.Lock()
	return s
}

// Stats returns the checks admitted so far, and their units that are not acknowledged yet.
func (t *Tracker) Stats() (admitted, units int64) {
	for i := range t.shards {
		s := &t.shards[i]
		s.Lock()
		admitted, units = admitted+s.admitted, units+s.units
		s.Unlock()
	}
	return admitted, units
}

// Admit charges every item of a group without the store, or else changes nothing
// and returns false. splits has the Split of each item.
func (t *Tracker) Admit(g *store.Group, splits []*Split) bool {
	now, locked := t.config.Local.Now(), make([]int, 0, 4)
	for i := range g.Items {
		locked = append(locked, shardIndex(g.Items[i].ID))
	}
	slices.Sort(locked) // one order for everybody, so nobody deadlocks
	locked = slices.Compact(locked)
	for _, index := range locked {
		t.shards[index].Lock()
	}
	admitted, views := true, make([]view, 0, 4)
	for i := 0; admitted && i < len(g.Items); i++ {
		views = append(views, view{})
		admitted = t.judge(&g.Items[i], splits[i], now, &views[i])
	}
	for i := 0; admitted && i < len(g.Items); i++ {
		t.record(&g.Items[i], splits[i], &views[i])
	}
	for _, index := range locked {
		t.shards[index].Unlock()
	}
	for i := 0; admitted && i < len(g.Items); i++ {
		views[i].answer(&g.Items[i], splits[i], &g.Results[i])
	}
	return admitted
}

// AdmitOne is Admit for one item.
func (t *Tracker) AdmitOne(item *store.Item, split *Split, result *store.Result) bool {
	var v view
	now := t.config.Local.Now()
	s := t.lock(item.ID)
	admitted := t.judge(item, split, now, &v)
	if admitted {
		t.record(item, split, &v)
	}
	s.Unlock()
	if admitted {
		v.answer(item, split, result)
	}
	return admitted
}

// A view is the fleet's counter as far as this node knows it.
type view struct {
	store.Counter
	own  *counter // nil if nothing is unacknowledged
	seen bool
}

// answer gives the figures of an admitted item. It changes only the view, so it needs no lock.
func (v *view) answer(item *store.Item, split *Split, result *store.Result) {
	alone := store.Item{Limit: &split.alone, Op: item.Op, Cost: item.Cost, Time: item.Time}
	alone.Decide(&v.Counter, result)
}

// look fills v with what was last seen, and what this node has admitted since.
// It needs the shard's lock.
func (t *Tracker) look(item *store.Item, split *Split, now int64, v *view) {
	v.own = t.shards[shardIndex(item.ID)].counters[item.ID]
	v.State, v.BlockedUntil, v.seen = t.config.Local.LastSeen(item.ID)
	if item.Limit.Kind == algorithm.SlidingLog {
		if v.Expires <= now {
			v.Units = 0
		}
		v.State = algorithm.State{At: now, Expires: now + item.Limit.Period, Units: v.Units}
	}
	split.alone.Advance(&v.Counter.Counter, now)
	for i := 0; v.own != nil && i < len(v.own.changes); i++ {
		if c := &v.own.changes[i]; c.op == store.ChargeLate {
			split.alone.ChargeAt(&v.Counter.Counter, c.units, c.at)
		}
	}
}

// judge reports whether the node may admit the item alone.
// An item that charges nothing always asks, as no report would renew the view.
func (t *Tracker) judge(item *store.Item, split *Split, now int64, v *view) bool {
	if !item.Op.Decides() || item.Op == store.DryRun || item.Cost == 0 || item.Cost > split.Allowance || t.closed.Load() {
		return false
	}
	t.look(item, split, now, v)
	switch {
	case v.Used+item.Cost > split.ceiling, v.BlockedUntil > v.At:
		return false
	case v.own == nil && (t.counters.Load()*counterBytes >= t.config.MaxBytes || t.failed.Load() >= maxFailed):
		return false
	case v.own != nil && (v.own.units+item.Cost > split.Allowance || len(v.own.changes) >= maxChanges):
		return false
	}
	return true
}

func (t *Tracker) record(item *store.Item, split *Split, v *view) {
	s, c := &t.shards[shardIndex(item.ID)], v.own
	if c == nil {
		if s.counters == nil {
			s.counters = map[store.CounterID]*counter{}
		}
		c = &counter{id: item.ID, digest: t.config.Shared.Digest(item.Key)}
		s.counters[item.ID] = c
		t.counters.Add(1)
		t.config.Local.Reserve(counterBytes)
	}
	c.add(item.Limit, store.ChargeLate, item.Cost, v.At)
	c.units += item.Cost
	s.units += item.Cost
	s.admitted++
	// Reporting early leaves most of the allowance for the round trip.
	if !v.seen || c.units*4 >= split.Allowance {
		t.schedule(c, atOnce)
	} else {
		t.schedule(c, atNextTick)
	}
}

// Refund takes over a refund whose charge may not have reached the store yet, and
// reports whether it did. A sliding log's is never taken over.
func (t *Tracker) Refund(item *store.Item) bool {
	s := t.lock(item.ID)
	defer s.Unlock()
	c := s.counters[item.ID]
	if c == nil || item.Limit.Kind == algorithm.SlidingLog || len(c.changes) >= maxChanges || t.closed.Load() {
		return false
	}
	rest := item.Cost
	if charge := c.unsent(store.ChargeLate, item.Time); charge != nil {
		rest -= s.cancel(c, charge, rest)
	}
	if rest > 0 {
		c.add(item.Limit, store.Refund, rest, item.Time)
		t.schedule(c, atOnce)
	}
	return true
}

// Forget cancels what has not been sent of a counter that is being reset.
func (t *Tracker) Forget(id store.CounterID) {
	s := t.lock(id)
	defer s.Unlock()
	if c := s.counters[id]; c != nil {
		for i := c.firstUnsent(); i < len(c.changes); i++ {
			s.cancel(c, &c.changes[i], c.changes[i].units)
		}
	}
}

// cancel takes up to units off a change, and returns how many.
func (s *shard) cancel(c *counter, from *change, units int64) int64 {
	units = min(units, from.units)
	if from.units -= units; from.op == store.ChargeLate {
		c.units, s.units = c.units-units, s.units-units
	}
	return units
}

// Hurry reports a counter at once.
func (t *Tracker) Hurry(id store.CounterID) {
	s := t.lock(id)
	defer s.Unlock()
	if c := s.counters[id]; c != nil {
		t.schedule(c, atOnce)
	}
}
