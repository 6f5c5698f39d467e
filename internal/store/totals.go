package store

import (
	"context"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
)

// Totals holds named lists of sums, to which every node of a fleet adds. No decision
// waits for it, and each call to the store is short.
type Totals interface {
	// Add adds a batch to its list. However often a batch is sent, each of its rows
	// counts at most once; after a nil error, exactly once. A writer must not send
	// a batch until its last one has succeeded.
	//
	// dropped counts the new rows that a store with a cap had no room for.
	Add(ctx context.Context, batch *TotalsBatch) (dropped int, err error)
	// Scan visits each row of a list once, in any order, until visit returns false.
	// It reads a page at a time, so it may miss what is added meanwhile.
	Scan(ctx context.Context, list string, visit func(Total) bool) error
}

// MaxBatchTotals bounds the rows of a batch.
const MaxBatchTotals = 1000

// A TotalsBatch holds additions to one list, no two with the same ID.
type TotalsBatch struct {
	List string
	// Keep is how long from now the list must last.
	Keep time.Duration
	// Writer is a name that no other process has, and Serial rises with each of its batches.
	Writer string
	Serial int64
	Rows   []Total
}

// A Total is a row of a list, or an addition to one.
type Total struct {
	// ID is not empty, and starts with evenly spread bytes.
	ID    string
	Units int64
	// Note describes the row. Of two notes, that with the later Written stays.
	Note    string
	Written int64
}

// Plus returns the row after an addition.
func (t Total) Plus(more Total) Total {
	if t.Units = AddUnits(t.Units, more.Units); more.Written >= t.Written {
		t.Note, t.Written = more.Note, more.Written
	}
	return t
}

// AddUnits saturates, at either end, at [algorithm.MaxUnits].
func AddUnits(a, b int64) int64 { return max(min(a+b, algorithm.MaxUnits), -algorithm.MaxUnits) }
