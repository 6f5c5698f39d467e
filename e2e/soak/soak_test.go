//go:build linux

// Package soak runs three nodes on a Redis Cluster under load and faults, and
// holds them to docs/guarantees.md.
//
//	go test -v ./soak                             # each fault once
//	go test -v ./soak -duration=10m -timeout=15m
package soak

import (
	"flag"
	"os"
	"testing"
	"time"
)

var duration = flag.Duration("duration", 30*time.Second, "how long the load lasts; every fault happens at least once")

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

func TestSoak(t *testing.T) {
	f := startFleet(t)
	l := newLoad(t, f)
	l.spendQuota()
	l.closeKeys()
	f.awaitRedis()
	before := l.rest()

	began := time.Now()
	l.start()
	for i := 0; i < len(faults) || time.Since(began) < *duration; i++ {
		time.Sleep(calm)
		f.suffer(faults[i%len(faults)])
	}
	time.Sleep(calm)
	l.stop()
	lasted := time.Since(began)

	t.Logf("%v of load; faults: %v", lasted.Round(time.Second), f.suffered)
	t.Logf("longest time from Redis being whole to every node using it: %v", f.slowestRecovery)
	l.checkAnswers()
	l.checkRates(lasted)
	l.checkClosedKeys()
	l.checkWriteBack()
	l.checkHolders()
	l.checkSettlements()
	l.checkResources(before)
	l.checkSlotsAreFree()
	f.checkExpiries()
	for i := range f.nodes {
		f.node(i).stop(t)
	}
}
