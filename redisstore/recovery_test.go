package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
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

func admittedOf(t *testing.T, limiter *headgate.Limiter, limit headgate.Limit, key string, tries int) (n int) {
	for range tries {
		if limiter.Allow(t.Context(), limit, key).Allowed {
			n++
		}
	}
	return n
}

// onEachTopology gives a test a URL, and the servers behind it.
func onEachTopology(t *testing.T, test func(t *testing.T, url string, servers []*redistest.Server)) {
	t.Parallel()
	t.Run("one server", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		test(t, server.URL(), []*redistest.Server{server})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := redistest.StartCluster(t, "cluster-node-timeout 60000")
		test(t, cluster.URL(), cluster.Primaries)
	})
}

func TestAStallForgivesNothing(t *testing.T) {
	onEachTopology(t, func(t *testing.T, url string, servers []*redistest.Server) {
		store := open(t, url, redisstore.Options{})
		limiter, other := newLimiter(t, headgate.Config{Store: store, Timeout: timeout, Nodes: 2}), newNode(t, url)
		awaitJoined(t, store)
		lockedOut, paused := storetest.Limit("sliding_log", "login", 5, forever), storetest.Limit("leaky_bucket", "vendor", 5, forever)
		must(t, other.Block(t.Context(), lockedOut, "k", time.Hour))
		expect(t, "locked out", verdicts(t, limiter, lockedOut, "k", 1), "-")
		for _, algorithm := range limits.Algorithms {
			must(t, limiter.Charge(t.Context(), storetest.Limit(algorithm, "quota", 100, forever), "k", 60))
		}

		for _, s := range servers {
			s.Pause()
		}
		for range 3 {
			limiter.Peek(t.Context(), roomy, "k", 1) // so that no charge is sent and left unanswered
		}
		awaitDegraded(t, limiter)
		expect(t, "guesses while locked out", verdicts(t, limiter, lockedOut, "k", 2), "RR")
		expect(t, "a pause", errors.Is(limiter.Block(t.Context(), paused, "k", time.Hour), headgate.ErrStoreDown), true)
		for _, algorithm := range limits.Algorithms {
			expect(t, algorithm+", half of what was left", admittedOf(t, limiter, storetest.Limit(algorithm, "quota", 100, forever), "k", 50), 20)
		}
		for _, s := range servers {
			s.Resume()
		}

		awaitWriteBack(t, limiter)
		for _, algorithm := range limits.Algorithms {
			expect(t, algorithm+", left for the fleet", admittedOf(t, other, storetest.Limit(algorithm, "quota", 100, forever), "k", 50), 20)
		}
		expect(t, "the pause, on another node", other.Allow(t.Context(), paused, "k").Reason, headgate.Blocked)
	})
}

func TestAWriteBackWhoseReplyIsLostActsOnce(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var (
		tap  tap
		down atomic.Bool
	)
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		if down.Load() {
			return nil, errors.New("connection refused")
		}
		return tap.dial(ctx, network, addr)
	}
	limiter := onClient(t, redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: dial, DialerRetries: 1}), headgate.Config{Timeout: time.Minute})
	limit := storetest.Limit("fixed_window", "a", 100, forever)
	down.Store(true)
	server.Do("client", "kill", "type", "normal")
	awaitDegraded(t, limiter)
	expect(t, "admitted", admittedOf(t, limiter, limit, "k", 10), 10)

	tap.loseReplyTo.Store(new("\x06\x09")) // a Claim on a concurrency limit
	down.Store(false)
	awaitWriteBack(t, limiter)
	expect(t, "a reply was lost", tap.loseReplyTo.Load(), nil)
	expect(t, "left", newNode(t, server.URL()).Peek(t.Context(), limit, "k", 1).Remaining, 90)
}

func TestOverloadDoesNotSpendAQuotaAgain(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	limiter := newLimiter(t, headgate.Config{Store: open(t, server.URL(), redisstore.Options{}), Timeout: time.Minute, OnFailure: headgate.FailOpen})
	quota := headgate.FixedWindow("monthly", headgate.Per(50, forever))
	var spent, filler []headgate.Check
	for i := range 64 {
		must(t, limiter.Charge(t.Context(), quota, fmt.Sprint(i), 50))
		spent, filler = append(spent, quota.For(fmt.Sprint(i))), append(filler, roomy.For(fmt.Sprint(i)))
	}
	server.Pause()
	var (
		callers    sync.WaitGroup
		overflowed atomic.Bool
	)
	for range 400 {
		callers.Go(func() {
			if d, _ := limiter.AllowAll(t.Context(), filler...); d.Degraded() {
				overflowed.Store(true)
			}
		})
	}
	testenv.Await(t, "the queue to overflow", overflowed.Load)
	for _, check := range spent {
		if d, _ := limiter.AllowAll(t.Context(), check); d.Allowed || !d.Degraded() {
			t.Fatalf("got %+v", d)
		}
	}
	server.Resume()
	callers.Wait()
}

func TestAFullServerDecidesTheKeysThatItHas(t *testing.T) {
	onEachTopology(t, func(t *testing.T, url string, servers []*redistest.Server) {
		setMemory := func(bytes int) {
			for _, s := range servers {
				s.Do("config", "set", "maxmemory", bytes)
			}
		}
		countKeys := func() (n int) {
			for _, s := range servers {
				n += len(counterKeys(t, s))
			}
			return n
		}
		var log journal
		store := open(t, url, redisstore.Options{Logger: log.logger()})
		limiter := newLimiter(t, headgate.Config{Store: store, Timeout: time.Minute, Nodes: 2})
		site := storetest.Limit("fixed_window", "site", 1000, forever)
		must(t, limiter.Charge(t.Context(), site, "", 1))
		for _, algorithm := range limits.Algorithms {
			must(t, limiter.Charge(t.Context(), storetest.Limit(algorithm, "a", 4, forever), "customer", 1))
		}
		setMemory(1)
		keys := countKeys()

		for _, algorithm := range limits.Algorithms {
			limit := storetest.Limit(algorithm, "a", 4, forever)
			allow, deny := limit.WithFailureMode(headgate.FailOpen), limit.WithFailureMode(headgate.FailClosed)
			expect(t, algorithm+", a known key under deny", verdicts(t, limiter, deny, "customer", 2), "++")
			expect(t, algorithm+", a known key under allow", verdicts(t, limiter, allow, "customer", 2), "+-")
			expect(t, algorithm+", a new key under allow", verdicts(t, limiter, allow, "invented", 3), "AAR")
			d, _ := limiter.AllowAll(t.Context(), site.For(""), deny.For("invented too"))
			expect(t, algorithm+", a new key under deny", d.Reason, headgate.StoreDown)
			d, each := limiter.AllowAll(t.Context(), site.For(""), limit.For("new"))
			expect(t, algorithm+", a new key beside a known one", d.Allowed && each[0].Err == nil && each[1].Degraded(), true)
		}
		expect(t, "what the site was charged", limiter.Peek(t.Context(), site, "", 1).Remaining, 1000-1-5)
		expect(t, "counters", countKeys(), keys)

		// Its counter for the second has expired, as most do between a customer's calls.
		second := storetest.Limit("token_bucket", "second", 4, time.Second).WithFailureMode(headgate.FailClosed)
		d, _ := limiter.AllowAll(t.Context(), second.For("customer"), storetest.Limit("fixed_window", "a", 10, forever).For("customer"))
		expect(t, "a known key's other counter", d.Allowed && d.Err == nil, true)

		expect(t, "degraded", limiter.Stats().Degraded, true)
		testenv.Await(t, "a log line", func() bool { return log.count("the store is full") == 1 })
		counter := newLimiter(t, headgate.Config{Store: open(t, url, redisstore.Options{})})
		testenv.Await(t, "heartbeats to count both nodes", func() bool { return counter.Stats().Nodes == 2 })

		setMemory(0)
		awaitWriteBack(t, limiter)
		for _, algorithm := range limits.Algorithms {
			expect(t, algorithm+", once there is room", verdicts(t, limiter, storetest.Limit(algorithm, "a", 4, forever), "invented", 3), "++-")
		}
	})
}

func TestAStoreThatFailsSomeCallsIsVisible(t *testing.T) {
	t.Parallel()
	var (
		tap tap
		log journal
	)
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr, Dialer: tap.dial})
	defer client.Close()
	store := redisstore.New(client, redisstore.Options{Logger: log.logger()})
	defer store.Close()
	awaitJoined(t, store)
	limiter := newLimiter(t, headgate.Config{Store: store, Timeout: time.Minute})
	for range 5 {
		tap.loseReplyTo.Store(new(counterMark))
		expect(t, "answers", verdicts(t, limiter, roomy, "k", 2), "A+")
	}
	expect(t, "degraded", limiter.Stats().Degraded, true)
	testenv.Await(t, "recovery", func() bool { return log.count("answering every call again") == 1 })
	expect(t, "degraded afterwards", limiter.Stats().Degraded, false)
	expect(t, "warnings", log.count("failing some calls"), 1)
	expect(t, "calls left out of the write-back", limiter.Stats().WriteBackUnanswered, 5)
}

// The times are five times those of a store in another region, and a run may be
// repeated, so that a busy machine changes nothing. With two lanes, every run fails.
func TestADistantServerDegradesNothing(t *testing.T) {
	t.Parallel()
	cluster, links := redistest.StartCluster(t), map[string]string{}
	for _, addr := range cluster.Addrs() {
		links[addr] = redistest.StartLink(t, addr, 150*time.Millisecond).Addr
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: cluster.Addrs(), PoolSize: 32, ContextTimeoutEnabled: true,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, links[addr])
		},
	})
	distant := open(t, "redis://"+redistest.StartLink(t, redistest.Start(t).Addr, 350*time.Millisecond).Addr, redisstore.Options{})
	awaitJoined(t, distant)
	config := headgate.Config{Store: distant, Timeout: 500 * time.Millisecond}
	paced := headgate.LeakyBucket("paced", headgate.Per(1e6, time.Second), 1e6)
	degradedOf := func(limiter *headgate.Limiter) int64 {
		var (
			callers  sync.WaitGroup
			degraded atomic.Int64
		)
		for i := range 300 {
			callers.Go(func() {
				if d, _ := limiter.AllowAll(t.Context(), paced.For("k"), roomy.For(fmt.Sprint(i))); d.Degraded() {
					degraded.Add(1)
				}
			})
			time.Sleep(5 * time.Millisecond)
		}
		callers.Wait()
		t.Log(degraded.Load(), "of 300 calls were degraded")
		return degraded.Load()
	}
	for name, limiter := range map[string]*headgate.Limiter{"one server": newLimiter(t, config), "cluster": onClient(t, client, config)} {
		if !slices.ContainsFunc([]int{1, 2, 3}, func(int) bool { return degradedOf(limiter) == 0 }) {
			t.Errorf("%s: calls were degraded in each of three runs", name)
		}
	}
}
