package remote

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

const (
	failuresToOpen = 3
	probeTimeout   = time.Second
	maxProbes      = 8 // on their way at once, for a driver that has no deadlines
)

// breaker spares callers the wait for a server that keeps failing. While it is
// open, only probes reach the server.
type breaker struct {
	cause     atomic.Pointer[error] // set while open
	failures  atomic.Int32          // in a row
	lastError atomic.Pointer[datedError]
	probes    atomic.Int32
	timeout   atomic.Int64 // that callers allow, and so a probe must meet
}

type datedError struct {
	err error
	at  time.Time
}

func (b *breaker) refusal() error {
	if cause := b.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// batchAnswered reports the failures that were too few to open the breaker.
func (q *queue) batchAnswered(b *batch) {
	if q.breaker.failures.Load() > 0 && q.breaker.refusal() == nil {
		last := q.breaker.lastError.Load()
		q.store.someCallsFailed(q.server, last.err, last.at)
		q.breaker.failures.Store(0)
	}
	for _, c := range b.Calls {
		if c.Err != nil {
			q.store.someCallsFailed(q.server, c.Err, time.Now())
			return
		}
	}
}

// batchFailed notes a key that failed, for the probes to try.
func (q *queue) batchFailed(b *batch, cause error) {
	q.sample.Store(new(b.items[0].Digest))
	q.failed(cause)
}

func (q *queue) failed(cause error) {
	q.warmup.cool()
	q.breaker.lastError.Store(&datedError{cause, time.Now()})
	if q.breaker.failures.Add(1) >= failuresToOpen {
		q.openBreaker(cause)
	}
}

func (q *queue) openBreaker(cause error) {
	s, err := q.store, fmt.Errorf("%s is failing: %w", q.server.Name(), cause)
	if !s.closed.Load() && !q.retired.Load() && q.breaker.cause.CompareAndSwap(nil, &err) {
		s.logger.Warn("store degraded: failure modes apply", "server", q.server.Name(), "error", cause)
		s.health.openBreakers.Add(1)
	}
}

func (q *queue) closeBreaker(message string) {
	q.breaker.failures.Store(0)
	if q.breaker.cause.Swap(nil) != nil {
		q.store.health.openBreakers.Add(-1)
		q.store.logger.Info(message, "server", q.server.Name())
	}
}

// probeLimit is charged by a probe, because a server that cannot write still answers a ping.
var probeLimit = store.NewInternalLimit(store.InternalName("probe"), algorithm.Limit{Kind: algorithm.FixedWindow, Rate: 1, Period: 1_000_000, Capacity: 1})

func (q *queue) probe() {
	defer q.breaker.probes.Add(-1)
	if q.breaker.probes.Add(1) > maxProbes {
		return
	}
	// The first probe may have to connect. The second must be as quick as callers need.
	write := store.Item{Limit: &probeLimit, Op: store.Force, Cost: 1}
	if q.answers(write, probeTimeout) && q.answers(write, cmp.Or(time.Duration(q.breaker.timeout.Load()), probeTimeout)) {
		q.warmUp()
		q.closeBreaker("store recovered: limits are shared again")
	}
}

// answers sends one item past the queue and the breaker.
func (q *queue) answers(item store.Item, timeout time.Duration) bool {
	request := store.Request{Timeout: timeout, Deadline: time.Now().Add(timeout), Partial: true} // so that no refusal is remembered
	request.Items = []store.Item{item}
	b := newBatch(&request)
	b.add(&request, []Digest{*q.sample.Load()})
	_, err := q.sendNow(b)
	if err == nil && b.calls[0].Err != nil {
		q.sampleAnotherKey()
	}
	return err == nil && b.calls[0].Err == nil && !time.Now().After(request.Deadline)
}

// sampleAnotherKey is for a server that fails only some keys, as a proxy does that
// has lost one of its own. Such a key must not hold the breaker open for the rest.
func (q *queue) sampleAnotherKey() {
	key := new(Digest)
	if rand.Read(key[:]); q.store.driver.Route(*key) == q.server {
		q.sample.Store(key)
	}
}
