// Package storetest is the suite that every store must pass, through the public API.
package storetest

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
)

// NewStore returns an empty store that lasts until the test ends, or nil for memory.
type NewStore func(t testing.TB) headgate.Store

// Run runs the whole suite.
func Run(t *testing.T, newStore NewStore) {
	t.Run("vectors", func(t *testing.T) { runVectors(t, newStore) })
	for _, scenarios := range []map[string]scenario{faults, operations, reservations, quotas} {
		for name, play := range scenarios {
			t.Run(name, func(t *testing.T) { play(newStage(t, newStore)) })
		}
	}
	t.Run("tolerance", func(t *testing.T) { checkTolerance(t, newStore) })
	for _, algorithm := range limits.Algorithms {
		t.Run("properties/"+algorithm, func(t *testing.T) { checkProperties(t, newStore, algorithm) })
	}
}

// Start is where a [Clock] starts: at the start of a UTC day, week and month.
var Start = time.Date(2027, time.March, 1, 0, 0, 0, 0, time.UTC)

// Clock is virtual time for [headgate.Config.Clock].
type Clock struct{ sinceStart atomic.Int64 }

// Now reads the clock.
func (c *Clock) Now() time.Time { return Start.Add(time.Duration(c.sinceStart.Load())) }

// Set puts the clock d after Start.
func (c *Clock) Set(d time.Duration) { c.sinceStart.Store(int64(d)) }

// Advance moves the clock by d.
func (c *Clock) Advance(d time.Duration) { c.sinceStart.Add(int64(d)) }

// NewLimiter makes a limiter on a virtual clock. It refuses if its store
// fails, so that no fallback can pass a test in the store's place.
func NewLimiter(t testing.TB, store headgate.Store) (*headgate.Limiter, *Clock) {
	clock := new(Clock)
	limiter := headgate.New(headgate.Config{Store: store, Clock: clock.Now, Timeout: time.Minute, OnFailure: headgate.FailClosed})
	t.Cleanup(func() { limiter.Close() })
	return limiter, clock
}

// Limit is a limit of the algorithm whose capacity is the rate's number.
func Limit(algorithm, name string, n int64, period time.Duration) headgate.Limit {
	limit, _ := limits.Build(algorithm, name, headgate.Per(n, period), n, max(n-1, 0))
	return limit
}
