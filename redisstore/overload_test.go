package redisstore_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

// spentLimit is used up on Redis, and gives the node a share of 1.
func spentLimit(t *testing.T, url string, timeout time.Duration) (*headgate.Limiter, headgate.Limit) {
	limiter := newLimiter(t, headgate.Config{Store: open(t, url, redisstore.Options{}), Timeout: timeout, OnFailure: headgate.FailOpen})
	limit := storetest.Limit("token_bucket", "spent", 1, forever)
	expectRecovery(t, limiter, "k")
	must(t, newNode(t, url).Charge(t.Context(), limit, "k", 1))
	return limiter, limit
}

// It takes every processor, so it does not run in parallel.
func TestAStarvedProcessDoesNotFailOpen(t *testing.T) {
	limiter, limit := spentLimit(t, redistest.Start(t).URL(), 100*time.Millisecond)
	var (
		callers            sync.WaitGroup
		admitted, degraded atomic.Int64
	)
	for caller := range 300 * runtime.GOMAXPROCS(0) {
		callers.Go(func() {
			for i := range 4 {
				d, _ := limiter.AllowAll(t.Context(), limit.For("k"), roomy.For(fmt.Sprint(caller, "/", i)))
				if d.Allowed {
					admitted.Add(1)
				}
				if d.Degraded() {
					degraded.Add(1)
				}
				for started, busy := time.Now(), true; busy; {
					busy = time.Since(started) < time.Millisecond
				}
			}
		})
	}
	callers.Wait()
	t.Log(degraded.Load(), "calls ran out of time")
	expect(t, "no more than this node's share was admitted", admitted.Load() <= 1, true)
	expect(t, "the breaker is open", limiter.Stats().Degraded, false)
}

func TestAHugeKeyDoesNotFailOpen(t *testing.T) {
	limiter, limit := spentLimit(t, redistest.Start(t).URL(), 20*time.Millisecond)
	huge, admitted := strings.Repeat("a", 64<<20), 0
	for range 4 {
		if d, _ := limiter.AllowAll(t.Context(), limit.For("k"), roomy.For(huge)); d.Allowed {
			admitted++
		}
	}
	expect(t, "no more than this node's share was admitted", admitted <= 1, true)
}

func TestLanesThatNoCallerWaitsForAreReplaced(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	limiter := onClient(t, redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1}), headgate.Config{Timeout: timeout})
	expectRecovery(t, limiter, "k")
	server.Pause()
	defer server.Resume()
	testenv.Await(t, "the breaker to open", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), timeout/10)
		defer cancel()
		limiter.Allow(ctx, roomy, "k")
		return limiter.Stats().Degraded
	})
}

func TestARefundFarBackInALogReadsFewPages(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	limiter, clock := storetest.NewLimiter(t, open(t, server.URL(), redisstore.Options{}))
	limit := storetest.Limit("sliding_log", "a", 10_000, time.Hour)
	for range 4000 {
		limiter.Allow(t.Context(), limit, "k")
		clock.Advance(time.Millisecond)
	}
	server.Do("config", "resetstat")
	must(t, limiter.Refund(t.Context(), limit, "k", 1, storetest.Start.Add(5*time.Millisecond)))
	if commands := callsOf(server, "hget") + callsOf(server, "hset"); commands > 80 {
		t.Errorf("%d commands, for a log of 1,000 pages", commands)
	}
	expect(t, "remaining", limiter.Peek(t.Context(), limit, "k", 1).Remaining, 6001)
}

func TestExpiredLeasesAreReapedInSteps(t *testing.T) {
	t.Parallel()
	limiter, clock := storetest.NewLimiter(t, open(t, redistest.Start(t).URL(), redisstore.Options{}))
	slots := headgate.Concurrency("slots", 601)
	for range 600 {
		limiter.Reserve(t.Context(), slots.WithLease(time.Hour).For("k"))
	}
	limiter.Reserve(t.Context(), slots.WithLease(2*time.Hour).For("k"))
	clock.Set(time.Hour)
	for _, want := range []int64{256, 512, 600, 600} {
		expect(t, "free slots", limiter.Peek(t.Context(), slots, "k", 1).Remaining, want)
	}
}

func TestALiveHolderRetakesASlotThatRedisLost(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	node, slots := newNode(t, server.URL()), headgate.Concurrency("slots", 1).WithLease(time.Second)
	r, _, _ := node.Reserve(t.Context(), slots.For("k"))
	server.Do("flushall")
	testenv.Await(t, "the slot to count again", func() bool { return !node.Peek(t.Context(), slots, "k", 1).Allowed })
	must(t, r.Settle(t.Context()))
	expect(t, "free afterwards", node.Peek(t.Context(), slots, "k", 1).Allowed, true)
}
