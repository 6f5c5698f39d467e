package memory

import (
	"math"
	"sync"
	"unsafe"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// ledger is an [algorithm.Ledger] that knows its size.
type ledger interface {
	algorithm.Ledger
	Bytes() int64
}

type ledgerPage [pageSize]ledger

const (
	entryBytes      = int64(unsafe.Sizeof(entry{})) + chainsPerEntry*4 + 1 // the 1 pays for pointers to pages
	ledgerPageBytes = int64(unsafe.Sizeof(ledgerPage{})) + 128             // with the allocator's rounding
)

// shard is the counters under one lock.
type shard struct {
	sync.Mutex
	table
	blocks  int           // entries of blockKind
	grown   int64         // bytes not yet added to the store's total
	ledgers []*ledgerPage // beside the entries' pages; nil for pages with no ledger
	_       [16]byte      // keeps each shard on cache lines of its own
}

// place is where a loaded counter came from.
type place struct {
	entry       *entry // nil for a fresh counter
	ledgerBytes int64
}

func slotOf(item *store.Item, kind algorithm.Kind) slotID {
	return slotID{item.ID.Lo, uint16(item.ID.Hi), kind}
}

// load fills c with the item's counter as of now.
func (s *shard) load(item *store.Item, c *store.Counter, now int64) (from place) {
	kind := item.Limit.Kind
	e, index := s.find(slotOf(item, kind))
	if from.entry = e; e != nil {
		c.Set(&e.State)
	} else {
		c.At, c.Expires = now, now
	}
	if kind.HasLedger() {
		c.Ledger, from.ledgerBytes = s.loadLedger(e, index, kind)
	}
	c.BlockedUntil = math.MinInt64
	if s.blocks > 0 {
		if block, _ := s.find(slotOf(item, blockKind)); block != nil {
			c.BlockedUntil = block.Expires
		}
	}
	item.Limit.Advance(&c.Counter, now)
	return from
}

func (s *shard) loadLedger(e *entry, index uint32, kind algorithm.Kind) (held ledger, bytes int64) {
	switch {
	case e != nil:
		held = *s.ledgerAt(index)
		return held, held.Bytes()
	case kind == algorithm.SlidingLog:
		return new(algorithm.Log), 0
	default:
		return new(algorithm.Slots), 0
	}
}

// save writes back a changed counter. It moves no entry.
func (s *shard) save(item *store.Item, c *store.Counter, from place) {
	e := from.entry
	if e == nil {
		var index uint32
		e, index = s.add(slotOf(item, item.Limit.Kind))
		if c.Ledger != nil {
			*s.ledgerAt(index) = c.Ledger.(ledger)
		}
	}
	e.Set(&c.State)
	e.fullness = fullnessOf(c.Used, item.Limit.Capacity)
	if c.Ledger != nil {
		s.grown += c.Ledger.(ledger).Bytes() - from.ledgerBytes
	}
}

func (s *shard) saveBlock(item *store.Item, c *store.Counter) {
	id := slotOf(item, blockKind)
	block, _ := s.find(id)
	if block == nil {
		block, _ = s.add(id)
	}
	block.At, block.Expires = c.At, c.BlockedUntil
}

func (s *shard) add(id slotID) (added *entry, index uint32) {
	s.grown += entryBytes
	if id.kind == blockKind {
		s.blocks++
	}
	return s.insert(id)
}

// forget reports whether the entry was there.
func (s *shard) forget(id slotID) bool {
	e, index := s.find(id)
	if e != nil {
		s.drop(index)
	}
	return e != nil
}

// drop removes an entry, whose place the last one takes.
func (s *shard) drop(index uint32) {
	s.grown -= entryBytes
	if kind := s.entries.at(index).kind; kind == blockKind {
		s.blocks--
	} else if kind.HasLedger() {
		held := s.ledgerAt(index)
		s.grown -= (*held).Bytes()
		*held = nil
	}
	if last := s.entries.length - 1; last != index && s.entries.at(last).kind.HasLedger() {
		moved := s.ledgerAt(last)
		*s.ledgerAt(index), *moved = *moved, nil
	}
	s.remove(index)
	if pages := len(s.entries.pages); len(s.ledgers) > pages {
		for i, page := range s.ledgers[pages:] {
			if page != nil {
				s.ledgers[pages+i] = nil
				s.grown -= ledgerPageBytes
			}
		}
		s.ledgers = s.ledgers[:pages]
	}
}

func (s *shard) ledgerAt(index uint32) *ledger {
	page := int(index / pageSize)
	for len(s.ledgers) <= page {
		s.ledgers = append(s.ledgers, nil)
	}
	if s.ledgers[page] == nil {
		s.ledgers[page] = new(ledgerPage)
		s.grown += ledgerPageBytes
	}
	return &s.ledgers[page][index%pageSize]
}
