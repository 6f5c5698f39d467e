package redisstore

import (
	"slices"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// A call can run out of time with a healthy server: in the queue, while a huge
// key is hashed, or because this process has no processor to spare. Clients can
// bring all of those about, so they are ErrOverloaded, which neither fails open
// nor counts towards the breaker. Everything here but timedOut, returned and
// expire needs the shard's lock.

const (
	// starvingShare is the part of the timeout that this process may add by itself.
	starvingShare = 4
	starvedFor    = time.Second
)

// noteLag takes the time for which a goroutine was ready and did not run.
func (s *shard) noteLag(lag time.Duration) {
	if timeout := time.Duration(s.breaker.timeout.Load()); timeout > 0 && lag > timeout/starvingShare {
		s.starvedAt = time.Now()
	}
}

func (s *shard) starved() bool { return time.Since(s.starvedAt) < starvedFor }

// serverAtFault judges a wait from start to end, which has passed with no answer.
// The server is at fault if it has been failing, or if a batch was with it for half
// of that time and it was found silent in the second half.
func (s *shard) serverAtFault(start, end time.Time) bool {
	s.noteLag(max(time.Since(end), s.backend.poller.lag()))
	middle := start.Add(end.Sub(start) / 2)
	held := len(s.flying) > 0 && s.flying[0].sentAt.Before(middle)
	silent := !s.heedsDeadlines || s.backend.silence.after(middle) // only a read with a deadline keeps looking
	return (s.breaker.failures.Load() > 0 || (held && silent)) && !s.starved()
}

// timedOut is the error for a caller that got no answer.
func (s *shard) timedOut(request *store.Request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.abandonOverdue()
	start := request.Deadline.Add(-request.Timeout)
	if s.serverAtFault(start, request.GiveUp) {
		// A timer wakes its goroutine ahead of others, while the lane may be at the
		// back of a long run queue. Going there takes no time unless it is.
		s.noteLag(s.yield())
		if !s.starved() {
			return errTimeout
		}
	}
	return store.ErrOverloaded
}

// expire is for batches whose callers have all left.
func (s *shard) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandonOverdue()
}

// abandonOverdue counts the batches that are past their deadline as failed, and
// replaces their lanes, which a client without deadlines may hold for good.
func (s *shard) abandonOverdue() {
	if s.heedsDeadlines || s.starved() {
		return
	}
	now := time.Now()
	for i := len(s.flying) - 1; i >= 0; i-- {
		if b := s.flying[i]; !now.Before(b.deadline) {
			s.flying = slices.Delete(s.flying, i, i+1)
			s.passLane()
			s.batchFailed(b, errTimeout)
		}
	}
}

// returned tells the breaker how a batch fared, and reports whether its lane was replaced.
func (s *shard) returned(b *batch, sent bool, err error) (replaced bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.Index(s.flying, b)
	if at < 0 {
		return true
	}
	switch {
	case sent && err == nil:
		s.breaker.failures.Store(0)
	case err != nil && !time.Now().Before(b.deadline) && !s.serverAtFault(b.openedAt, b.deadline):
		b.fail(store.ErrOverloaded)
	case sent:
		s.batchFailed(b, err)
	}
	s.flying = slices.Delete(s.flying, at, at+1)
	return false
}
