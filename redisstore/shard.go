package redisstore

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/store"
)

const (
	// maxLanes is how many batches may be on their way to one server: with two,
	// the server works on one while the other's reply is being handed out.
	maxLanes = 2
	// maxQueued is the items that may wait for a lane.
	maxQueued = 16384
	// maxGathering is how long a lane goes on yielding to callers that are ready to run.
	maxGathering = 500 * time.Microsecond
	// maxDeafness is how long a caller may take to notice that it was canceled.
	maxDeafness = 100 * time.Millisecond
)

var errTimeout = fmt.Errorf("redisstore: no reply in time: %w", os.ErrDeadlineExceeded)

// shard is the way to one server: a queue of batches, the lanes that send them
// and a breaker. A lane is a goroutine that lives while there is work.
type shard struct {
	backend        *backend
	client         redis.UniversalClient
	name           string
	sample         atomic.Pointer[digest] // of a key that the server holds
	retired        atomic.Bool            // it no longer does
	breaker        breaker
	heedsDeadlines bool // the client returns when a context's deadline passes

	mu       sync.Mutex
	queue    []*batch
	queued   int // items
	lanes    int
	lastSize int // of the last batch sent, to size the next
}

func (s *shard) apply(ctx context.Context, request *store.Request, digests []digest) error {
	if err := s.breaker.refusal(); err != nil {
		return err
	}
	place, own, err := s.enqueue(request, digests, s.maySendItself(ctx, request))
	if err != nil {
		return err
	}
	if own {
		return s.sendItself(ctx, request, place)
	}
	b, canceled := place.batch, ctx.Done()
	if canceled == nil {
		<-b.wake
	} else {
		select {
		case <-b.wake:
		case <-canceled:
			s.leave(place)
			return store.ErrCanceled
		}
	}
	if !b.finished.Load() {
		return s.linger(ctx, request, place)
	}
	return place.collect(request)
}

// maySendItself reports whether a caller can be the lane for its own call, which
// spares two thread wake-ups. It then returns only with the reply or the timeout.
func (s *shard) maySendItself(ctx context.Context, request *store.Request) bool {
	if !s.heedsDeadlines || !request.GiveUp.Equal(request.Deadline) {
		return false
	}
	deadline, has := ctx.Deadline()
	return ctx.Done() == nil || (request.Timeout <= maxDeafness && (!has || deadline.After(request.Deadline)))
}

func (s *shard) sendItself(ctx context.Context, request *store.Request, place ticket) error {
	s.carry(place.batch)
	s.mu.Lock()
	s.lanes--
	s.startLane()
	s.mu.Unlock()
	err := place.collect(request)
	if err != nil && ctx.Err() != nil {
		return store.ErrCanceled
	}
	return err
}

// linger waits out the rest of a caller's time, for a batch that is late.
func (s *shard) linger(ctx context.Context, request *store.Request, place ticket) error {
	timer := time.NewTimer(time.Until(request.GiveUp))
	defer timer.Stop()
	select {
	case <-place.batch.done:
	case <-ctx.Done():
		s.leave(place)
		return store.ErrCanceled
	case <-timer.C:
	}
	if place.batch.finished.Load() {
		return place.collect(request)
	}
	s.leave(place)
	return s.timedOut(place.batch, request)
}

// enqueue gives a request its place. With own, the server was idle and the caller
// holds a lane, to send a batch of its own.
func (s *shard) enqueue(request *store.Request, digests []digest, willing bool) (place ticket, own bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queued >= maxQueued {
		return ticket{}, false, store.ErrOverloaded
	}
	if willing && s.lanes == 0 {
		b := newBatch(request, len(request.Items), s.breaker.successes.Load())
		s.lanes, b.sentAt = 1, b.openedAt
		return b.add(request, digests), true, nil
	}
	if n := len(s.queue); n == 0 || !s.queue[n-1].takes(request) {
		b := newBatch(request, s.lastSize+s.lastSize/4+1, s.breaker.successes.Load())
		b.prepareForWaiting(request)
		s.queue = append(s.queue, b)
		s.startLane()
	}
	s.queued += len(request.Items)
	return s.queue[len(s.queue)-1].add(request, digests), false, nil
}

// leave keeps a call from being sent, if it is not too late.
func (s *shard) leave(place ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := place.batch; b.sentAt.IsZero() {
		b.calls[place.call].left++
	}
}

// timedOut says why a caller got no answer. A batch that the server sat on counts
// against it, and loses its lane, which a client without deadlines may hold for good.
func (s *shard) timedOut(b *batch, request *store.Request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.crowdedOut(b, request.GiveUp) {
		return store.ErrOverloaded
	}
	if request.GiveUp.Equal(request.Deadline) && !b.sentAt.IsZero() && !b.overdue && !b.returned {
		b.overdue = true
		s.lanes--
		s.startLane()
		s.batchFailed(b, errTimeout)
	}
	return errTimeout
}

// crowdedOut reports whether a batch lost most of its time in the queue, behind
// others that the server answered.
func (s *shard) crowdedOut(b *batch, giveUp time.Time) bool {
	return s.breaker.successes.Load() > b.successes && (b.sentAt.IsZero() || b.sentAt.Sub(b.openedAt) > giveUp.Sub(b.sentAt))
}

func (s *shard) startLane() {
	if s.lanes < maxLanes && len(s.queue) > 0 {
		s.lanes++
		go s.runLane()
	}
}

func (s *shard) runLane() {
	for b := s.next(); b != nil; b = s.next() {
		replaced := s.carry(b)
		b.finish()
		if replaced {
			return
		}
	}
}

// carry sends a batch, and reports whether its lane was replaced meanwhile.
func (s *shard) carry(b *batch) (replaced bool) {
	s.breaker.timeout.Store(int64(b.timeout))
	sent, err := false, s.breaker.refusal()
	if err != nil {
		b.fail(err)
	} else {
		sent, err = s.send(b)
	}
	return s.returned(b, sent, err)
}

// gather yields the processor for as long as that makes the next batch grow. It
// waits for nobody: only callers that were about to queue can join. A script and
// its two system calls cost as much as several checks, so this pays.
func (s *shard) gather() {
	start := time.Now()
	for seen := 0; len(s.queue) == 1 && s.queued > seen && time.Since(start) < maxGathering; {
		seen = s.queued
		s.mu.Unlock()
		runtime.Gosched()
		s.mu.Lock()
	}
}

// next gives a lane its batch, or ends the lane.
func (s *shard) next() *batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gather()
	if len(s.queue) == 0 {
		s.lanes--
		return nil
	}
	b := s.queue[0]
	s.queue = slices.Delete(s.queue, 0, 1)
	s.queued -= b.load
	s.lastSize, b.sentAt = len(b.items), time.Now()
	return b
}

// returned tells the breaker how a batch fared, and reports whether its lane was replaced.
func (s *shard) returned(b *batch, sent bool, err error) (replaced bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b.returned = true
	switch {
	case !sent || b.overdue:
	case err == nil:
		s.breaker.succeeded()
	case !time.Now().Before(b.deadline) && s.crowdedOut(b, b.deadline):
		b.fail(store.ErrOverloaded)
	default:
		s.batchFailed(b, err)
	}
	return b.overdue
}
