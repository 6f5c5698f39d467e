package memory

import (
	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// Beside the counter of its own share, a node keeps the fleet's counter as it
// last saw it. That is an ordinary entry, so it expires and is evicted as others are.

// seenID is in the same shard as id, so one lock covers both.
func seenID(id store.CounterID) store.CounterID {
	return store.CounterID{Lo: id.Lo ^ 0x9e3779b97f4a7c14, Hi: id.Hi}
}

// Remember implements [store.Memory].
func (s *Store) Remember(items []store.Item, counters []store.Counter) {
	for i := range items {
		if item := &items[i]; !item.Limit.Internal {
			index := s.shardIndex(item.ID)
			s.shards[index].Lock()
			s.shards[index].remember(item, &counters[i])
			if s.unlock(index) {
				s.afterGrowth(index, counters[i].At)
			}
		}
	}
}

func (s *shard) remember(item *store.Item, c *store.Counter) {
	id := seenID(item.ID)
	if e, _ := s.find(counterEntry(id)); e != nil && overtaken(item, c, e.state()) {
		return
	}
	if c.Used == 0 {
		s.forget(counterEntry(id))
	} else {
		// A fixed window's entry holds units until a time, and has no list.
		numbers := item.Limit.Limit
		if numbers.Kind.ListsCharges() {
			numbers.Kind = algorithm.FixedWindow
		}
		e, _ := s.obtain(counterEntry(id))
		e.set(&numbers, c.State)
	}
	if c.BlockedUntil > c.At && item.Op != store.Reset {
		s.block(id, c.BlockedUntil)
	} else if s.blocks > 0 {
		s.forget(blockEntry(id))
	}
}

// overtaken reports a reply that is older than the one held. Of two at one instant,
// a charge is the older if it left less used.
func overtaken(item *store.Item, c *store.Counter, held algorithm.State) bool {
	if held.At == c.At {
		return c.Units < held.Units && (item.Op == store.ChargeLate || (item.Op.Decides() && item.Limit.Kind != algorithm.Concurrency))
	}
	return held.At > c.At && item.Op != store.Reset
}

// LastSeen returns the fleet's counter as [Store.Remember] last heard of it, if it
// is still held. Of a list of charges it has the total and the last expiry. The
// block is the fleet's, or one that this node made in an outage if that ends later.
func (s *Store) LastSeen(id store.CounterID) (state algorithm.State, blockedUntil int64, held bool) {
	shard := &s.shards[s.shardIndex(id)]
	shard.Lock()
	if e, _ := shard.find(counterEntry(seenID(id))); e != nil {
		state, held = e.state(), true
	}
	if shard.blocks > 0 {
		for _, id := range [...]store.CounterID{seenID(id), id} {
			if block, _ := shard.find(blockEntry(id)); block != nil {
				blockedUntil = max(blockedUntil, block.expires())
			}
		}
	}
	shard.Unlock()
	return state, blockedUntil, held
}

// applyWithSeen applies a group to its loaded counters, whose shards are locked.
func (s *Store) applyWithSeen(group *store.Group, counters []store.Counter, nodes int64) {
	own := make([]algorithm.Charges, len(counters))
	for i := range counters {
		own[i] = counters[i].Charges
		s.shards[s.shardIndex(group.Items[i].ID)].includeSeen(&group.Items[i], &counters[i], nodes)
	}
	group.Apply(counters)
	for i := range counters {
		counters[i].Charges = own[i]
	}
}

// includeSeen makes a loaded share start from what was last seen of the fleet's counter.
func (s *shard) includeSeen(item *store.Item, c *store.Counter, nodes int64) {
	id := seenID(item.ID)
	if e, _ := s.find(counterEntry(id)); e != nil {
		item.Limit.Whole().IncludeSeen(&c.Counter, e.state(), nodes)
	}
	if block, _ := s.find(blockEntry(id)); block != nil {
		c.BlockedUntil = max(c.BlockedUntil, block.expires())
	}
}

// FreeSeen takes units off the concurrency counter that was last seen.
func (s *Store) FreeSeen(item *store.Item, units int64) {
	s.update(item.ID, func(shard *shard) {
		if e, _ := shard.find(counterEntry(seenID(item.ID))); e != nil {
			state := e.state()
			state.Units = max(state.Units-units, 0)
			e.set(&algorithm.Limit{Kind: e.kind(), Capacity: item.Limit.Capacity}, state)
		}
	})
}

// ForgetShare drops the node's own counter, once the fleet's holds all that it did.
func (s *Store) ForgetShare(id store.CounterID) {
	s.update(id, func(shard *shard) { shard.forget(counterEntry(id)) })
}

// ForgetBlock drops the node's own block, once the fleet has it.
func (s *Store) ForgetBlock(id store.CounterID) {
	s.update(id, func(shard *shard) { shard.forget(blockEntry(id)) })
}

// update runs a change that adds no entry.
func (s *Store) update(id store.CounterID, change func(*shard)) {
	index := s.shardIndex(id)
	s.shards[index].Lock()
	change(&s.shards[index])
	s.unlock(index)
}
