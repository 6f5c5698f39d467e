// Package memory is the in-process store: a sharded table under a byte cap,
// which holds a hash in place of each key.
package memory

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

const (
	// bytesPerShard bounds the work under a lock: a shard is resized and swept whole.
	bytesPerShard = 256 << 10
	maxShards     = 1 << 14
	shardSlack    = 512 // a shard's own bytes, and its spare slots
	usualGroup    = 8   // larger groups allocate
)

// MinBytes is the least cap that is of use: room for about a thousand counters.
const MinBytes = 64 << 10

// Store holds counters in memory. It runs no goroutine while it is empty.
type Store struct {
	shards    []shard
	tables    []prefetchHint // apart from the shards, whose cache lines pass between cores
	budget    int64
	clock     clock
	sweeper   sweeper
	evicting  func(*entry) // unless nil, is called under the entry's lock
	_         [64]byte     // keeps what every call reads apart from what new keys write
	bytes     atomic.Int64
	evictions atomic.Int64
}

// New makes a store that holds at most maxBytes. A nil now means the system's clock.
func New(maxBytes int64, now func() time.Time) *Store {
	wanted := min(max(maxBytes/bytesPerShard, 1), maxShards)
	shards := int64(1) << (bits.Len64(uint64(wanted)) - 1)
	s := &Store{shards: make([]shard, shards), tables: make([]prefetchHint, shards), budget: max(maxBytes-shards*shardSlack, maxBytes/2)}
	s.clock.start(now)
	return s
}

// NewFollowing is New on a shared store's clock, which any goroutine may read.
func NewFollowing(maxBytes int64, now func() int64) *Store {
	s := New(maxBytes, func() time.Time { return time.UnixMicro(now()) })
	s.clock.concurrent = true
	return s
}

// Now reads the store's clock, in microseconds.
func (s *Store) Now() int64 { return s.clock.now() }

func (s *Store) shardIndex(id store.CounterID) int { return int(id.Hi>>32) & (len(s.shards) - 1) }

// Admit is the common case of [Store.Decide], at half its cost: a cost above 0
// that fits a known counter with no charge list, under Enforce and any delay. If used
// is 0 it did nothing, and at is the time.
func (s *Store) Admit(limit *store.Limit, id store.CounterID, cost int64) (used, at, expires, delay int64) {
	index := s.shardIndex(id)
	shard := &s.shards[index]
	prefetch(shard, s.tables[index].of(id.Lo)) // the cache fills while the clock is read
	at = s.clock.now()
	shard.Lock()
	if e, _ := shard.find(counterEntry(id)); e != nil && shard.blocks == 0 {
		var state algorithm.State
		if state, used, delay = limit.Admit(e.state(), at, cost); used > 0 {
			e.set(&limit.Limit, state)
			at, expires = state.At, state.Expires
		}
	}
	shard.Unlock()
	return used, at, expires, delay
}

// Decide is [Store.Apply] for one item that decides. It allocates nothing for a known key.
func (s *Store) Decide(item *store.Item, now int64, result *store.Result) {
	index := s.shardIndex(item.ID)
	shard := &s.shards[index]
	var counter store.Counter
	shard.Lock()
	shard.load(item, &counter, now)
	item.Decide(&counter, result)
	if counter.Changed {
		shard.save(item, &counter)
	}
	if s.unlock(index) {
		s.afterGrowth(index, now)
	}
}

// Apply runs a group atomically.
func (s *Store) Apply(group *store.Group) { s.ApplyToShare(group, 0) }

// ApplyToShare is Apply for one of several nodes that share a store, where each
// item's limit is the node's share. Its counters start from what [Store.Remember]
// last heard. With no nodes, they do not.
func (s *Store) ApplyToShare(group *store.Group, nodes int64) {
	locked := make([]int, 0, usualGroup)
	for i := range group.Items {
		id := group.Items[i].ID
		index := s.shardIndex(id)
		prefetch(&s.shards[index], s.tables[index].of(id.Lo))
		locked = append(locked, index)
	}
	now := s.clock.now()
	locked = s.lockAll(locked)

	counters := make([]store.Counter, 0, usualGroup)
	for i := range group.Items {
		item := &group.Items[i]
		counters = append(counters, store.Counter{})
		s.shards[s.shardIndex(item.ID)].load(item, &counters[i], now)
	}
	if nodes > 0 {
		s.applyWithSeen(group, counters, nodes)
	} else {
		group.Apply(counters)
	}
	for i := range group.Items {
		if item := &group.Items[i]; counters[i].Changed {
			s.shards[s.shardIndex(item.ID)].save(item, &counters[i])
		}
	}
	s.unlockAll(locked, now)
}

// lockAll locks each of the shards once, and returns them without repeats.
func (s *Store) lockAll(indexes []int) (locked []int) {
	slices.Sort(indexes) // one order for everybody, so nobody deadlocks
	locked = slices.Compact(indexes)
	for _, index := range locked {
		s.shards[index].Lock()
	}
	return locked
}

func (s *Store) unlockAll(locked []int, now int64) {
	for _, index := range slices.DeleteFunc(locked, func(index int) bool { return !s.unlock(index) }) {
		s.afterGrowth(index, now)
	}
}

// unlock releases a shard, and reports whether it grew.
func (s *Store) unlock(index int) bool {
	shard := &s.shards[index]
	grown := shard.grown
	if grown != 0 {
		s.bytes.Add(grown)
		shard.grown = 0
		s.tables[index].update(&shard.table)
	}
	shard.Unlock()
	return grown > 0
}

// afterGrowth evicts first from the shard that grew, so that shards keep their sizes.
func (s *Store) afterGrowth(index int, now int64) {
	for s.bytes.Load() > s.budget && s.evictOne(index, now) {
		index++
	}
	s.armSweeper()
}

// Reserve counts bytes that are held elsewhere towards the cap, or gives them back.
func (s *Store) Reserve(bytes int64) {
	if s.bytes.Add(bytes); bytes > 0 {
		s.afterGrowth(rand.IntN(len(s.shards)), s.clock.background())
	}
}

// Stats counts the entries held, their bytes, and the entries evicted so far.
func (s *Store) Stats() (entries, bytes, evictions int64) {
	for i := range s.shards {
		shard := &s.shards[i]
		shard.Lock()
		entries += int64(shard.count)
		shard.Unlock()
	}
	return entries, s.bytes.Load(), s.evictions.Load()
}
