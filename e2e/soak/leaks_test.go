//go:build linux

package soak

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/remote"
)

const (
	mib = 1 << 20
	// heapFloor is the untouched array that serve holds to space out collections.
	heapFloor = 32 * mib
	// The growth that is not yet a leak.
	spareHeap       = 4 * mib
	spareGoroutines = 5
	spareFiles      = 6 * remote.MaxConnections // a full pool for each Redis server
)

// checkAnswers fails for any request that got stuck, or an answer that it should not have.
func (l *load) checkAnswers() {
	total := 0
	for _, kind := range slices.Sorted(maps.Keys(l.outcomes)) {
		l.t.Logf("  %-22s %v", kind, l.outcomes[kind])
		for _, count := range l.outcomes[kind] {
			total += count
		}
	}
	slices.Sort(l.latencies)
	quantile := func(q float64) time.Duration {
		return l.latencies[int(q*float64(len(l.latencies)-1))].Round(10 * time.Microsecond)
	}
	l.t.Logf("%d requests, %d stuck or wrong; a check took %v (median), %v (99%%), %v (most)", total, len(l.problems), quantile(0.5), quantile(0.99), quantile(1))
	for _, problem := range l.problems[:min(len(l.problems), 20)] {
		l.t.Error(problem)
	}
}

// rest closes the connections that are kept for later, and gives node 0's metrics.
func (l *load) rest() map[string]float64 {
	l.client.CloseIdleConnections()
	l.upstream.CloseClientConnections()
	time.Sleep(200 * time.Millisecond)
	return l.node(0).metrics()
}

// checkMemory compares the last third of the run with the middle one, as the first fills caches and pools.
func (l *load) checkMemory() {
	l.samples = l.samples[len(l.samples)/20:] // these show a collection from before the load
	third := len(l.samples) / 3
	var heap, resident, goroutines [3]float64
	for i := range 3 {
		sorted := func(name string) (values []float64) {
			for _, sample := range l.samples[i*third:][:third] {
				values = append(values, sample[name])
			}
			return slices.Sorted(slices.Values(values))
		}
		// The collector aims at twice what it found alive. The least leaves out requests in flight.
		heap[i] = (sorted("go_memstats_next_gc_bytes")[0]/2 - heapFloor) / mib
		resident[i] = sorted("process_resident_memory_bytes")[third/2] / mib
		goroutines[i] = sorted("go_goroutines")[third/2]
	}
	l.t.Logf("node 0 by thirds of the run: live heap %.1f MiB, resident %.0f MiB, goroutines %.0f", heap, resident, goroutines)
	spare := float64(spareHeap)
	if third < 60 {
		spare *= 4 // too few collections for one of them to have met no large request
	}
	if (heap[2]-heap[1])*mib > spare || (resident[2]-resident[1])*mib > heapFloor+spare {
		l.t.Error("node 0's memory grew")
	}
}

// checkResources compares every node at rest with one before the load.
func (l *load) checkResources(before map[string]float64) {
	// A series that is not served reads as 0, which would pass every check below.
	for _, name := range []string{"go_goroutines", "go_memstats_next_gc_bytes", "process_open_fds", "process_resident_memory_bytes"} {
		if before[name] == 0 {
			l.t.Errorf("the node does not serve %s", name)
		}
	}
	if l.isShared() {
		l.checkMemory()
	}
	// The upstream's side stays open for now: a request that a node never gave up has to show.
	l.client.CloseIdleConnections()
	l.awaitNodes("to end its requests", func(*node) bool { return l.upstream.busy.Load() == 0 })
	l.rest()
	l.awaitNodes(fmt.Sprintf("to be back near %.0f goroutines and %.0f files", before["go_goroutines"], before["process_open_fds"]), func(n *node) bool {
		now := n.metrics()
		return len(now) > 0 && now["go_goroutines"] <= before["go_goroutines"]+spareGoroutines && now["process_open_fds"] <= before["process_open_fds"]+spareFiles
	})
	after := l.node(0).metrics()
	l.t.Logf("node 0 at rest, before and after: %.0f and %.0f goroutines, %.0f and %.0f files",
		before["go_goroutines"], after["go_goroutines"], before["process_open_fds"], after["process_open_fds"])
}

func (l *load) checkSlotsAreFree() {
	l.awaitFreeSlots(false, maxSlots)
	l.t.Log("every slot is free")
}

// awaitFreeSlots looks in the store or, while it fails, at each node's share.
func (l *load) awaitFreeSlots(degraded bool, want int) {
	for rule, onFailure := range slotRules {
		if degraded && onFailure != "local" {
			continue
		}
		l.awaitNodes(fmt.Sprintf("to have %d free slots of %s", want, rule), func(n *node) bool {
			a, ok := n.peek(fmt.Sprintf(`"rule": %q`, rule))
			return ok && a.Degraded == degraded && a.Remaining == want
		})
	}
}

// checkExpiries fails if Redis holds a key that it would keep for ever.
func (f *fleet) checkExpiries() {
	total := 0
	for _, s := range f.primaries {
		var keys, expiring int
		_, _ = fmt.Sscanf(s.Do("info", "keyspace").(string), "# Keyspace\r\ndb0:keys=%d,expires=%d", &keys, &expiring) // an empty server has no such line
		if keys != expiring {
			f.t.Errorf("%s has %d keys, of which %d expire", s.Addr, keys, expiring)
		}
		total += keys
	}
	f.t.Logf("Redis is left with %d keys, which all expire", total)
	if total == 0 {
		f.t.Error("Redis has lost the quota")
	}
}
