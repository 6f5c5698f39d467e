//go:build linux

package soak

import (
	"sync"
	"time"

	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
)

// storeTimeout is longer than the default, so that a busy machine seldom passes for an outage.
const storeTimeout = "--store-timeout=250ms"

// storage is all that differs between the fleets.
type storage struct {
	flags []string
	// size is the number of nodes, and keys the number that is watched under each rule. The load grows with keys.
	size, keys int
	faults     []fault
	// awaitStore waits until the store is whole.
	awaitStore func()
	// holdStill makes a shared store answer no decision, and lose nothing, until resume is first called.
	holdStill func() (resume func())
	redis     *redistest.Cluster
}

func (s *storage) isShared() bool { return s.size > 1 }

func (f *fleet) onRedis() {
	cluster := redistest.StartCluster(f.t, "cluster-replica-validity-factor 0")
	cluster.AddReplicas()
	tellAll := func(args ...any) {
		for _, s := range cluster.Nodes() {
			if isPrimary(s) {
				s.Do(args...)
			}
		}
	}
	f.storage = storage{
		flags: []string{"--redis", cluster.URL(), storeTimeout}, size: fleetSize, keys: 3, awaitStore: f.awaitRedis, redis: cluster,
		faults: []fault{
			reloading, {"stall", (*fleet).stallPrimary}, killingNode,
			{"primary-kill", (*fleet).killPrimary}, stoppingNode, {"primary-freeze", (*fleet).freezePrimary},
		},
		holdStill: func() func() { // to stop the processes would start failovers
			tellAll("client", "pause", (5 * time.Minute).Milliseconds(), "write")
			return sync.OnceFunc(func() { tellAll("client", "unpause") })
		},
	}
}

func (f *fleet) onPostgres() {
	server := pgtest.Start(f.t)
	outageOf := func(name string, begin, end func()) fault {
		return fault{name, func(f *fleet) {
			f.outages = append(f.outages, outage{span: span{from: time.Now()}})
			begin()
			time.Sleep(time.Second)
			end()
		}}
	}
	f.storage = storage{
		flags: []string{"--postgres", server.URL(), storeTimeout}, size: fleetSize, keys: 1, awaitStore: func() {},
		faults: []fault{
			reloading, outageOf("stall", server.Pause, server.Resume), killingNode,
			outageOf("crash", server.Kill, server.Restart), stoppingNode, outageOf("restart", server.Stop, server.Restart),
		},
		holdStill: func() func() {
			server.Pause()
			return sync.OnceFunc(server.Resume)
		},
	}
}

func (f *fleet) onStateDirectory() {
	// A kill loses the last second, as a failover loses what a replica lacked.
	kill := func(f *fleet) {
		f.outages = append(f.outages, outage{span{from: time.Now().Add(-unsaved)}, true, unsaved})
		f.node(0).kill()
		f.replaceNode(0)
	}
	f.storage = storage{flags: []string{"--state=state"}, size: 1, keys: 1, awaitStore: func() {}, faults: []fault{reloading, stoppingNode, {"node-kill", kill}}}
}
