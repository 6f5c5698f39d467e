package redisstore_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

func onClient(t testing.TB, client redis.UniversalClient, config headgate.Config) *headgate.Limiter {
	store := redisstore.New(client, redisstore.Options{Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() {
		store.Close()
		client.Close()
	})
	awaitJoined(t, store)
	config.Store = store
	return newLimiter(t, config)
}

func TestParallelCallsOverTwoNodes(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	nodes := []*headgate.Limiter{newNode(t, url), newNode(t, url)}
	for _, algorithm := range limits.Algorithms {
		var (
			callers  sync.WaitGroup
			admitted atomic.Int64
		)
		for i := range 100 {
			callers.Go(func() {
				if nodes[i%2].Allow(t.Context(), storetest.Limit(algorithm, "a", 5, forever), "k").Allowed {
					admitted.Add(1)
				}
			})
		}
		callers.Wait()
		expect(t, algorithm, admitted.Load(), 5)
	}
}

func TestAKeyThatLostItsExpiry(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	limiter, clock := storetest.NewLimiter(t, open(t, server.URL(), redisstore.Options{}))
	for _, algorithm := range limits.Algorithms {
		limit := storetest.Limit(algorithm, "a", 5, time.Minute)
		server.Do("flushall")
		clock.Set(0)
		expect(t, algorithm, verdicts(t, limiter, limit, "k", 6), "+++++-")
		key := counterKeys(t, server)[0]
		expect(t, "it had an expiry", server.Do("persist", key), any(int64(1)))
		clock.Set(73 * time.Second) // the sliding counter has room from 72 s
		expect(t, algorithm+", later", verdicts(t, limiter, limit, "k", 1), "+")
		expect(t, "it expires again", server.Do("ttl", key).(int64) > 0, true)
	}
}

func TestKeysOutliveTheirCountersByALittle(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	node := newNode(t, server.URL())
	for _, algorithm := range limits.Algorithms {
		server.Do("flushall")
		var d headgate.Decision
		for range 100 { // most of which keep the expiry of the one before
			d = node.Allow(t.Context(), storetest.Limit(algorithm, "a", 100, time.Hour), "k")
		}
		left := server.Client.PTTL(t.Context(), counterKeys(t, server)[0]).Val()
		if end := d.At.Add(d.ResetAfter); time.Now().Add(left).Before(end.Add(990*time.Millisecond)) || left > (d.ResetAfter+3*time.Second)*9/8 {
			t.Errorf("%s: the key has %v left, and the counter %v", algorithm, left, d.ResetAfter)
		}
	}
}

func TestAStrayValueIsOverwritten(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	node, limit := newNode(t, server.URL()), storetest.Limit("token_bucket", "a", 2, forever)
	node.Allow(t.Context(), limit, "k")
	server.Do("set", counterKeys(t, server)[0], "stray")
	expect(t, "answers", verdicts(t, node, limit, "k", 3), "++-")
}

func TestScriptCacheFlushed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	node, limit := newNode(t, server.URL()), storetest.Limit("token_bucket", "a", 2, forever)
	before := verdicts(t, node, limit, "k", 1)
	server.Do("script", "flush")
	expect(t, "answers", before+verdicts(t, node, limit, "k", 2), "++-")
}

func TestOnePipelineLoadsBothScripts(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	node := newNode(t, cluster.URL())
	limits := []headgate.Limit{storetest.Limit("token_bucket", "a", 100, forever), storetest.Limit("sliding_log", "a", 100, forever)}
	for round := range int64(5) {
		for _, server := range cluster.Primaries {
			server.Do("script", "flush")
		}
		var callers sync.WaitGroup
		for i := range 100 {
			callers.Go(func() {
				if d := node.Allow(t.Context(), limits[i%2], fmt.Sprint(i)); d.Err != nil || d.Remaining != 99-round {
					t.Errorf("round %d: %+v", round, d)
				}
			})
		}
		callers.Wait()
	}
}

func TestALostReplyIsNotChargedTwice(t *testing.T) {
	t.Parallel()
	server, cluster := redistest.Start(t), redistest.StartCluster(t)
	var tap tap
	for name, client := range map[string]redis.UniversalClient{
		"one server": redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: tap.dial}),
		"Cluster":    redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Dialer: tap.dial}),
	} {
		limiter := onClient(t, client, headgate.Config{Timeout: time.Minute, OnFailure: headgate.FailClosed})
		limit := storetest.Limit("sliding_log", "a", 10, forever)
		expect(t, name, verdicts(t, limiter, limit, "canary-123", 1), "+")
		tap.loseReplyTo.Store(new(counterMark))
		expect(t, name+", with the reply lost", verdicts(t, limiter, limit, "canary-123", 1), "R")
		expect(t, name+", remaining", limiter.Peek(t.Context(), limit, "canary-123", 1).Remaining, 8)
	}
	expect(t, "scripts were seen", tap.sent.count("evalsha") > 0, true)
	expect(t, "commands that hold the key", tap.sent.count("canary-123"), 0)
}

func TestAClientCannotForceFailOpen(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	limiter := newLimiter(t, headgate.Config{Store: open(t, server.URL(), redisstore.Options{}), Timeout: time.Minute, OnFailure: headgate.FailOpen})
	limit := storetest.Limit("token_bucket", "a", 1000, forever)
	limiter.AllowN(t.Context(), limit, "k", 1000)
	for i := range int64(1000) {
		// Costs differ, so that no refusal is a remembered one.
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+i%50)*time.Microsecond)
		d := limiter.AllowN(ctx, limit, "k", 1+i)
		cancel()
		if d.Allowed || d.Degraded() {
			t.Fatalf("call %d: %+v", i, d)
		}
	}
	expect(t, "degraded", limiter.Stats().Degraded, false)
}

func TestAFullQueueDoesNotFailOpen(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	limiter := newLimiter(t, headgate.Config{Store: open(t, server.URL(), redisstore.Options{}), Timeout: time.Minute, OnFailure: headgate.FailOpen})
	limit := storetest.Limit("token_bucket", "a", 1, forever)
	var checks []headgate.Check
	for i := range 64 {
		checks = append(checks, limit.For(fmt.Sprint(i)))
	}
	server.Pause()
	var (
		callers            sync.WaitGroup
		answered, admitted atomic.Int64
	)
	for range 400 {
		callers.Go(func() {
			if d, _ := limiter.AllowAll(t.Context(), checks...); d.Allowed {
				admitted.Add(1)
			}
			answered.Add(1)
		})
	}
	testenv.Await(t, "the queue to overflow", func() bool { return answered.Load() >= 100 })
	server.Resume()
	callers.Wait()
	expect(t, "admitted: one by this node's share, one by Redis", admitted.Load(), 2)
}

func TestAFloodOnARefusedKeyHardlyReachesRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	node, other := newNode(t, server.URL()), newNode(t, server.URL())
	limit := storetest.Limit("sliding_log", "a", 1, forever)
	node.Allow(t.Context(), limit, "k")
	for range 50_000 {
		if node.Allow(t.Context(), limit, "k").Allowed {
			t.Fatal("admitted")
		}
	}
	if scripts := callsOf(server, "hmget"); scripts >= 50 {
		t.Errorf("%d of 50,000 calls reached Redis", scripts)
	}
	must(t, node.Reset(t.Context(), limit, "k"))
	expect(t, "after its own reset", verdicts(t, node, limit, "k", 3), "+--")
	must(t, other.Reset(t.Context(), limit, "k"))
	testenv.Await(t, "another node's reset to be seen", func() bool { return node.Allow(t.Context(), limit, "k").Allowed })
}

func TestTheLogDropsItsExpiredPages(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	limiter, clock := storetest.NewLimiter(t, open(t, server.URL(), redisstore.Options{}))
	for range 1000 {
		clock.Advance(time.Second)
		limiter.Allow(t.Context(), storetest.Limit("sliding_log", "a", 100, 40*time.Second), "k")
	}
	expect(t, "fields for 40 entries: the header, the tail and pages of 4", server.Do("hlen", counterKeys(t, server)[0]), any(int64(12)))
}

func TestFleetSizeComesFromHeartbeats(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	leaver := open(t, server.URL(), redisstore.Options{})
	open(t, server.URL(), redisstore.Options{})
	limiter := newLimiter(t, headgate.Config{Store: open(t, server.URL(), redisstore.Options{})})
	testenv.Await(t, "three nodes", func() bool { return limiter.Stats().Nodes == 3 })
	leaver.Close()
	testenv.Await(t, "two nodes", func() bool { return limiter.Stats().Nodes == 2 })
	server.Kill()
	expect(t, "half of 6 during an outage", verdicts(t, limiter, storetest.Limit("token_bucket", "a", 6, forever), "k", 4), "AAAR")
}

func TestAnEvictingServerGetsAWarning(t *testing.T) {
	t.Parallel()
	var log journal
	open(t, redistest.Start(t, "maxmemory 100mb", "maxmemory-policy allkeys-lru").URL(), redisstore.Options{Logger: log.logger()})
	testenv.Await(t, "the warning", func() bool { return log.count("allkeys-lru") == 1 })
}
