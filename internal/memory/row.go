package memory

import (
	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// A RowID names a counter in every process. Only the bits that an entry keeps
// count: all of Hash but the lowest, and bits 1 to 11 of Tag.
type RowID struct {
	Hash uint64
	Tag  uint16
}

// CounterID is the ID that items of the counter must have in a [Journaled] store.
// Its shard follows from bits that the entry keeps, so a row fits any number of shards.
func (id RowID) CounterID() store.CounterID {
	return store.CounterID{Lo: id.Hash, Hi: id.Hash>>1<<32 | uint64(id.Tag)}
}

// A Row is a counter or a block as a change left it. It holds values and no
// differences, so applying rows in order gives the same result whether or not
// the earlier ones were applied before.
type Row struct {
	ID RowID
	// Kind is 0 for a block, which lasts until State.At.
	Kind algorithm.Kind
	// Cleared voids the earlier rows, and Gone says that nothing takes their place.
	Cleared, Gone bool
	// Capacity is the limit's, rounded down. It only ranks counters for eviction.
	Capacity int64
	State    algorithm.State
	// Charges replace the log's entries of the same expiry, or the leases of the
	// same ID, in order. One of no units removes.
	Charges []algorithm.Entry
}

func (r *Row) entryID() entryID {
	if r.Kind == blockKind {
		return blockEntry(r.ID.CounterID())
	}
	return counterEntry(r.ID.CounterID())
}

func rowID(id entryID) RowID { return RowID{id.hash, uint16(id.tag &^ 1)} }

// row leaves out the charges.
func (e *entry) row() Row {
	row := Row{ID: rowID(e.id()), Kind: e.kind(), Capacity: int64(e.capacity().value()), State: e.state()}
	if row.Kind.ListsCharges() {
		row.State.Rest = 0
	}
	return row
}

func goneRow(id entryID, kind algorithm.Kind) Row {
	return Row{ID: rowID(id), Kind: kind, Cleared: true, Gone: true}
}
