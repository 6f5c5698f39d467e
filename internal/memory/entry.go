package memory

import (
	"unsafe"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// entryID identifies an entry within its shard.
type entryID struct {
	hash uint64 // never 0, which marks an empty slot
	tag  uint64 // tagBits more of the hash, of which the lowest is set for a block
}

const (
	tagBits  = 12 // what algorithm.MaxUnits leaves of 64 bits
	tagMask  = 1<<tagBits - 1
	kindBits = 3
	// lifeShift leaves 53 bits, which hold algorithm.MaxWait.
	lifeShift = kindBits + 8

	// blockKind marks an entry that blocks a counter.
	blockKind algorithm.Kind = 0
)

func counterEntry(id store.CounterID) entryID { return entryID{id.Lo | 1, id.Hi & tagMask &^ 1} }
func blockEntry(id store.CounterID) entryID   { return entryID{id.Lo | 1, id.Hi&tagMask | 1} }

// entry is a counter's state, packed. It has no pointer, so the garbage
// collector skips it.
type entry struct {
	hash  uint64
	units uint64 // 52 bits, above 12 of the tag
	life  uint64 // 53 bits of Expires - At, above 8 of the capacity and 3 of the kind
	at    int64
	rest  int64 // for a kind with a charge list, that charge list's index in the shard
}

const entrySize = unsafe.Sizeof(entry{})

func (e *entry) id() entryID          { return entryID{e.hash, e.units & tagMask} }
func (e *entry) kind() algorithm.Kind { return algorithm.Kind(e.life & (1<<kindBits - 1)) }
func (e *entry) capacity() magnitude  { return magnitude(e.life >> kindBits) }
func (e *entry) expires() int64       { return e.at + int64(e.life>>lifeShift) }

func (e *entry) state() algorithm.State {
	return algorithm.State{At: e.at, Expires: e.expires(), Units: int64(e.units >> tagBits), Rest: e.rest}
}

func (e *entry) set(limit *algorithm.Limit, s algorithm.State) {
	e.units = uint64(s.Units)<<tagBits | e.units&tagMask
	e.life = uint64(s.Expires-s.At)<<lifeShift | uint64(magnitudeOf(limit.Capacity))<<kindBits | uint64(limit.Kind)
	e.at, e.rest = s.At, s.Rest
}
