package memory

import (
	"slices"
	"unsafe"

	"github.com/headgate/headgate/internal/algorithm"
)

// ledger is an [algorithm.Ledger] that knows its size.
type ledger interface {
	algorithm.Ledger
	Bytes() int64
}

// ledgers holds a shard's ledgers apart from its table, which so needs no pointers.
type ledgers []heldLedger

type heldLedger struct {
	ledger
	owner   entryID
	counted int64 // bytes
}

// heldBytes counts a place in ledgers, of which up to half are spare.
const heldBytes = 2 * int64(unsafe.Sizeof(heldLedger{}))

// loadLedger makes an empty ledger for a nil entry.
func (s *shard) loadLedger(e *entry, kind algorithm.Kind) ledger {
	switch {
	case e != nil:
		return (*s.ledgers)[e.rest].ledger
	case kind == algorithm.SlidingLog:
		return new(algorithm.Log)
	default:
		return new(algorithm.Slots)
	}
}

// saveLedger counts the present size of an entry's ledger, and gives its index.
func (s *shard) saveLedger(e *entry, added bool, changed ledger) (index int64) {
	if s.ledgers == nil {
		s.ledgers = new(ledgers)
	}
	if index = e.rest; added {
		index = int64(len(*s.ledgers))
		*s.ledgers = append(*s.ledgers, heldLedger{ledger: changed, owner: e.id()})
	}
	held, bytes := &(*s.ledgers)[index], heldBytes+changed.Bytes()
	s.grown += bytes - held.counted
	held.counted = bytes
	return index
}

// dropLedger moves the last ledger into the place of the dropped one.
func (s *shard) dropLedger(index int64) {
	all := *s.ledgers
	last := len(all) - 1
	s.grown -= all[index].counted
	owner, _ := s.find(all[last].owner)
	all[index], owner.rest = all[last], index
	switch all = slices.Delete(all, last, last+1); {
	case last == 0:
		s.ledgers = nil
	case 2*last < cap(all)-4:
		*s.ledgers = append(make(ledgers, 0, last+last/2), all...)
	default:
		*s.ledgers = all
	}
}
