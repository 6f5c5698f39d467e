package remote

import (
	"sync/atomic"
	"time"
)

const (
	monitorEvery = 250 * time.Millisecond
	// quietFor is how long no call must fail before a store counts as healthy again.
	quietFor = 5 * time.Second
	// overloadReportEvery keeps a lasting overload from filling the log.
	overloadReportEvery = 10 * time.Second
	// discoveryKeys are enough to find every server of all but the largest stores.
	discoveryKeys = 256
)

// health is the state of all of a store's servers together.
type health struct {
	openBreakers atomic.Int32
	lastFailure  atomic.Pointer[time.Time] // of a call that failed among others that were answered
	overloaded   atomic.Int64              // calls since the last report
}

// Degraded implements [store.Shared].
func (s *Store) Degraded() bool {
	return s.health.openBreakers.Load() > 0 || s.health.lastFailure.Load() != nil
}

// someCallsFailed reports failures that do not open a breaker, and so would go unreported.
// On an idle node the last of them may be long past.
func (s *Store) someCallsFailed(server Server, cause error, at time.Time) {
	if time.Since(at) >= quietFor {
		s.logger.Warn("the store failed some calls, and answers again", "server", server.Name(), "error", cause, "at", at)
	} else if s.health.lastFailure.Swap(new(time.Now())) == nil {
		s.logger.Warn("the store is failing some calls: failure modes apply to those", "server", server.Name(), "error", cause)
	}
}

// monitor looks after the servers until the store is closed.
func (s *Store) monitor() {
	ticker := time.NewTicker(monitorEvery)
	defer ticker.Stop()
	s.discoverServers()
	for reportedAt := (time.Time{}); ; {
		s.checkServers()
		if last := s.health.lastFailure.Load(); last != nil && time.Since(*last) >= quietFor && s.health.openBreakers.Load() == 0 && s.health.lastFailure.CompareAndSwap(last, nil) {
			s.logger.Info("the store is answering every call again")
		}
		if s.health.overloaded.Load() > 0 && time.Since(reportedAt) >= overloadReportEvery {
			reportedAt = time.Now()
			s.logger.Warn("calls ran out of time inside this node, and got the failure mode", "calls", s.health.overloaded.Swap(0))
		}
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
	}
}

// discoverServers gives servers their queues before the first call needs them.
func (s *Store) discoverServers() {
	for i := range discoveryKeys {
		s.queueOf(Digest{byte(i)})
	}
}

func (s *Store) checkServers() {
	moved := false
	for server, known := range s.queues.Range {
		q := known.(*queue)
		q.expire()
		switch {
		case s.driver.Route(*q.sample.Load()) != server:
			// If the server still holds other keys, the next call gives it a new queue.
			moved = true
			s.queues.Delete(server)
			q.retired.Store(true)
			q.closeBreaker("store recovered: another server took over")
		case q.breaker.refusal() != nil:
			go q.probe()
		case q.needsWarmUp():
			go q.warmUp()
		}
	}
	if moved {
		s.discoverServers()
	}
}
