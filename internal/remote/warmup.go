package remote

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// A distant server needs many lanes, or calls would spend their timeout waiting
// for one. A new connection takes several round trips, more than a call's timeout allows.
// So connections are opened by trial calls, and only then given to lanes.

const (
	// MaxConnections is how many a driver needs for one server: the lanes, and
	// some for heartbeats, records and probes.
	MaxConnections = maxLanes + spareConnections

	maxLanes, spareConnections = 24, 4
	// laneWait is the longest that a call should wait for a lane.
	laneWait     = 4 * time.Millisecond
	trialTimeout = 2 * time.Second
	// rewarmEvery finds the connections that were closed for being idle.
	rewarmEvery = 20 * time.Second
)

type warmup struct {
	running   atomic.Bool
	warmAt    atomic.Pointer[time.Time] // nil while the connections are in doubt
	fastest   atomic.Int64              // round trip since the last tick, or 0
	roundTrip atomic.Int64              // the last such
}

func (w *warmup) cool() { w.warmAt.Store(nil) }

// noteRoundTrip keeps the fastest, so that a server that is merely busy gets no more lanes.
func (q *queue) noteRoundTrip(took time.Duration) {
	if fastest := q.warmup.fastest.Load(); fastest == 0 || int64(took) < fastest {
		q.warmup.fastest.Store(max(int64(took), 1))
	}
}

// wantedLanes takes in the round trips since it was last called.
func (w *warmup) wantedLanes() int {
	if fastest := w.fastest.Swap(0); fastest > 0 {
		w.roundTrip.Store(fastest)
	}
	return min(max(int(w.roundTrip.Load()/int64(laneWait)), minLanes), maxLanes)
}

func (q *queue) needsWarmUp() bool {
	wanted, warmAt := q.warmup.wantedLanes(), q.warmup.warmAt.Load()
	q.mu.Lock()
	defer q.mu.Unlock()
	return warmAt == nil || wanted > q.maxLanes*3/2 || wanted < q.maxLanes/2 || (wanted > minLanes && time.Since(*warmAt) > rewarmEvery)
}

// emptyLimit has room for nothing, so that trial calls write nothing.
var emptyLimit = store.NewInternalLimit(store.InternalName("probe"), algorithm.Limit{Kind: algorithm.FixedWindow, Period: 1_000_000})

// warmUp measures the round trip, and opens the connections that it calls for.
func (q *queue) warmUp() {
	w := &q.warmup
	if w.running.Swap(true) {
		return
	}
	defer w.running.Store(false)
	trial := func(op store.Op) bool {
		return q.answers(store.Item{Limit: &emptyLimit, Op: op, Cost: 1, Time: store.NoMaxDelay}, trialTimeout)
	}
	// A driver may prepare a program for each kind of call. The last call times a prepared one.
	if !trial(store.DryRun) || !trial(store.Enforce) || !trial(store.Enforce) {
		return
	}
	lanes, spacing := w.wantedLanes(), time.Duration(0)
	if lanes > minLanes {
		spacing = time.Duration(w.roundTrip.Load()) / time.Duration(lanes)
		var trials sync.WaitGroup
		for range q.trialsFor(lanes) {
			trials.Go(func() { trial(store.Enforce) })
		}
		trials.Wait()
	}
	w.warmAt.Store(new(time.Now()))
	q.mu.Lock()
	defer q.mu.Unlock()
	q.maxLanes, q.spacing = lanes, spacing
	q.startLane()
}

// trialsFor is how many trial calls to make at once. While lanes carry calls, the trials
// leave them their connections and the spare ones. A call that had to wait for a
// connection could time out, which would bring on the next warm-up.
func (q *queue) trialsFor(lanes int) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.maxLanes > minLanes && q.breaker.refusal() == nil {
		return lanes - len(q.inFlight)
	}
	return lanes + spareConnections
}

// warmUpAll starts to warm the servers that are cold, and reports whether there are none.
func (s *Store) warmUpAll() (warm bool) {
	s.discoverServers()
	warm = true
	for server, known := range s.queues.Range {
		if q := known.(*queue); q.warmup.warmAt.Load() == nil && s.driver.Route(*q.sample.Load()) == server {
			warm = false
			go q.warmUp()
		}
	}
	return warm
}

// RoundTrip implements [store.Shared].
func (s *Store) RoundTrip() time.Duration {
	var longest int64
	for _, q := range s.queues.Range {
		longest = max(longest, q.(*queue).warmup.roundTrip.Load())
	}
	return time.Duration(longest)
}
