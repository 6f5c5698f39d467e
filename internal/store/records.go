package store

import (
	"context"
	"errors"
)

// Records holds named lists of expiring records, through which the nodes of a
// fleet share what is not a counter. No decision waits for it. Each call
// returns within about a second.
type Records interface {
	// Post merges records into a list, all or none. Of two with one name the
	// later Written stays, until the later Expires, so posting is safe to repeat
	// and a stale copy cannot come back.
	Post(ctx context.Context, list List, records ...Record) error
	// Read returns no records if the list's revision is still the one given.
	// Otherwise it returns the unexpired ones: see [Page.Incremental].
	Read(ctx context.Context, list List, revision string) (Page, error)
}

// List names one list of [Records], and bounds it.
type List struct {
	Name string
	// Most is how many records it may hold. Past that a new name is refused with
	// [ErrListFull] or, with Evict, the records that expire first make room.
	Most  int
	Evict bool
}

// MaxRecordBytes bounds a record's value.
const MaxRecordBytes = 256 << 10

// Record is an entry of a [List]. Its times are in Unix milliseconds, by the
// store's clock, and its name is not empty.
type Record struct {
	Name, Value      string
	Written, Expires int64
}

// Page is a [List] at one moment.
type Page struct {
	// Now is the store's time, in Unix milliseconds.
	Now int64
	// Revision is never empty, and differs after each change to the list.
	Revision string
	Records  []Record
	// Incremental reports that Records has only those written since the revision
	// that was given, and that the store has lost nothing since then. A store may
	// always answer with all records instead, and must if it cannot be sure.
	Incremental bool
}

// ErrListFull is the error of a [Records.Post] that has no room.
var ErrListFull = errors.New("the list is full")
