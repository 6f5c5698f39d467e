package pgstore

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/remote"
	"github.com/headgate/headgate/internal/store"
)

// A counterID is the digest of a key, then the start of the SHA-256 of a limit's identity.
type counterID [28]byte

func idOf(item *remote.Item) (id counterID) {
	limit := sha256.Sum256([]byte(item.Limit.Identity))
	copy(id[copy(id[:], item.Digest[:]):], limit[:])
	return id
}

// part is the ID of one of the counter's pages or leases, whose own IDs differ in length.
func (id counterID) part(own []byte) []byte { return append(id[:], own...) }

// stateBytes is the size of the part of a state that every algorithm has.
const stateBytes = 40

// A counter is one row, while a batch works on it.
type counter struct {
	id   counterID
	kind algorithm.Kind
	// mayChange says that the row must be locked.
	mayChange bool
	// readPage is for the list.
	readPage func(pageID) []span

	store.Counter
	exists  bool
	list    *pagedList   // for the kinds that list their charges
	slots   *slotCharges // for concurrency
	err     error        // of reading it
	unsaved bool
}

// clear makes c a counter that was never charged.
func (c *counter) clear() {
	c.Counter, c.exists, c.err = store.Counter{}, false, nil
	if !c.kind.ListsCharges() {
		return
	}
	c.list = &pagedList{read: c.readPage}
	c.Charges = logCharges{c.list}
	if c.kind == algorithm.Concurrency {
		c.slots = newSlotCharges(c.list)
		c.Charges = c.slots
	}
}

func (c *counter) fields() [stateBytes / 8]*int64 {
	return [...]*int64{&c.At, &c.Expires, &c.Units, &c.Rest, &c.BlockedUntil}
}

func (c *counter) encode() []byte {
	state := make([]byte, 0, stateBytes)
	for _, field := range c.fields() {
		state = binary.BigEndian.AppendUint64(state, uint64(*field))
	}
	if c.slots != nil {
		state = append(state, c.slots.generation[:]...)
	}
	if c.list != nil {
		state = appendSpans(state, c.list.spans)
	}
	return state
}

func (c *counter) parse(state []byte) (err error) {
	if len(state) < stateBytes || (c.slots != nil && len(state) < stateBytes+len(generation{})) {
		return errDamaged
	}
	for _, field := range c.fields() {
		*field, state = int64(binary.BigEndian.Uint64(state)), state[8:]
	}
	if c.exists = true; c.slots != nil {
		c.slots.expires, state = c.Expires, state[copy(c.slots.generation[:], state):]
	}
	if c.list != nil {
		c.list.spans, err = parseSpans(state)
		c.list.total = sum(c.list.spans)
	}
	return err
}
