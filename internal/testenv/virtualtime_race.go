//go:build race

package testenv

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

var bubbles struct {
	sync.Mutex
	running, processors int
}

// OnVirtualTime is [synctest.Test] on one processor. In Go 1.26 a bubble's timers share one context
// in the race detector, which can crash if two processors fire timers at once. Races are still
// found, as the detector looks for missing synchronization and not for simultaneous access.
func OnVirtualTime(t *testing.T, test func(*testing.T)) {
	t.Helper()
	bubbles.Lock()
	if bubbles.running++; bubbles.running == 1 {
		bubbles.processors = runtime.GOMAXPROCS(1)
	}
	bubbles.Unlock()
	defer func() {
		bubbles.Lock()
		defer bubbles.Unlock()
		if bubbles.running--; bubbles.running == 0 {
			runtime.GOMAXPROCS(bubbles.processors)
		}
	}()
	synctest.Test(t, test)
}
