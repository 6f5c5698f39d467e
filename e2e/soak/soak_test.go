//go:build linux

// Package soak runs nodes on a Redis Cluster, on PostgreSQL and on a state directory
// under load and faults, and holds them to docs/guarantees.md. See docs/testing.md.
//
//	go test -v ./soak                             # each fault once
//	go test -v ./soak -duration=10m -timeout=15m
package soak

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

var duration = flag.Duration("duration", 20*time.Second, "how long the load lasts; every fault happens at least once")

// calm is the time between faults.
const calm = 1500 * time.Millisecond

func TestMain(m *testing.M) {
	flag.Parse()
	// The default timeout would end a run of ten minutes just before its checks.
	timeout := flag.Lookup("test.timeout").Value
	if given := timeout.(flag.Getter).Get().(time.Duration); given > 0 {
		_ = timeout.Set(max(given, *duration+5*time.Minute).String())
	}
	os.Exit(m.Run())
}

// TestSoak runs its fleets at once, which t.Parallel would not on two processors.
func TestSoak(t *testing.T) {
	program := filepath.Join(t.TempDir(), "headgate")
	build := exec.Command("go", "build", "-o", program, "./cmd/headgate")
	build.Dir = testenv.Root()
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building headgate: %v\n%s", err, out)
	}
	var fleets sync.WaitGroup
	for name, open := range map[string]func(*fleet){"Redis": (*fleet).onRedis, "PostgreSQL": (*fleet).onPostgres, "state": (*fleet).onStateDirectory} {
		fleets.Go(func() { t.Run(name, func(t *testing.T) { soak(t, startFleet(t, program, open)) }) })
	}
	fleets.Wait()
}

func soak(t *testing.T, f *fleet) {
	l := newLoad(t, f)
	l.spendQuota()
	l.closeKeys()
	f.awaitStore()
	before := l.rest()

	began := time.Now()
	l.start()
	for i := 0; i < len(f.faults) || time.Since(began) < *duration; i++ {
		time.Sleep(calm)
		f.suffer(f.faults[i%len(f.faults)])
	}
	time.Sleep(calm)
	l.stop()

	t.Logf("%v of load; faults: %v", time.Since(began).Round(time.Second), f.suffered)
	t.Logf("longest time from the store being whole to every node using it: %v", f.slowestRecovery)
	l.checkAnswers()
	l.checkRates()
	l.checkClosedKeys()
	l.checkCounts()
	l.checkEvents()
	l.checkTotals()
	l.checkHolders()
	l.checkSettlements()
	l.checkResources(before)
	l.checkSlotsAreFree()
	if f.isShared() {
		l.checkOutageAtRest()
	}
	if f.redis != nil {
		f.checkExpiries()
	}
	for i := range f.nodes {
		f.node(i).stop(t)
	}
}
