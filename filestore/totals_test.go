package filestore_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

func (n *node) totals() *storetest.TotalsClient {
	return storetest.NewTotalsClient(n.TB, store.KeptOf(n.Limiter).Totals())
}

func TestTotals(t *testing.T) {
	t.Parallel()
	storetest.RunTotals(t, store.KeptOf(start(t, t.TempDir(), headgate.Config{}).Limiter).Totals())
}

func TestTotalsOutlastRestartsAndACrashUntilTheyExpire(t *testing.T) {
	t.Parallel()
	const rows = 3000
	n := start(t, t.TempDir(), headgate.Config{})
	for range 2 {
		for part := range slices.Chunk(storetest.ManyTotals(rows, 2), store.MaxBatchTotals) {
			n.totals().Add("a", part...)
		}
		n.restart()
	}
	n.totals().Want("a", storetest.ManyTotals(rows, 4)...)

	late := store.Total{ID: "late", Units: -3, Note: "a note", Written: 7}
	n.totals().Add("b", late)
	n.awaitSaved()
	n.awaitSaved() // for the empty commit that follows
	start(t, n.crashCopy(), headgate.Config{}).totals().Want("b", late)

	totals := store.KeptOf(n.Limiter).Totals()
	_, err := totals.Add(t.Context(), &store.TotalsBatch{List: "brief", Keep: 50 * time.Millisecond, Writer: "w", Serial: 1, Rows: []store.Total{{ID: "x", Note: "soon gone"}}})
	must(t, err)
	testenv.Await(t, "the list to expire", func() bool {
		found := false
		must(t, totals.Scan(t.Context(), "brief", func(store.Total) bool { found = true; return false }))
		return !found
	})
	n.restart()
	n.stop()
	equal(t, "the file holds an expired total", strings.Contains(string(read(t, n.file())), "soon gone"), false)
}
