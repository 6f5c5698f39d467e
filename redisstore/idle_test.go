package redisstore_test

import (
	"slices"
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

// These nodes decide nothing, so no breaker tells them of a failover.

// replicated is servers that can lose a primary.
type replicated struct {
	primaries, replicas []*redistest.Server
	join                func() *redisstore.Store
}

func onEachReplicated(t *testing.T, test func(*testing.T, replicated)) {
	t.Parallel()
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		group := redistest.StartSentinel(t)
		test(t, replicated{[]*redistest.Server{group.Primary}, []*redistest.Server{group.Replica}, func() *redisstore.Store {
			return open(t, group.URL(), redisstore.Options{})
		}})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := redistest.StartCluster(t)
		cluster.AddReplicas()
		test(t, replicated{cluster.Primaries, cluster.Replicas, func() *redisstore.Store {
			// As Open's client, but that would find the new primary itself after a minute.
			client := redis.NewClusterClient(&redis.ClusterOptions{
				Addrs: cluster.Addrs(), ContextTimeoutEnabled: true, MaxRetries: -1, DialerRetries: 1, ClusterStateReloadInterval: time.Hour,
			})
			node := redisstore.New(client, redisstore.Options{})
			t.Cleanup(func() {
				node.Close()
				client.Close()
			})
			return node
		}})
	})
}

// holder is the primary that holds the keys, once its replica has them.
func (r replicated) holder(t *testing.T, pattern string, keys int) *redistest.Server {
	holds := func(s *redistest.Server) bool { return len(s.Do("keys", pattern).([]any)) == keys }
	testenv.Await(t, "replication", func() bool { return slices.ContainsFunc(r.replicas, holds) })
	return r.primaries[slices.IndexFunc(r.primaries, holds)]
}

func TestAnIdleNodeReachesTheRecordsAfterAFailover(t *testing.T) {
	onEachReplicated(t, func(t *testing.T, servers replicated) {
		u, list := storetest.RecordsClient{T: t, Records: servers.join().Shared(store.Seal{}).Records()}, store.List{Name: "changes", Most: 2}
		expires := u.Read(list, "").Now + 3_600_000
		before, after := store.Record{Name: "a", Written: 1, Expires: expires}, store.Record{Name: "b", Written: 2, Expires: expires}
		_ = u.Post(list, before)
		servers.holder(t, "*changes*", 3).Kill()
		u.Want(list, before)
		_ = u.Post(list, after)
		u.Want(list, before, after)
	})
}

func TestAnIdleNodeCountsTheFleetAfterAFailover(t *testing.T) {
	onEachReplicated(t, func(t *testing.T, servers replicated) {
		limiter := newLimiter(t, headgate.Config{Store: servers.join()})
		servers.holder(t, "*nodes", 1).Pause()
		servers.join()
		testenv.Await(t, "two nodes", func() bool { return limiter.Stats().Nodes == 2 })
	})
}
