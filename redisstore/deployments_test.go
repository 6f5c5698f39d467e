package redisstore_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

func nodeOn(t testing.TB, s *redisstore.Store) *headgate.Limiter {
	return newLimiter(t, headgate.Config{Store: s, Timeout: time.Minute, OnFailure: headgate.FailClosed})
}

// wantExact sends requests with two keys, and with one key under two limits in
// either order, through all the nodes at once. None may degrade, and each user
// gets exactly 10.
func wantExact(t *testing.T, nodes ...*headgate.Limiter) {
	t.Helper()
	name := newPrefix()
	ten, other := storetest.Limit("sliding_log", name, 10, forever), storetest.Limit("token_bucket", name+"-other", 1000, forever)
	var admitted [16]atomic.Int64
	var callers sync.WaitGroup
	for _, node := range nodes {
		for u := range admitted {
			callers.Go(func() {
				user := fmt.Sprint("user", u)
				for i := range 15 {
					checks := [][]headgate.Check{{other.For(fmt.Sprint("address", i)), ten.For(user)}, {other.For(user), ten.For(user)}, {ten.For(user)}}[i%3]
					d, _ := node.AllowAll(t.Context(), checks...)
					if d.Err != nil {
						t.Error(d.Err)
						return
					} else if d.Allowed {
						admitted[u].Add(1)
					}
				}
			})
		}
	}
	callers.Wait()
	for u := range admitted {
		expect(t, fmt.Sprint("admitted for user ", u), admitted[u].Load(), 10)
	}
	testenv.Await(t, "the nodes to count each other", func() bool { return nodes[0].Stats().Nodes == len(nodes) })
}

func ownClient(t *testing.T, addr string, options redisstore.Options) *redisstore.Store {
	client := redis.NewClient(&redis.Options{Addr: addr})
	s := redisstore.New(client, options)
	t.Cleanup(func() {
		s.Close()
		client.Close()
	})
	return s
}

func awaitShared(t *testing.T, node *headgate.Limiter) {
	t.Helper()
	testenv.Await(t, "every key to be decided by the store", func() bool {
		for i := range 20 {
			if node.Allow(t.Context(), roomy, fmt.Sprint(i)).Err != nil {
				return false
			}
		}
		return true
	})
}

func TestAPlainURLInClusterMode(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *redistest.Server{
		"one node":        func(t *testing.T) *redistest.Server { return redistest.StartClusterOfOne(t) },
		"three primaries": func(t *testing.T) *redistest.Server { return redistest.StartCluster(t).Primaries[1] },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			var log journal
			options := redisstore.Options{Logger: log.logger()}
			wantExact(t, nodeOn(t, open(t, server.URL(), options)), nodeOn(t, ownClient(t, server.Addr, options)), newNode(t, "redis+cluster://"+server.Addr))
			expect(t, "warnings", log.count("level=WARN")+log.count("level=ERROR"), 0)
		})
	}
}

func TestWhatIsBehindAnAddressIsFoundOutAfterAnOutageAtTheStart(t *testing.T) {
	t.Parallel()
	t.Run("cluster mode", func(t *testing.T) {
		t.Parallel()
		server := redistest.StartClusterOfOne(t)
		server.Kill()
		a, b := newNode(t, server.URL()), nodeOn(t, ownClient(t, server.Addr, redisstore.Options{Logger: new(journal).logger()}))
		expect(t, "while it is down", verdicts(t, a, roomy, "k", 4), "RRRR")
		server.Restart()
		awaitShared(t, a)
		awaitShared(t, b)
		wantExact(t, a, b)
	})
	t.Run("a proxy", func(t *testing.T) {
		t.Parallel()
		proxy := &redistest.Proxy{Addr: testenv.FreeAddr(t), Servers: []*redistest.Server{redistest.Start(t), redistest.Start(t)}}
		a := newNode(t, "redis://"+proxy.Addr)
		proxy.Start(t)
		awaitShared(t, a)
		wantExact(t, a, newNode(t, proxy.URL()))
	})
	t.Run("one server", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		server.Kill()
		s := open(t, server.URL(), redisstore.Options{})
		server.Restart()
		testenv.Await(t, "groups to be atomic", s.Shared(store.Seal{}).SpansKeys)
	})
}

func TestAProxyThatGainsServersIsFoundOut(t *testing.T) {
	t.Parallel()
	proxy := &redistest.Proxy{Addr: testenv.FreeAddr(t), Servers: []*redistest.Server{redistest.Start(t)}}
	stop := proxy.Start(t)
	s := open(t, "redis://"+proxy.Addr, redisstore.Options{})
	node := nodeOn(t, s)
	testenv.Await(t, "one server to be found", s.Shared(store.Seal{}).SpansKeys)
	stop()
	testenv.Await(t, "the outage to show", func() bool { return node.Stats().Degraded })
	proxy.Servers = append(proxy.Servers, redistest.Start(t))
	proxy.Start(t)
	testenv.Await(t, "two servers to be found", func() bool { return !s.Shared(store.Seal{}).SpansKeys() })
	awaitShared(t, node)
	wantExact(t, node)
}

func TestBehindAProxy(t *testing.T) {
	t.Parallel()
	storetest.Run(t, emptyStores(redistest.StartProxy(t, 3).URL()))
}

func TestLimitsAreExactBehindAProxyWhetherOrNotItHashesByTag(t *testing.T) {
	t.Parallel()
	for setting, warnings := range map[string]int{redistest.HashTag: 0, "hash: fnv1a_64": 2} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			// More servers than a batch has rounds, each of which must be sent the scripts.
			proxy := redistest.StartProxy(t, 8, setting)
			var log journal
			options := redisstore.Options{Logger: log.logger()}
			a, b := nodeOn(t, open(t, proxy.URL(), options)), nodeOn(t, open(t, "redis://"+proxy.Addr, options))
			wantExact(t, a, b)
			for _, server := range proxy.Servers {
				server.Do("script", "flush")
			}
			wantExact(t, a, b)
			testenv.Await(t, "the plain URL to be found out", func() bool { return log.count("write redis+proxy://") == 1 })
			testenv.Await(t, "the setting to be named", func() bool { return log.count("hash_tag") == warnings })
			expect(t, "warnings", log.count("level=WARN")+log.count("level=ERROR"), warnings)
		})
	}
}

func TestAProxyWithAPassword(t *testing.T) {
	t.Parallel()
	proxy := &redistest.Proxy{Addr: testenv.FreeAddr(t)}
	for range 2 {
		proxy.Servers = append(proxy.Servers, redistest.Start(t, "requirepass hunter2"))
	}
	proxy.Start(t, "redis_auth: hunter2")
	wantExact(t, newNode(t, "redis+proxy://:hunter2@"+proxy.Addr))
	wantRemedy(t, "redis+proxy://:canary@"+proxy.Addr, "password is wrong")
	wantRemedy(t, "redis+proxy://user:canary@"+proxy.Addr, "no user name")
	wantRemedy(t, proxy.URL(), "needs a password")
}

// failingKeys calls once for each of 60 keys, and lists those that degraded.
func failingKeys(t *testing.T, node *headgate.Limiter) string {
	var keys []string
	for i := range 60 {
		if node.Allow(t.Context(), roomy, fmt.Sprint(i)).Err != nil {
			keys = append(keys, fmt.Sprint(i))
		}
	}
	return strings.Join(keys, " ")
}

func TestAServerLostBehindAProxyFailsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	for lost := range 3 { // one of them holds the heartbeats
		t.Run(fmt.Sprint(lost), func(t *testing.T) {
			t.Parallel()
			proxy := &redistest.Proxy{Addr: testenv.FreeAddr(t), Servers: []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}}
			stop := proxy.Start(t, redistest.HashTag)
			node := newNode(t, proxy.URL())
			expect(t, "failing at first", failingKeys(t, node), "")
			held := len(counterKeys(t, proxy.Servers[lost]))

			proxy.Servers[lost].Kill()
			failing := failingKeys(t, node)
			expect(t, "keys that fail", len(strings.Fields(failing)), held)
			expect(t, "degraded", node.Stats().Degraded, true)
			expect(t, "on a node that starts now", failingKeys(t, newNode(t, "redis://"+proxy.Addr)), failing)

			// The breaker opens on a key of the lost server, and must close all the same.
			stop()
			verdicts(t, node, roomy, strings.Fields(failing)[0], 4)
			proxy.Start(t, redistest.HashTag)
			testenv.Await(t, "the other servers' keys to be shared", func() bool { return failingKeys(t, node) == failing })

			proxy.Servers[lost].Restart()
			awaitShared(t, node)
		})
	}
}

func TestAServerThatStallsBehindAProxyWithATimeoutFailsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, 6, redistest.HashTag, "timeout: 300")
	node := newNode(t, proxy.URL())
	expect(t, "failing at first", failingKeys(t, node), "")
	held := len(counterKeys(t, proxy.Servers[0]))
	proxy.Servers[0].Pause()
	expect(t, "keys that fail", len(strings.Fields(failingKeys(t, node))), held)
}
