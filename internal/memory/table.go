package memory

import (
	"math/bits"
	"slices"
)

// A table keeps from 5/8 to 7/8 of its slots in use: emptier would pass 64 bytes
// for each entry, and fuller would make long probes.
const (
	loadScale                 = 32
	minLoad, newLoad, maxLoad = 20, 25, 28
	spareSlots                = 2 // spare a small table from resizing at every change
)

// table is a hash table with linear probing, so that an entry's address follows
// from its hash and finding it misses the cache once.
type table struct {
	slots []entry
	count int
}

// home is the first slot at which a hash may be.
func home(hash uint64, slots int) int {
	index, _ := bits.Mul64(hash, uint64(slots))
	return int(index)
}

func (t *table) after(index int) int {
	if index++; index == len(t.slots) {
		return 0
	}
	return index
}

// find returns nil if there is no such entry.
func (t *table) find(id entryID) (found *entry, index int) {
	slots := t.slots // and no call of after, so that the compiler inlines this
	for index = home(id.hash, len(slots)); uint(index) < uint(len(slots)) && slots[index].hash != 0; {
		if found = &slots[index]; found.hash == id.hash && found.units&tagMask == id.tag {
			return
		}
		if index++; index == len(slots) {
			index = 0
		}
	}
	return nil, 0
}

// insert may move every other entry.
func (t *table) insert(id entryID) *entry {
	if t.count++; t.count*loadScale > len(t.slots)*maxLoad {
		t.resize()
	}
	e := t.vacancy(id.hash)
	e.hash, e.units = id.hash, id.tag
	return e
}

func (t *table) vacancy(hash uint64) *entry {
	i := home(hash, len(t.slots))
	for t.slots[i].hash != 0 {
		i = t.after(i)
	}
	return &t.slots[i]
}

// remove deletes an entry, and shifts later entries back so that their probes still find them.
func (t *table) remove(gap int) {
	for i := t.after(gap); t.slots[i].hash != 0; i = t.after(i) {
		if t.distance(home(t.slots[i].hash, len(t.slots)), i) >= t.distance(gap, i) {
			t.slots[gap], gap = t.slots[i], i
		}
	}
	t.slots[gap] = entry{}
	t.count--
}

func (t *table) distance(from, to int) int {
	if to < from {
		return to - from + len(t.slots)
	}
	return to - from
}

// shrink gives back the room of removed entries.
func (t *table) shrink() {
	if t.count == 0 {
		t.slots = nil
	} else if (t.count+2*spareSlots)*loadScale < len(t.slots)*minLoad {
		t.resize()
	}
}

func (t *table) resize() {
	old := t.slots
	t.slots = slices.Grow([]entry(nil), t.count*loadScale/newLoad+spareSlots)
	t.slots = t.slots[:cap(t.slots)] // with what the allocator rounded up
	for i := range old {
		if e := &old[i]; e.hash != 0 {
			*t.vacancy(e.hash) = *e
		}
	}
}
