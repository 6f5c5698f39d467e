package memory

import (
	"slices"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

func TestRowsRestoreALogThatMovedALateCharge(t *testing.T) {
	limit := store.NewLimit("log", algorithm.Limit{Kind: algorithm.SlidingLog, Rate: 9999, Period: 1e6, Capacity: 9999})
	open := func() *Journaled {
		j := NewJournaled(1<<20, func() time.Time { return time.UnixMicro(0) })
		t.Cleanup(j.Close)
		return j
	}
	original, restored := open(), open()
	var saved []*Row
	apply := func(now int64, op store.Op, at int64) {
		item := store.Item{Limit: &limit, ID: RowID{Hash: 7, Tag: 2}.CounterID(), Op: op, Cost: 1, Time: at}
		original.Apply(&store.Group{Items: []store.Item{item}, Results: make([]store.Result, 1)}, now)
		rows, _ := original.Changes(nil)
		saved = append(saved, &rows[0])
	}
	for now := range int64(1000) {
		apply(2*now, store.Force, 0)
	}
	apply(2000, store.ChargeLate, 1) // too far back for a place of its own
	apply(2000, store.ChargeLate, 1991)
	restored.Restore(slices.Values(saved))

	charges := func(j *Journaled) (all []algorithm.Entry) {
		for rows := range j.Snapshot() {
			for _, row := range rows {
				all = append(all, row.Charges...)
			}
		}
		return all
	}
	if got, want := charges(restored), charges(original); len(want) != 1001 || !slices.Equal(got, want) {
		t.Errorf("restored %d entries that differ from the original's %d", len(got), len(want))
	}
}
