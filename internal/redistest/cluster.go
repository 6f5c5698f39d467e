package redistest

import (
	"strconv"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// Slots is the number of hash slots in a Cluster.
const Slots = 16384

// Cluster is three primaries. Primary i holds the ith third of the slots.
type Cluster struct {
	Primaries []*Server
	Replicas  []*Server // one for each primary, after AddReplicas

	t        testing.TB
	settings []string
}

// StartCluster runs a Cluster that goes on serving when it loses a shard.
func StartCluster(t testing.TB, settings ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, settings: append([]string{
		"cluster-enabled yes", "cluster-node-timeout 2000", "cluster-require-full-coverage no", "cluster-allow-replica-migration no",
	}, settings...)}
	for i := range 3 {
		s := c.startNode()
		s.addSlots(i*Slots/3, (i+1)*Slots/3)
		s.Do("cluster", "set-config-epoch", i+1)
		c.join(s)
		c.Primaries = append(c.Primaries, s)
	}
	c.AwaitHealthy()
	return c
}

// StartClusterOfOne runs a server in cluster mode that holds every slot, which is
// how ElastiCache Serverless looks to a client.
func StartClusterOfOne(t testing.TB, settings ...string) *Server {
	t.Helper()
	s := startOn(t, testenv.FreeAddrPair(t, 10000), nil, append([]string{"cluster-enabled yes"}, settings...))
	s.addSlots(0, Slots)
	testenv.Await(t, "the Cluster to form", func() bool { return s.Says("cluster_state:ok", "cluster", "info") })
	return s
}

func (s *Server) addSlots(first, end int) {
	command := []any{"cluster", "addslots"}
	for slot := first; slot < end; slot++ {
		command = append(command, slot)
	}
	s.Do(command...)
}

// startNode finds a port whose cluster bus, 10000 higher, is free too.
func (c *Cluster) startNode() *Server {
	c.t.Helper()
	return startOn(c.t, testenv.FreeAddrPair(c.t, 10000), nil, c.settings)
}

func (c *Cluster) join(s *Server) {
	for _, other := range c.Primaries {
		s.Do("cluster", "meet", "127.0.0.1", other.Port())
	}
}

// ID is a Cluster node's name.
func (s *Server) ID() string { return s.Do("cluster", "myid").(string) }

// AddReplicas gives each primary a replica that can take over from it.
func (c *Cluster) AddReplicas() {
	c.t.Helper()
	for _, primary := range c.Primaries {
		replica, id := c.startNode(), primary.ID()
		c.join(replica)
		testenv.Await(c.t, "a replica to join", func() bool { return replica.Says("OK", "cluster", "replicate", id) })
		c.Replicas = append(c.Replicas, replica)
	}
	for _, replica := range c.Replicas {
		testenv.Await(c.t, "a replica to sync", func() bool { return replica.Says("master_link_status:up", "info", "replication") })
	}
	c.AwaitHealthy()
}

// AwaitHealthy waits until every node knows every other, and serves.
func (c *Cluster) AwaitHealthy() {
	c.t.Helper()
	nodes := c.Nodes()
	for _, s := range nodes {
		testenv.Await(c.t, "the Cluster to form", func() bool {
			list, _ := s.Client.ClusterNodes(c.t.Context()).Result()
			return strings.Count(list, " connected") == len(nodes) && strings.Count(list, "slave") == len(c.Replicas) &&
				s.Says("cluster_state:ok", "cluster", "info") && s.Says("cluster_slots_ok:"+strconv.Itoa(Slots), "cluster", "info")
		})
	}
}

// Nodes lists the primaries, then the replicas.
func (c *Cluster) Nodes() []*Server { return append(c.Primaries[:3:3], c.Replicas...) }

// Addrs lists the primaries' addresses.
func (c *Cluster) Addrs() []string { return addrs(c.Primaries) }

// URL is the Cluster's address as redisstore.Open takes it.
func (c *Cluster) URL() string { return "redis+cluster://" + strings.Join(c.Addrs(), ",") }

// MoveSlot migrates a slot and its keys, as a resharding does.
func (c *Cluster) MoveSlot(slot int, from, to *Server) {
	c.t.Helper()
	to.Do("cluster", "setslot", slot, "importing", from.ID())
	from.Do("cluster", "setslot", slot, "migrating", to.ID())
	for {
		keys := from.Do("cluster", "getkeysinslot", slot, 100).([]any)
		if len(keys) == 0 {
			break
		}
		from.Do(append([]any{"migrate", "127.0.0.1", to.Port(), "", 0, 5000, "keys"}, keys...)...)
	}
	for _, s := range append([]*Server{to, from}, c.Primaries...) {
		s.Do("cluster", "setslot", slot, "node", to.ID())
	}
}

func addrs(servers []*Server) (list []string) {
	for _, s := range servers {
		list = append(list, s.Addr)
	}
	return list
}
