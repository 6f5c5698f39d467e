package redisstore_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

func TestNoCallFailsOrCountsTwiceWhileTheCredentialsChange(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (string, []*redistest.Server){
		"one server": func(t *testing.T) (string, []*redistest.Server) {
			s := redistest.Start(t)
			return s.URL(), []*redistest.Server{s}
		},
		"a Cluster": func(t *testing.T) (string, []*redistest.Server) {
			c := redistest.StartCluster(t)
			return c.URL(), c.Primaries
		},
		"a Cluster at a plain URL": func(t *testing.T) (string, []*redistest.Server) {
			c := redistest.StartCluster(t)
			return c.Primaries[0].URL(), c.Primaries
		},
		"Sentinel": func(t *testing.T) (string, []*redistest.Server) {
			g := redistest.StartSentinel(t)
			return g.URL(), []*redistest.Server{g.Primary}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, servers := start(t)
			addUser := func(user string) {
				for _, server := range servers {
					server.Do("acl", "setuser", user, "on", ">canary", "~*", "+@all")
				}
			}
			as := func(user string) string { return strings.Replace(url, "://", "://"+user+":canary@", 1) }
			addUser("old")
			var log journal
			s := open(t, as("old"), redisstore.Options{Logger: log.logger()})
			node, limit := nodeOn(t, s), storetest.Limit("sliding_log", "a", 1_000_000, forever)

			var stop atomic.Bool
			var callers sync.WaitGroup
			for _, key := range []string{"a", "b", "c"} {
				callers.Go(func() {
					for left := limit.Capacity() - 1; !stop.Load(); left-- {
						if d := node.Allow(t.Context(), limit, key); d.Err != nil || d.Remaining != left {
							t.Errorf("want %d left, got %+v", left, d)
							return
						}
						time.Sleep(time.Millisecond)
					}
				})
			}
			defer callers.Wait()
			defer stop.Store(true)

			must(t, s.SetURL(as("new")))
			testenv.Await(t, "a warning", func() bool { return log.count("does not work yet") == 1 })
			addUser("new")
			testenv.Await(t, "the change", func() bool { return log.count("is in use") == 1 })
			stop.Store(true)
			callers.Wait()
			for _, server := range servers {
				server.Do("acl", "deluser", "old") // which closes its connections
			}
			wantExact(t, node)
			expect(t, "passwords in the log", log.count("canary"), 0)
		})
	}
}

func TestSetURLRecoversAStoreAndMovesIt(t *testing.T) {
	t.Parallel()
	first, second := redistest.Start(t, "requirepass new"), redistest.StartProxy(t, 2)
	s := open(t, "redis://:old@"+first.Addr, redisstore.Options{})
	node := nodeOn(t, s)
	expect(t, "with the old password", verdicts(t, node, roomy, "k", 4), "RRRR")
	if s.SetURL("nonsense") == nil {
		t.Error("a malformed URL was accepted")
	}
	must(t, s.SetURL("redis://:mistyped@"+first.Addr))
	must(t, s.SetURL("redis://:new@"+first.Addr))
	awaitShared(t, node)

	must(t, s.SetURL("redis://"+second.Addr))
	testenv.Await(t, "the move", func() bool {
		verdicts(t, node, roomy, "k", 1)
		return len(counterKeys(t, second.Servers[0]))+len(counterKeys(t, second.Servers[1])) > 0
	})
	wantExact(t, node, newNode(t, second.URL()))

	must(t, s.Close())
	must(t, s.SetURL(first.URL()))
	if ownClient(t, first.Addr, redisstore.Options{Logger: new(journal).logger()}).SetURL(first.URL()) == nil {
		t.Error("a caller's own client was replaced")
	}
}
