package redisstore

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

const (
	failuresToOpen = 3
	probeEvery     = 250 * time.Millisecond
	probeTimeout   = time.Second
	maxProbes      = 8 // on their way at once, for a client that has no deadlines
)

// breaker spares callers the wait for a server that keeps failing. While it is
// open, only probes reach the server.
type breaker struct {
	cause    atomic.Pointer[error] // set while open
	failures atomic.Int32          // in a row
	probes   atomic.Int32
	timeout  atomic.Int64 // that callers allow, and so a probe must meet
}

func (b *breaker) refusal() error {
	if cause := b.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// batchFailed has the probes ask for a key that failed.
func (s *shard) batchFailed(b *batch, cause error) {
	key := b.items[0].key
	s.sample.Store(&key)
	s.failed(cause)
}

func (s *shard) failed(cause error) {
	if s.breaker.failures.Add(1) >= failuresToOpen {
		s.open(cause)
	}
}

func (s *shard) open(cause error) {
	err := fmt.Errorf("redisstore: %s is failing: %w", s.name, cause)
	if !s.backend.closed.Load() && !s.retired.Load() && s.breaker.cause.CompareAndSwap(nil, &err) {
		s.backend.shards.failing.Add(1)
		s.backend.logger.Warn("store degraded: failure modes apply", "server", s.name, "error", cause)
	}
}

func (s *shard) close(message string) {
	s.breaker.failures.Store(0)
	if s.breaker.cause.Swap(nil) != nil {
		s.backend.shards.failing.Add(-1)
		s.backend.logger.Info(message, "server", s.name)
	}
}

// probeLimit is charged by a probe: a server that is full or demoted still answers a ping.
var probeLimit = store.NewLimit("headgate:probe", algorithm.Limit{Kind: algorithm.FixedWindow, Rate: 1, Period: 1_000_000, Capacity: 1})

func (s *shard) probe() {
	defer s.breaker.probes.Add(-1)
	if s.breaker.probes.Add(1) > maxProbes {
		return
	}
	// The first probe may have to connect. The second must be as quick as callers need.
	for _, timeout := range []time.Duration{probeTimeout, cmp.Or(time.Duration(s.breaker.timeout.Load()), probeTimeout)} {
		request := store.Request{Timeout: timeout, Deadline: time.Now().Add(timeout)}
		request.Items = []store.Item{{Limit: &probeLimit, Op: store.Force, Cost: 1}}
		b := newBatch(&request)
		b.add(&request, []digest{*s.sample.Load()})
		sent, err := s.send(b)
		if !sent || err != nil || time.Now().After(request.Deadline) {
			return
		}
	}
	s.close("store recovered: limits are shared again")
}
