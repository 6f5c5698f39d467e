package memory

import (
	"math"
	"sync"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// entryBytes is what an entry counts towards the cap: its share of a table at its emptiest.
const entryBytes = int64(entrySize) * loadScale / minLoad

// shard is the counters under one lock. It fills one cache line.
type shard struct {
	sync.Mutex
	table
	chargeLists *chargeLists // nil while there are none
	blocks      int          // entries of blockKind
	grown       int64        // bytes not yet added to the store's total
}

// load fills c with the item's counter as of now.
func (s *shard) load(item *store.Item, c *store.Counter, now int64) {
	e, _ := s.find(counterEntry(item.ID))
	if e != nil {
		c.State = e.state()
	} else {
		c.State = algorithm.Fresh(now)
	}
	if kind := item.Limit.Kind; kind.ListsCharges() {
		c.Charges = s.loadCharges(e, kind)
	}
	c.BlockedUntil = math.MinInt64
	if s.blocks > 0 {
		if block, _ := s.find(blockEntry(item.ID)); block != nil {
			c.BlockedUntil = block.expires()
		}
	}
	item.Limit.Advance(&c.Counter, now)
}

// save writes back a changed counter.
func (s *shard) save(item *store.Item, c *store.Counter) {
	if item.Op == store.Reset {
		s.forget(counterEntry(item.ID))
		s.forget(blockEntry(item.ID))
		s.forget(counterEntry(seenID(item.ID)))
		s.forget(blockEntry(seenID(item.ID)))
		return
	}
	e, added := s.obtain(counterEntry(item.ID))
	state := c.State
	if c.Charges != nil {
		state.Rest = s.saveCharges(e, added, c.Charges.(chargeList))
	}
	e.set(&item.Limit.Limit, state)
	if item.Op == store.Block {
		s.block(item.ID, c.BlockedUntil)
	}
}

func (s *shard) block(id store.CounterID, until int64) {
	block, added := s.obtain(blockEntry(id))
	if block.at = until; added {
		s.blocks++
	}
}

func (s *shard) obtain(id entryID) (e *entry, added bool) {
	if e, _ := s.find(id); e != nil {
		return e, false
	}
	s.grown += entryBytes
	return s.insert(id), true
}

// forget reports whether the entry was there.
func (s *shard) forget(id entryID) bool {
	e, index := s.find(id)
	if e != nil {
		s.drop(index)
		s.shrink()
	}
	return e != nil
}

// drop removes an entry, whose slot a later one may take.
func (s *shard) drop(index int) {
	s.grown -= entryBytes
	if e := &s.slots[index]; e.kind() == blockKind {
		s.blocks--
	} else if e.kind().ListsCharges() {
		s.dropCharges(e.rest)
	}
	s.remove(index)
}
