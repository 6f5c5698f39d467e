//go:build linux

package soak

import (
	"fmt"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

type fault struct {
	name    string
	inflict func(*fleet)
}

var (
	reloading    = fault{"reload", (*fleet).reload}
	killingNode  = fault{"node-kill", func(f *fleet) { f.node(1).kill(); f.replaceNode(1) }}
	stoppingNode = fault{"node-stop", func(f *fleet) { f.node(f.size - 1).stop(f.t); f.replaceNode(f.size - 1) }}
)

// An outage is a time in which the store may have lost leases or, with a failover, charges.
type outage struct {
	span
	failover bool
	// twoPrimaries is how long the old primary may have served beside the new.
	twoPrimaries time.Duration
}

func (f *fleet) suffer(one fault) {
	began, primaries, outages := time.Now(), f.primaries, len(f.outages)
	one.inflict(f)
	f.suffered[one.name]++
	f.awaitStore()
	whole := time.Now()
	f.awaitSharing()
	f.slowestRecovery[one.name] = max(f.slowestRecovery[one.name], time.Since(whole).Round(time.Millisecond))
	ended := time.Now()
	f.awaitCalm()

	planned := len(f.outages) > outages
	if f.primaries != primaries && (!planned || !f.outages[outages].failover) {
		// A busy machine can starve a primary for long enough.
		f.suffered["unplanned-failover"]++
		f.outages = append(f.outages, outage{span{began.Add(-2 * calm), time.Now()}, true, time.Since(began)})
	}
	if planned {
		if f.outages[outages].to = ended; f.outages[outages].failover {
			f.outages[outages].to = ended.Add(time.Second) // a leaky bucket's turn may come so long after a charge that was lost
		}
	}
}

// reload gives every node a broken policy by SIGHUP, then lets it find a good one, and new customers.
func (f *fleet) reload() {
	f.write("policy.yaml", "rules: [{name: broken, rate: fast}]")
	for i := range f.nodes {
		f.node(i).signal(f.t, syscall.SIGHUP)
	}
	f.awaitNodes("to reject a policy", func(n *node) bool { return n.metrics()["headgate_policy_last_reload_successful"] == 0 })
	f.generation++
	f.write("policy.yaml", policy(f.generation))
	customers := f.customers.Load() + activeCustomers
	f.write("customers.csv", customerTable(customers))
	f.awaitNodes("to reload", func(n *node) bool {
		_, ok := n.peek(fmt.Sprintf(`"rule": "generation_%d", "key": "k"`, f.generation))
		newest, _ := n.peek(asCustomer(customers - 1))
		return ok && newest.Limit == customerQuota
	})
	f.customers.Store(customers)
}

// victim gives a shard's primary and replica. In turn, every fault meets every shard.
func (f *fleet) victim() (primary, replica *redistest.Server) {
	shard := (f.victims + f.victims/3) % 3
	f.victims++
	return f.pair(shard)
}

func (f *fleet) pair(shard int) (primary, replica *redistest.Server) {
	primary, replica = f.redis.Primaries[shard], f.redis.Replicas[shard]
	if isPrimary(replica) {
		return replica, primary
	}
	return primary, replica
}

func isPrimary(s *redistest.Server) bool { return s.Says("role:master", "info", "replication") }

// stallPrimary is over before the Cluster would react.
func (f *fleet) stallPrimary() {
	primary, _ := f.victim()
	f.outages = append(f.outages, outage{span: span{from: time.Now()}})
	primary.Pause()
	time.Sleep(time.Second)
	primary.Resume()
}

func (f *fleet) killPrimary() {
	primary, replica := f.victim()
	f.outages = append(f.outages, outage{span: span{from: time.Now()}, failover: true})
	primary.Kill()
	testenv.Await(f.t, "a failover", func() bool { return isPrimary(replica) })
	primary.Restart()
}

// freezePrimary wakes a primary that does not know that it was replaced. A node
// has to start meanwhile, with one of its servers silent.
func (f *fleet) freezePrimary() {
	primary, replica := f.victim()
	began := time.Now()
	primary.Pause()
	f.node(1).kill()
	f.endings = append(f.endings, time.Now())
	f.startNode(1)
	testenv.Await(f.t, "a failover", func() bool { return isPrimary(replica) })
	woken := time.Now()
	primary.Resume()
	testenv.Await(f.t, "the old primary to step down", func() bool { return primary.Says("role:slave", "info", "replication") })
	f.outages = append(f.outages, outage{span{from: began}, true, time.Since(woken)})
}

// awaitRedis waits until each shard has a replica that holds what was charged so far.
func (f *fleet) awaitRedis() {
	for shard := range f.primaries {
		testenv.Await(f.t, "a replica to sync", func() bool {
			primary, replica := f.pair(shard)
			f.primaries[shard] = primary
			written := f.number(primary, "replication", "master_repl_offset:")
			time.Sleep(20 * time.Millisecond)
			return replica.Says("master_link_status:up", "info", "replication") && f.number(replica, "replication", "slave_repl_offset:") >= written
		})
	}
	f.redis.AwaitHealthy()
	for _, s := range f.redis.Nodes() {
		testenv.Await(f.t, "the Cluster to trust every server", func() bool { return !s.Says(",fail", "cluster", "nodes") })
	}
}

// number reads what follows a label in a section of INFO, or 0.
func (f *fleet) number(s *redistest.Server, section, label string) int {
	match := regexp.MustCompile(label + `(\d+)`).FindStringSubmatch(s.Do("info", section).(string))
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(match[1])
	return n
}
