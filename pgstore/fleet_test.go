package pgstore

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

// TestTwelveNodes runs alone, as no call may fail.
func TestTwelveNodes(t *testing.T) {
	server := pgtest.Start(t, "default_transaction_isolation = 'serializable'", "deadlock_timeout = 50ms")
	for _, name := range []string{"direct", "PgBouncer"} {
		t.Run(name, func(t *testing.T) {
			var (
				url    = urlOf(t, server, name)
				log    journal
				stores []*Store
				nodes  []*headgate.Limiter
			)
			for range 12 {
				stores = append(stores, open(t, url, Options{Schema: name, Logger: log.logger()}))
				nodes = append(nodes, newNode(t, stores[len(stores)-1], time.Minute))
			}
			for _, s := range stores {
				testenv.Await(t, "each node to count the fleet", func() bool { return s.remote.Nodes() == 12 && !s.remote.Degraded() })
			}
			// admitted has two callers on each node make 8 calls each.
			admitted := func(checks func(caller, call int) []headgate.Check) int64 {
				var (
					callers sync.WaitGroup
					count   atomic.Int64
				)
				for caller := range 24 {
					callers.Go(func() {
						for call := range 8 {
							_, d, _ := nodes[caller%12].Reserve(t.Context(), checks(caller, call)...)
							if d.Err != nil {
								t.Error(d.Err)
								return
							}
							if d.Allowed {
								count.Add(1)
							}
						}
					})
				}
				callers.Wait()
				return count.Load()
			}

			all := []headgate.Limit{headgate.Concurrency("a", 150).WithLease(time.Hour)}
			for _, algorithm := range limits.Algorithms {
				all = append(all, storetest.Limit(algorithm, "a", 150, forever/2))
			}
			for _, limit := range all {
				expect(t, limit.Algorithm(), admitted(func(_, _ int) []headgate.Check { return []headgate.Check{limit.For("k")} }), 150)
			}
			once := storetest.Limit("token_bucket", "once", 1, forever)
			expect(t, "on new keys", admitted(func(_, call int) []headgate.Check { return []headgate.Check{once.For(fmt.Sprint(call))} }), 8)

			crossed := storetest.Limit("sliding_log", "crossed", 1000, forever)
			expect(t, "groups that cross", admitted(func(caller, call int) (checks []headgate.Check) {
				for _, key := range rand.New(rand.NewPCG(uint64(caller), uint64(call))).Perm(6)[:3] {
					checks = append(checks, crossed.For(fmt.Sprint(key)))
				}
				return checks
			}), 24*8)
			used := int64(0)
			for key := range 6 {
				used += 1000 - nodes[0].Peek(t.Context(), crossed, fmt.Sprint(key), 0).Remaining
			}
			expect(t, "units that they used", used, 24*8*3)

			expect(t, "nodes that made the tables", log.count("made the tables"), 1)
		})
	}
	expect(t, "deadlocks", server.Int("SELECT sum(deadlocks)::bigint FROM pg_stat_database"), 0)
}

func TestManyLeasesAreNotReadWhole(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	limiter, clock := storetest.NewLimiter(t, open(t, server.URL(), Options{}))
	limit := headgate.Concurrency("a", 1_000_000).WithLease(time.Hour)
	held := make([]*headgate.Reservation, 1500)
	inParallel := func(do func(i int)) {
		var callers sync.WaitGroup
		for caller := range 10 {
			callers.Go(func() {
				for i := caller; i < len(held); i += 10 {
					clock.Advance(time.Millisecond)
					do(i)
				}
			})
		}
		callers.Wait()
	}
	used := func() int64 { return 1_000_000 - limiter.Peek(t.Context(), limit, "k", 0).Remaining }
	inParallel(func(i int) { held[i], _, _ = limiter.Reserve(t.Context(), limit.For("k").WithCost(2)) })
	expect(t, "slots", used(), 3000)
	if server.Int("SELECT count(*) FROM headgate.charges WHERE length(id) = 36") == 0 || server.Int("SELECT max(length(state)) FROM headgate.counters") > 1500 {
		t.Error("the leases' expiries are not in pages")
	}

	rand.New(rand.NewPCG(1, 0)).Shuffle(len(held), func(i, j int) { held[i], held[j] = held[j], held[i] })
	inParallel(func(i int) {
		if i > 0 {
			if err := held[i].Settle(t.Context()); err != nil {
				t.Error(err)
			}
		}
	})
	expect(t, "slots after all but one were freed, in no order", used(), 2)
	expect(t, "leases", server.Int("SELECT count(*) FROM headgate.charges WHERE length(id) = 44"), 1)

	must(t, limiter.Reset(t.Context(), limit, "k"))
	limiter.Reserve(t.Context(), limit.For("k").WithCost(5))
	_ = held[0].Settle(t.Context())
	expect(t, "slots after a lease from before a reset has ended", used(), 5)
}
