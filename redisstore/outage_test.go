package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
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

const (
	timeout = 400 * time.Millisecond
	// leeway is for a busy machine. go-redis on its own would wait 5 s.
	leeway   = 1500 * time.Millisecond
	recovery = 2 * time.Second
)

var roomy = storetest.Limit("token_bucket", "roomy", 1e9, forever)

// underLoad keeps callers busy until the test ends or stop is called, and holds
// each call to its timeout.
func underLoad(t *testing.T, limiter *headgate.Limiter) (stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for i := caller; ctx.Err() == nil; i += 8 {
				started := time.Now()
				limiter.AllowAll(ctx, roomy.For(fmt.Sprint(i%500)), roomy.For("site"))
				if took := time.Since(started); took > timeout+leeway {
					t.Errorf("a call took %v", took)
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	stop = func() {
		cancel()
		callers.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func awaitDegraded(t *testing.T, limiter *headgate.Limiter) {
	t.Helper()
	testenv.Await(t, "the breaker to open", func() bool { return limiter.Stats().Degraded })
}

func awaitWriteBack(t *testing.T, limiter *headgate.Limiter) {
	t.Helper()
	testenv.Await(t, "the write-back", func() bool { return limiter.Stats().WriteBackPending == 0 })
}

func expectRecovery(t *testing.T, limiter *headgate.Limiter, key string) {
	t.Helper()
	back := time.Now()
	testenv.Await(t, "shared limiting", func() bool { return limiter.Allow(t.Context(), roomy, key).Err == nil })
	if took := time.Since(back); took > recovery {
		t.Errorf("shared limiting resumed after %v", took)
	}
}

func expectFailureModes(t *testing.T, limiter *headgate.Limiter, name, key string) {
	t.Helper()
	limit := storetest.Limit("sliding_log", name, 4, forever)
	expect(t, "local, on one of 2 nodes", verdicts(t, limiter, limit, key, 3), "AAR")
	expect(t, "allow", verdicts(t, limiter, limit.WithFailureMode(headgate.FailOpen), key, 5), "AAAAA")
	d := limiter.Allow(t.Context(), limit.WithFailureMode(headgate.FailClosed), key)
	expect(t, "deny", d.Reason == headgate.StoreDown && errors.Is(d.Err, headgate.ErrStoreDown), true)
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// It counts goroutines, so it does not run in parallel.
func TestOutagesOfOneServer(t *testing.T) {
	server := redistest.Start(t)
	server.Do("ping")
	goroutines, heap := runtime.NumGoroutine(), liveHeap()
	var log journal
	store := open(t, server.URL(), redisstore.Options{Logger: log.logger()})
	limiter := newLimiter(t, headgate.Config{Store: store, Timeout: timeout, Nodes: 2})
	stop := underLoad(t, limiter)
	for i, outage := range []struct {
		name       string
		start, end func()
	}{{"stopped", server.Pause, server.Resume}, {"killed", server.Kill, server.Restart}} {
		outage.start()
		awaitDegraded(t, limiter)
		expectFailureModes(t, limiter, outage.name, "k")
		outage.end()
		expectRecovery(t, limiter, "k")
		server.Do("script", "flush")
		awaitWriteBack(t, limiter)
		expect(t, outage.name+", the outage's charges", verdicts(t, limiter, storetest.Limit("sliding_log", outage.name, 8, forever), "k", 2), "+-")
		expect(t, "log lines", [2]int{log.count("store degraded"), log.count("store recovered")}, [2]int{i + 1, i + 1})
	}
	server.Kill()
	expect(t, "a limit that was used up stays so in the next outage", verdicts(t, limiter, storetest.Limit("sliding_log", "stopped", 4, forever), "k", 1), "R")

	stop()
	limiter.Close()
	store.Close()
	testenv.Await(t, "goroutines to end", func() bool { return runtime.NumGoroutine() <= goroutines })
	if after := liveHeap(); after > heap+4<<20 {
		t.Errorf("the heap grew from %d to %d", heap, after)
	}
}

func TestStartingWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Kill()
	limiter := newLimiter(t, headgate.Config{Store: open(t, server.URL(), redisstore.Options{}), Timeout: timeout, Nodes: 2})
	awaitDegraded(t, limiter) // with no traffic
	expectFailureModes(t, limiter, "a", "k")
	limit := storetest.Limit("token_bucket", "b", 10, forever)
	expect(t, "above the share", limiter.AllowN(t.Context(), limit, "k", 6).Reason, headgate.StoreDown)
	d, _ := limiter.AllowAll(t.Context(), limit.For("k"), limit.WithFailureMode(headgate.FailClosed).For("other"))
	expect(t, "a group with a limit that denies", d.Reason, headgate.StoreDown)
	expect(t, "which charges no share", limiter.Peek(t.Context(), limit, "k", 1).Remaining, 5)
	expect(t, "Charge reports it", errors.Is(limiter.Charge(t.Context(), limit, "k", 1), headgate.ErrStoreDown), true)
	server.Restart()
	expectRecovery(t, limiter, "k")
}

func TestAClientWithoutDeadlinesThatNeverHearsBack(t *testing.T) {
	t.Parallel()
	var tap tap
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr, Dialer: tap.dial, ReadTimeout: -1, WriteTimeout: -1})
	limiter := onClient(t, client, headgate.Config{Timeout: timeout, OnFailure: headgate.FailOpen})
	expectRecovery(t, limiter, "k")
	tap.swallow.Store(1 << 30)
	started := time.Now()
	for range 100 {
		expect(t, "answer", verdicts(t, limiter, roomy, "k", 1), "A")
	}
	if took := time.Since(started); took > 3*timeout+leeway {
		t.Errorf("100 calls took %v: only the first few should wait", took)
	}
	tap.swallow.Store(tap.dialed.Load()) // only new connections work
	expectRecovery(t, limiter, "k")
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	limiter := newLimiter(t, headgate.Config{Store: open(t, group.URL(), redisstore.Options{}), Timeout: timeout, Nodes: 2})
	expectRecovery(t, limiter, "k")
	limit := storetest.Limit("token_bucket", "a", 3, forever)
	expect(t, "before", verdicts(t, limiter, limit, "k", 2), "++")
	group.AwaitReplicated()
	underLoad(t, limiter)

	group.Primary.Kill()
	awaitDegraded(t, limiter)
	expectFailureModes(t, limiter, "b", "k")
	testenv.Await(t, "the failover", func() bool { return group.Names(group.Replica) })
	expectRecovery(t, limiter, "k")
	expect(t, "after", verdicts(t, limiter, limit, "k", 2), "+-")
}

// One name leads to whichever server is the primary, as with a managed service.
func TestADemotedPrimary(t *testing.T) {
	t.Parallel()
	old, promoted := redistest.Start(t), redistest.Start(t)
	var (
		tap     tap
		current atomic.Pointer[redistest.Server]
	)
	current.Store(old)
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return tap.dial(ctx, network, current.Load().Addr)
	}
	limiter := onClient(t, redis.NewClient(&redis.Options{Addr: old.Addr, Dialer: dial}), headgate.Config{Timeout: timeout})
	underLoad(t, limiter)
	expectRecovery(t, limiter, "k")
	current.Store(promoted)
	old.Do("replicaof", "127.0.0.1", promoted.Port())
	expectRecovery(t, limiter, "k")
	expect(t, "the new primary counts", len(counterKeys(t, promoted)) > 0, true)
}

// keyOn finds a key whose counters a primary holds, and their slot.
func keyOn(t *testing.T, limiter *headgate.Limiter, primary *redistest.Server) (key string, slot int) {
	for i := 0; ; i++ {
		key = fmt.Sprint(primary.Port(), "/", i)
		primary.Do("flushall")
		testenv.Await(t, "the Cluster", func() bool { return limiter.Allow(t.Context(), roomy, key).Err == nil })
		if keys := counterKeys(t, primary); len(keys) == 1 {
			return key, int(primary.Do("cluster", "keyslot", keys[0]).(int64))
		}
	}
}

func TestClusterResharding(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	node := newNode(t, cluster.URL())
	key, slot := keyOn(t, node, cluster.Primaries[0])
	log, window := storetest.Limit("sliding_log", "a", 1e6, forever), storetest.Limit("token_bucket", "b", 1000, forever)
	must(t, node.Charge(t.Context(), window, key, 1))

	var (
		callers  sync.WaitGroup
		moving   atomic.Bool
		admitted atomic.Int64
	)
	moving.Store(true)
	for range 8 {
		callers.Go(func() {
			for moving.Load() {
				d, _ := node.AllowAll(t.Context(), log.For(key), window.For(key).WithCost(0))
				if !d.Allowed {
					t.Errorf("while the slot moved: %+v", d)
					return
				}
				admitted.Add(1)
			}
		})
	}
	for i := range 6 {
		seen := admitted.Load()
		testenv.Await(t, "traffic", func() bool { return admitted.Load() > seen+20 || t.Failed() })
		cluster.MoveSlot(slot, cluster.Primaries[i%3], cluster.Primaries[(i+1)%3])
	}
	moving.Store(false)
	callers.Wait()
	expect(t, "used", 1e6-node.Peek(t.Context(), log, key, 1).Remaining, admitted.Load())
}

func TestAClusterLosesAShard(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	cluster.AddReplicas()
	limiter := newLimiter(t, headgate.Config{Store: open(t, cluster.URL(), redisstore.Options{}), Timeout: timeout, Nodes: 2})
	lost, _ := keyOn(t, limiter, cluster.Primaries[0])
	healthy, _ := keyOn(t, limiter, cluster.Primaries[1])
	meter := headgate.LeakyBucket("meter", headgate.Per(1, forever), 0)
	limiter.Allow(t.Context(), meter, healthy)
	underLoad(t, limiter)

	cluster.Replicas[0].Pause() // so that the outage lasts until the test ends it
	cluster.Primaries[0].Pause()
	_, both := limiter.AllowAll(t.Context(), roomy.For(lost), meter.For(healthy))
	expect(t, "a leaky bucket, asked after the stalled shard", both[1].Reason == headgate.OverLimit && both[1].Err == nil, true)
	awaitDegraded(t, limiter)
	testenv.Await(t, "the Cluster to notice", func() bool { return cluster.Primaries[1].Says("master,fail ", "cluster", "nodes") })
	expectFailureModes(t, limiter, "a", lost)
	limit := storetest.Limit("sliding_log", "b", 4, forever)
	d, each := limiter.AllowAll(t.Context(), limit.For(healthy), limit.WithFailureMode(headgate.FailClosed).For(lost))
	expect(t, "a group on both shards", d.Reason == headgate.StoreDown && each[0].Err == nil && each[0].Remaining == 4, true)
	expect(t, "the healthy shard", verdicts(t, limiter, limit, healthy, 5), "++++-")

	cluster.Primaries[0].Kill()
	cluster.Replicas[0].Resume()
	for _, s := range []*redistest.Server{cluster.Replicas[0], cluster.Primaries[1], cluster.Primaries[2], cluster.Replicas[1], cluster.Replicas[2]} {
		testenv.Await(t, "the failover", func() bool {
			return s.Says("cluster_slots_ok:16384", "cluster", "info") && cluster.Replicas[0].Says("role:master", "info", "replication")
		})
	}
	expectRecovery(t, limiter, lost)
	expect(t, "the shard's new primary", verdicts(t, limiter, limit, lost, 5), "++++-")
	awaitWriteBack(t, limiter)
	expect(t, "the outage's charges", verdicts(t, limiter, storetest.Limit("sliding_log", "a", 8, forever), lost, 2), "+-")
	testenv.Await(t, "every breaker to close", func() bool { return !limiter.Stats().Degraded })
}
