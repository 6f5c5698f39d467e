package redistest

import (
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// PrimaryName is what the sentinels call their primary.
const PrimaryName = "main"

// Sentinel is a primary, its replica and three sentinels, as they started.
type Sentinel struct {
	Primary, Replica *Server
	Sentinels        []*Server
}

// StartSentinel runs a group that is ready to fail over.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	group := &Sentinel{Primary: Start(t)}
	group.Replica = Start(t, "replicaof 127.0.0.1 "+group.Primary.Port())
	testenv.Await(t, "the replica to sync", func() bool { return group.Replica.Says("master_link_status:up", "info", "replication") })
	for range 3 {
		group.Sentinels = append(group.Sentinels, startOn(t, testenv.FreeAddr(t), []string{"--sentinel"}, []string{
			"sentinel monitor " + PrimaryName + " 127.0.0.1 " + group.Primary.Port() + " 2",
			"sentinel down-after-milliseconds " + PrimaryName + " 1500",
			"sentinel failover-timeout " + PrimaryName + " 3000",
		}))
	}
	for _, s := range group.Sentinels {
		testenv.Await(t, "the sentinels to meet", func() bool { return s.Says("slaves=1,sentinels=3", "info", "sentinel") })
	}
	return group
}

// URL is the group's address as redisstore.Open takes it.
func (g *Sentinel) URL() string {
	return "redis+sentinel://" + strings.Join(addrs(g.Sentinels), ",") + "/" + PrimaryName
}

// Names reports whether every sentinel gives the server as the primary.
func (g *Sentinel) Names(primary *Server) bool {
	for _, s := range g.Sentinels {
		if !s.Says("address="+primary.Addr+",", "info", "sentinel") {
			return false
		}
	}
	return true
}

// AwaitReplicated waits until the replica has every write made so far.
func (g *Sentinel) AwaitReplicated() {
	g.Primary.Do("set", "replicated", "yes")
	testenv.Await(g.Primary.t, "replication", func() bool { return g.Replica.Says("yes", "get", "replicated") })
}
