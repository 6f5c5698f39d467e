package memory

import (
	"math/bits"

	"github.com/headgate/headgate/internal/algorithm"
)

// slotID identifies an entry within its shard: 80 bits of a counter's hash, and
// what the entry holds.
type slotID struct {
	hash uint64
	tag  uint16
	kind algorithm.Kind // or blockKind
}

// blockKind marks the entry that blocks the counter of the same hash.
const blockKind algorithm.Kind = 0

// entry takes 48 bytes and has no pointer, so the garbage collector skips it.
type entry struct {
	hash     uint64
	next     uint32 // a reference
	tag      uint16
	kind     algorithm.Kind
	fullness fullness
	algorithm.State
}

func (e *entry) id() slotID { return slotID{e.hash, e.tag, e.kind} }

// table is a linear hash table: it splits or merges a few chains at each
// insertion or removal, so it never stops to rehash. Entries are dense, which
// makes them easy to sample and to sweep. A reference is an index plus one.
type table struct {
	entries paged[entry]
	chains  paged[uint32] // references
}

const chainsPerEntry = 2

// chain is the head of the list in which a hash belongs.
func (t *table) chain(hash uint64) *uint32 {
	mask := uint32(1)<<bits.Len32(t.chains.length) - 1
	i := uint32(hash) & mask
	// An index past the end loses its top bit. A branch here would be a coin toss.
	i &= mask >> (uint64(int64(t.chains.length)-1-int64(i)) >> 63)
	return t.chains.at(i)
}

// find returns nil if there is no such entry.
func (t *table) find(id slotID) (found *entry, index uint32) {
	if t.chains.length == 0 {
		return nil, 0
	}
	for ref := *t.chain(id.hash); ref != 0; {
		e := t.entries.at(ref - 1)
		if e.hash == id.hash && e.tag == id.tag && e.kind == id.kind {
			return e, ref - 1
		}
		ref = e.next
	}
	return nil, 0
}

func (t *table) insert(id slotID) (added *entry, index uint32) {
	for range chainsPerEntry {
		t.split()
	}
	index = t.entries.length
	t.entries.push(entry{hash: id.hash, tag: id.tag, kind: id.kind})
	t.link(index + 1)
	return t.entries.at(index), index
}

// remove moves the last entry into the place of the removed one.
func (t *table) remove(index uint32) {
	*t.referrer(index + 1) = t.entries.at(index).next
	if last := t.entries.length - 1; index != last {
		*t.referrer(last + 1) = index + 1
		*t.entries.at(index) = *t.entries.at(last)
	}
	t.entries.pop()
	for range chainsPerEntry {
		t.link(t.chains.pop())
	}
}

// referrer is the place that holds a reference.
func (t *table) referrer(ref uint32) *uint32 {
	place := t.chain(t.entries.at(ref - 1).hash)
	for *place != ref {
		place = &t.entries.at(*place - 1).next
	}
	return place
}

// split adds a chain, which takes over half of an older one.
func (t *table) split() {
	added := t.chains.length
	t.chains.push(0)
	if added > 0 {
		older := t.chains.at(added &^ (1 << (bits.Len32(added) - 1)))
		list := *older
		*older = 0
		t.link(list)
	}
}

// link puts each entry of a detached list into its chain.
func (t *table) link(list uint32) {
	for list != 0 {
		e := t.entries.at(list - 1)
		head := t.chain(e.hash)
		list, e.next, *head = e.next, *head, list
	}
}
