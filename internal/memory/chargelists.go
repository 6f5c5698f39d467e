package memory

import (
	"iter"
	"slices"
	"unsafe"

	"github.com/headgate/headgate/internal/algorithm"
)

// chargeList is an [algorithm.Charges] that knows its size, and can be listed.
type chargeList interface {
	algorithm.Charges
	Bytes() int64
	All() iter.Seq[algorithm.Entry]
}

// chargeLists holds a shard's charge lists apart from its table, which so needs no pointers.
type chargeLists []heldCharges

type heldCharges struct {
	chargeList
	owner   entryID
	counted int64 // bytes
}

// heldBytes counts a place in chargeLists, of which up to half are spare.
const heldBytes = 2 * int64(unsafe.Sizeof(heldCharges{}))

// loadCharges makes an empty charge list for a nil entry.
func (s *shard) loadCharges(e *entry, kind algorithm.Kind) chargeList {
	switch {
	case e != nil:
		return (*s.chargeLists)[e.rest].chargeList
	case kind == algorithm.SlidingLog:
		return new(algorithm.Log)
	default:
		return new(algorithm.Slots)
	}
}

// saveCharges counts the present size of an entry's charge list, and gives its index.
func (s *shard) saveCharges(e *entry, added bool, changed chargeList) (index int64) {
	if s.chargeLists == nil {
		s.chargeLists = new(chargeLists)
	}
	if index = e.rest; added {
		index = int64(len(*s.chargeLists))
		*s.chargeLists = append(*s.chargeLists, heldCharges{chargeList: changed, owner: e.id()})
	}
	held, bytes := &(*s.chargeLists)[index], heldBytes+changed.Bytes()
	s.grown += bytes - held.counted
	held.counted = bytes
	return index
}

// dropCharges moves the last charge list into the place of the dropped one.
func (s *shard) dropCharges(index int64) {
	all := *s.chargeLists
	last := len(all) - 1
	s.grown -= all[index].counted
	owner, _ := s.find(all[last].owner)
	all[index], owner.rest = all[last], index
	switch all = slices.Delete(all, last, last+1); {
	case last == 0:
		s.chargeLists = nil
	case 2*last < cap(all)-4:
		*s.chargeLists = append(make(chargeLists, 0, last+last/2), all...)
	default:
		*s.chargeLists = all
	}
}
