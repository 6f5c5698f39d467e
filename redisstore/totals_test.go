package redisstore_test

import (
	"testing"
	"time"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/redisstore"
)

func totalsAt(t testing.TB, url string) store.Totals {
	return open(t, url, redisstore.Options{}).Shared(store.Seal{}).Totals()
}

func TestTotals(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) string{
		"the documented ACL user": func(t *testing.T) string {
			return "redis://headgate:PASSWORD@" + redistest.Start(t, documentedACL(t)).Addr
		},
		"cluster": func(t *testing.T) string { return redistest.StartCluster(t).URL() },
		"proxy":   func(t *testing.T) string { return redistest.StartProxy(t, 2).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.RunTotals(t, totalsAt(t, start(t)))
		})
	}
}

func TestTotalsAreStoredAsTheFormatPageSays(t *testing.T) {
	t.Parallel()
	const key = "headgate:1:{totals:monthly:month:673:1}"
	server := redistest.Start(t)
	server.Do("hset", key, "tA", "250 1803859200000000 a note", "wfirst", "4")
	totals := totalsAt(t, server.URL())
	batch := store.TotalsBatch{List: "monthly:month:673", Keep: time.Hour, Writer: "first", Serial: 4, Rows: []store.Total{{ID: "A", Units: -50}}}
	add := func() error { _, err := totals.Add(t.Context(), &batch); return err }
	must(t, add())
	storetest.NewTotalsClient(t, totals).Want(batch.List, store.Total{ID: "A", Units: 250, Written: 1803859200000000, Note: "a note"})

	batch.Serial++
	server.Do("config", "set", "maxmemory", "1")
	if add() == nil {
		t.Error("a full server took a batch")
	}
	server.Do("config", "set", "maxmemory", "0")
	must(t, add())
	expect(t, "the row", server.Do("hget", key, "tA"), any("200 1803859200000000 a note"))
	if ttl := server.Client.TTL(t.Context(), key).Val(); ttl < 50*time.Minute || ttl > 61*time.Minute {
		t.Errorf("the hash lasts %v", ttl)
	}
}
