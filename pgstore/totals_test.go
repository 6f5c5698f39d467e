package pgstore

import (
	"slices"
	"testing"

	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

func TestAScanOfTotalsReadsEachRowOnceAndASweepRemovesExpiredOnes(t *testing.T) {
	t.Parallel()
	const rows = 20 * store.MaxBatchTotals
	server := pgtest.Start(t, "autovacuum = off")
	s := open(t, server.URL(), Options{})
	client, all := storetest.NewTotalsClient(t, s.remote.Totals()), storetest.ManyTotals(rows, 1)
	for part := range slices.Chunk(all, store.MaxBatchTotals) {
		client.Add("a", part...)
	}
	client.Want("a", all...)

	// A session reports what it has read when it ends.
	must(t, s.Close())
	read := func() int64 {
		return server.Int("SELECT idx_tup_fetch + seq_tup_read FROM pg_stat_user_tables WHERE relname = 'totals'")
	}
	testenv.Await(t, "the sessions to end", func() bool {
		return server.Int("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'headgate'") == 0 && read() >= rows
	})
	if read() > 3*rows {
		t.Errorf("%d rows were read for a list of %d", read(), rows)
	}

	server.Exec("UPDATE headgate.totals SET keep_until = now() WHERE note <> 'key 0'; UPDATE headgate.writers SET keep_until = now()")
	s = open(t, server.URL(), Options{})
	testenv.Await(t, "a sweep", func() bool { return s.driver.sweep() == nil })
	expect(t, "rows left", server.Int("SELECT (SELECT count(*) FROM headgate.totals) + (SELECT count(*) FROM headgate.writers)"), 1)
}
