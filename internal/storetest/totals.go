package storetest

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
)

// TotalsClient is one writer. It retries what a loaded machine made late, which adding allows.
type TotalsClient struct {
	testing.TB
	totals store.Totals
	last   store.TotalsBatch
}

// NewTotalsClient returns a writer that has sent nothing.
func NewTotalsClient(t testing.TB, totals store.Totals) *TotalsClient {
	return &TotalsClient{TB: t, totals: totals, last: store.TotalsBatch{Writer: rand.Text(), Keep: 100 * 366 * day}}
}

// Add sends the writer's next batch, and returns it.
func (c *TotalsClient) Add(list string, rows ...store.Total) store.TotalsBatch {
	c.last.List, c.last.Serial, c.last.Rows = list, c.last.Serial+1, rows
	c.send(c.last)
	return c.last
}

func (c *TotalsClient) send(batch store.TotalsBatch) {
	var err error
	if !testenv.Poll(func() bool { _, err = c.totals.Add(c.Context(), &batch); return err == nil }) {
		c.Error(err)
	}
}

// Want fails the test unless the list holds just these rows.
func (c *TotalsClient) Want(list string, want ...store.Total) {
	c.Helper()
	var got []store.Total
	testenv.Await(c, "a scan", func() bool {
		got = nil
		return c.totals.Scan(c.Context(), list, func(row store.Total) bool { got = append(got, row); return true }) == nil
	})
	sorted := func(rows []store.Total) []store.Total {
		return slices.SortedFunc(slices.Values(rows), func(a, b store.Total) int { return cmp.Compare(a.ID, b.ID) })
	}
	if got, want = sorted(got), sorted(want); !slices.Equal(got, want) {
		c.Fatalf("%s holds %d rows, want %d:\n got %+v\nwant %+v", list, len(got), len(want), got[:min(len(got), 5)], want[:min(len(want), 5)])
	}
}

// ManyTotals makes rows whose IDs are hashes.
func ManyTotals(n int, units int64) (rows []store.Total) {
	for i := range n {
		id := sha256.Sum256(fmt.Append(nil, i))
		rows = append(rows, store.Total{ID: string(id[:]), Units: units, Note: fmt.Sprint("key ", i)})
	}
	return rows
}

// RunTotals holds an empty store to the contract of [store.Totals].
func RunTotals(t *testing.T, totals store.Totals) {
	const list, odd, now = "a/b:month:1", "\x00\xff b", 1_800_000_000_000_001
	one, other := NewTotalsClient(t, totals), NewTotalsClient(t, totals)
	one.Want(list)

	first := one.Add(list, store.Total{ID: "a", Units: 5, Note: "two words\n\xff", Written: now}, store.Total{ID: odd, Units: -2})
	one.send(first)
	one.Add(list, store.Total{ID: odd, Units: 9, Note: "as new"})
	one.send(first) // held up in the network
	other.Add(list, store.Total{ID: "a", Units: -1, Note: "older", Written: now - 1})
	other.Add("another", store.Total{ID: "a", Units: 1})
	one.Want(list, store.Total{ID: "a", Units: 4, Note: "two words\n\xff", Written: now}, store.Total{ID: odd, Units: 7, Note: "as new"})

	one.Add("large", store.Total{ID: "exact", Units: algorithm.MaxUnits - 2}, store.Total{ID: "high", Units: algorithm.MaxUnits}, store.Total{ID: "low", Units: -algorithm.MaxUnits})
	one.Add("large", store.Total{ID: "exact", Units: 1}, store.Total{ID: "high", Units: algorithm.MaxUnits}, store.Total{ID: "low", Units: -1})
	one.Want("large", store.Total{ID: "exact", Units: algorithm.MaxUnits - 1}, store.Total{ID: "high", Units: algorithm.MaxUnits}, store.Total{ID: "low", Units: -algorithm.MaxUnits})

	// Writers add to the same rows in different orders, and each batch races a copy of itself.
	const rows, writers = 2 * store.MaxBatchTotals, 3
	var adding sync.WaitGroup
	for w := range writers {
		adding.Go(func() {
			c := NewTotalsClient(t, totals)
			for part := range slices.Chunk(ManyTotals(rows, 1), store.MaxBatchTotals) {
				if w%2 == 1 {
					slices.Reverse(part)
				}
				twin := *c
				var racing sync.WaitGroup
				racing.Go(func() { twin.Add("many", part...) })
				c.Add("many", part...)
				racing.Wait()
			}
		})
	}
	adding.Wait()
	one.Want("many", ManyTotals(rows, writers)...)

	visited := 0
	testenv.Await(t, "a scan", func() bool {
		return totals.Scan(t.Context(), "many", func(store.Total) bool { visited++; return false }) == nil
	})
	equal(t, "rows visited by a scan that stops", visited, 1)
}
