package rules

import (
	"hash/maphash"
	"math/bits"
	"strings"
)

// exactTable finds the clauses that are filed under a text. Among 100,000 keys
// each step through memory misses the cache, and a map takes more steps than this
// open-addressed table, whose slots hold all that the usual look-up needs.
type exactTable struct {
	slots   []exactSlot
	lists   [][]int
	longest int // of the texts
}

type exactSlot struct {
	text string
	list int32 // in lists
	// first is the list's first clause, and selector and alone are as in its clauseOwner.
	first, selector int32
	alone           bool
	// tag is some of the text's hash, and 0 in an empty slot.
	tag uint16
}

var exactSeed = maphash.MakeSeed()

func newExactTable(filed map[string][]int, owners []clauseOwner) exactTable {
	t := exactTable{slots: make([]exactSlot, 1+len(filed)*3/2)}
	for text, clauses := range filed {
		slot, tag := t.probe(text)
		owner := owners[clauses[0]]
		// The copies of the texts lie close together.
		*slot = exactSlot{strings.Clone(text), int32(len(t.lists)), int32(clauses[0]), owner.selector, owner.alone, tag}
		t.lists, t.longest = append(t.lists, clauses), max(t.longest, len(text))
	}
	return t
}

// find returns the slot of text, or nil.
func (t *exactTable) find(text string) *exactSlot {
	if len(text) <= t.longest {
		if slot, _ := t.probe(text); slot.tag != 0 {
			return slot
		}
	}
	return nil
}

// probe returns the slot that holds text, or the empty one where it belongs.
func (t *exactTable) probe(text string) (*exactSlot, uint16) {
	hash := maphash.String(exactSeed, text)
	i, _ := bits.Mul64(hash, uint64(len(t.slots)))
	for tag := uint16(hash) | 1; ; i++ {
		if i == uint64(len(t.slots)) {
			i = 0
		}
		if slot := &t.slots[i]; slot.tag == 0 || slot.tag == tag && slot.text == text {
			return slot, tag
		}
	}
}
