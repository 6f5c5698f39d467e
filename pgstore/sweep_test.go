package pgstore

import (
	"fmt"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

func TestExpiredRowsAreSweptAndLiveOnesKept(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	s := open(t, server.URL(), Options{})
	node, brief := newNode(t, s, time.Minute), headgate.TokenBucket("brief", headgate.Per(1, time.Minute), 1)
	for i := range 3 * sweepRows / 50 {
		var checks []headgate.Check
		for j := range 50 {
			checks = append(checks, brief.For(fmt.Sprint(i, " ", j)))
		}
		d, _ := node.AllowAll(t.Context(), checks...)
		must(t, d.Err)
	}
	node.Allow(t.Context(), quota, "lasting")
	must(t, node.Block(t.Context(), brief, "blocked", 24*time.Hour))
	node.Reserve(t.Context(), headgate.Concurrency("slots", 5).WithLease(time.Minute).For("abandoned"))
	records := storetest.RecordsClient{T: t, Records: s.remote.Records()}
	list, now := store.List{Name: "list", Most: 5}, time.Now()
	must(t, records.Post(list, store.Record{Name: "brief", Expires: now.Add(time.Minute).UnixMilli()}, store.Record{Name: "lasting", Expires: now.Add(forever).UnixMilli()}))
	server.Exec("INSERT INTO headgate.nodes VALUES ('gone', now())")

	// Ten minutes pass.
	server.Exec("UPDATE headgate.counters SET keep_until = keep_until - interval '10 min', check_at = check_at - interval '10 min'")
	server.Exec("UPDATE headgate.charges SET keep_until = keep_until - interval '10 min'; UPDATE headgate.records SET keep_until = keep_until - interval '10 min'")
	testenv.Await(t, "a sweep", func() bool {
		return server.Int(`SELECT (SELECT count(*) FROM headgate.counters) + (SELECT count(*) FROM headgate.charges) +
			(SELECT count(*) FROM headgate.records) + (SELECT count(*) FROM headgate.nodes WHERE name = 'gone')`) == 3
	})
	expect(t, "counters that are due again", server.Int("SELECT count(*) FROM headgate.counters WHERE check_at <= now()"), 0)
	expect(t, "the lasting counter", node.Peek(t.Context(), quota, "lasting", 0).Remaining, quota.Capacity()-1)
	expect(t, "the block", node.Peek(t.Context(), brief, "blocked", 1).Reason, headgate.Blocked)
}

func TestAHotKeyDoesNotBloatTheTable(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, "autovacuum = off")
	node, hot := newNode(t, open(t, server.URL(), Options{}), time.Minute), headgate.TokenBucket("hot", headgate.Per(1000, time.Second), 1_000_000)
	for range 2000 {
		must(t, node.Allow(t.Context(), hot, "k").Err)
	}
	// 2,000 versions of the row would fill 32 pages, and 11 of each index. Each index starts with 2.
	if table, indexes := server.Int("SELECT pg_relation_size('headgate.counters') / 8192"), server.Int("SELECT pg_indexes_size('headgate.counters') / 8192"); table > 8 || indexes > 4 {
		t.Errorf("the table has %d pages, and its indexes %d", table, indexes)
	}
}
