package envoy_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/filestore"
	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/pgstore"
)

// users lists n descriptors of different users, each followed by suffix.
func users(group string, n int, suffix string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "user=%s%d%s ", group, i, suffix)
	}
	return text.String()
}

func times(n int, word string) string { return strings.Repeat(" "+word, n) }

func TestACallMayHave256Descriptors(t *testing.T) {
	for name, open := range map[string]func(*testing.T) headgate.Store{
		"memory":    func(*testing.T) headgate.Store { return nil },
		"Redis":     func(t *testing.T) headgate.Store { return openRedis(t, redistest.Start(t).URL()) },
		"Cluster":   func(t *testing.T) headgate.Store { return openRedis(t, redistest.StartCluster(t).URL()) },
		"twemproxy": func(t *testing.T) headgate.Store { return openRedis(t, redistest.StartProxy(t, 2).URL()) },
		"PostgreSQL": func(t *testing.T) headgate.Store {
			store, err := pgstore.Open(pgtest.Start(t).URL(), pgstore.Options{})
			must(t, err)
			t.Cleanup(func() { store.Close() })
			return store
		},
		"state directory": func(t *testing.T) headgate.Store {
			store, err := filestore.Open(t.TempDir(), filestore.Options{})
			must(t, err)
			t.Cleanup(func() { store.Close() })
			return store
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := open(t)
			charged := start(t, store, configDir(t, chargedConfig), envoy.Options{})
			charged.expect(
				users("a", 256, "")+"-> OK"+times(256, "1"),
				users("a", 255, "")+"user=a255#2 -> OVER_LIMIT"+times(255, "0")+" over",
				users("a", 256, "#-1")+"-> OK"+times(255, "1")+" 0",
			)
			// The descriptor that refuses comes last, then first, so that it is in either part of the group.
			free := start(t, store, configDir(t, freeConfig), envoy.Options{})
			free.expect(
				users("b", 255, "")+"site#11 -> OVER_LIMIT"+times(255, "2")+" over",
				"site#11 "+users("b", 255, "")+"-> OVER_LIMIT over"+times(255, "2"),
				users("b", 255, "")+"site -> OK"+times(255, "1")+" 9",
				users("b", 65, "")+"-> OK"+times(65, "0"),
			)
			wantMetrics(t, charged.Service, "degraded_calls_total 0")
			wantMetrics(t, free.Service, "degraded_calls_total 0")
		})
	}
}

func TestALargeCallInAnOutageIsCountedAndWrittenBack(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for calls that outlast the store
		database := new(remotetest.Database)
		cutOff := database.NewNode(t, nil)
		dir := configDir(t, "{domain: d, descriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 5}}]}")
		node := func(store headgate.Store) *fixture {
			limiter := headgate.New(headgate.Config{Store: store, Nodes: 1})
			t.Cleanup(func() { limiter.Close() })
			service, err := envoy.New(engineOn(limiter), dir, envoy.Options{})
			must(t, err)
			return &fixture{Service: service, t: t}
		}
		first, second := node(cutOff), node(database.NewNode(t, nil))
		synctest.Wait()
		cutOff.Set(remotetest.Faults{LoseRequests: true})
		for range 20 { // so that the breaker opens, and the large call is known not to have been sent
			first.send(request("d", "user=other"))
			time.Sleep(100 * time.Millisecond)
		}
		first.expect(users("a", 256, "") + "-> OK" + times(256, "4"))
		cutOff.Set(remotetest.Faults{})
		time.Sleep(time.Minute)
		second.expect(users("a", 256, "") + "-> OK" + times(256, "3"))
	})
}
