// Package memory is the in-process store: a sharded table under a byte cap,
// which holds a hash in place of each key.
package memory

import (
	"math/bits"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/store"
)

const (
	minShards, maxShards = 32, 1024
	shardsPerCPU         = 8         // more would contend less, and stay less in cache
	bytesPerShard        = 256 << 10 // a smaller cap gets fewer shards
	shardSlack           = 6 << 10   // a shard's pages that are allocated but not full
)

// Store holds counters in memory. It runs no goroutine while it is empty.
type Store struct {
	shards    []shard
	budget    int64
	clock     clock
	sweeper   sweeper
	bytes     atomic.Int64
	evictions atomic.Int64
}

// New makes a store that holds at most maxBytes. A nil now means the system's clock.
func New(maxBytes int64, now func() time.Time) *Store {
	wanted := min(max(int64(runtime.GOMAXPROCS(0))*shardsPerCPU, minShards), maxShards, max(maxBytes/bytesPerShard, 1))
	shards := int64(1) << (bits.Len64(uint64(wanted)) - 1)
	s := &Store{shards: make([]shard, shards), budget: max(maxBytes-shards*shardSlack, maxBytes/2)}
	s.clock.start(now)
	return s
}

// Now reads the store's clock, in microseconds.
func (s *Store) Now() int64 { return s.clock.now() }

func (s *Store) shardIndex(id store.CounterID) int { return int(id.Hi>>32) & (len(s.shards) - 1) }

func (s *Store) shardOf(item *store.Item) *shard { return &s.shards[s.shardIndex(item.ID)] }

// Admit is the common case of [Store.Decide], at half its cost: a cost above 0
// that fits a known counter with no ledger, under Enforce and any delay. If used
// is 0 it did nothing.
func (s *Store) Admit(limit *store.Limit, id store.CounterID, cost, now int64) (used, at, expires, delay int64) {
	shard := &s.shards[s.shardIndex(id)]
	shard.Lock()
	if e, _ := shard.find(slotID{id.Lo, uint16(id.Hi), limit.Kind}); e != nil && shard.blocks == 0 {
		if used, delay = limit.Admit(&e.State, now, cost); used > 0 {
			at, expires, e.fullness = e.At, e.Expires, fullnessOf(used, limit.Capacity)
		}
	}
	shard.Unlock()
	return used, at, expires, delay
}

// Decide is [Store.Apply] for one item that decides. It allocates nothing for a known key.
func (s *Store) Decide(item *store.Item, now int64, result *store.Result) {
	shard := s.shardOf(item)
	var counter store.Counter
	shard.Lock()
	from := shard.load(item, &counter, now)
	item.Decide(&counter, result)
	if counter.Changed {
		shard.save(item, &counter, from)
	}
	if shard.grown == 0 {
		shard.Unlock()
	} else if s.unlock(shard) {
		s.afterGrowth(now)
	}
}

// Apply runs a group atomically.
func (s *Store) Apply(group *store.Group) {
	const usual = 8 // larger groups allocate
	now := s.clock.now()
	locked := make([]int, 0, usual)
	for i := range group.Items {
		locked = append(locked, s.shardIndex(group.Items[i].ID))
	}
	slices.Sort(locked) // one order for everybody, so nobody deadlocks
	locked = slices.Compact(locked)
	for _, index := range locked {
		s.shards[index].Lock()
	}

	counters, places := make([]store.Counter, 0, usual), make([]place, 0, usual)
	for i := range group.Items {
		item := &group.Items[i]
		counters = append(counters, store.Counter{})
		places = append(places, s.shardOf(item).load(item, &counters[i], now))
	}
	group.Apply(counters)
	s.saveGroup(group.Items, counters, places)

	grew := false
	for _, index := range locked {
		grew = s.unlock(&s.shards[index]) || grew
	}
	if grew {
		s.afterGrowth(now)
	}
}

func (s *Store) saveGroup(items []store.Item, counters []store.Counter, places []place) {
	for i := range items {
		if item := &items[i]; counters[i].Changed && item.Op != store.Reset {
			shard := s.shardOf(item)
			shard.save(item, &counters[i], places[i])
			if item.Op == store.Block {
				shard.saveBlock(item, &counters[i])
			}
		}
	}
	// Forgetting moves entries, so it comes after every use of a place.
	for i := range items {
		if item := &items[i]; counters[i].Changed && item.Op == store.Reset {
			s.shardOf(item).forget(slotOf(item, item.Limit.Kind))
			s.shardOf(item).forget(slotOf(item, blockKind))
		}
	}
}

// unlock releases a shard, and reports whether it grew.
func (s *Store) unlock(shard *shard) bool {
	grown := shard.grown
	if grown != 0 {
		s.bytes.Add(grown)
		shard.grown = 0
	}
	shard.Unlock()
	return grown > 0
}

func (s *Store) afterGrowth(now int64) {
	for evicted := true; evicted && s.bytes.Load() > s.budget; {
		evicted = s.evictOne(now)
	}
	s.armSweeper()
}

// Stats counts the entries held, their bytes, and the entries evicted so far.
func (s *Store) Stats() (entries, bytes, evictions int64) {
	for i := range s.shards {
		shard := &s.shards[i]
		shard.Lock()
		entries += int64(shard.entries.length)
		shard.Unlock()
	}
	return entries, s.bytes.Load(), s.evictions.Load()
}
