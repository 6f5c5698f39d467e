package redisstore

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/store"
)

const (
	// maxQueued is the items that may wait for a lane.
	maxQueued = 16384
	// maxDeafness is how long a caller may take to notice that it was canceled.
	maxDeafness = 100 * time.Millisecond
)

var errTimeout = fmt.Errorf("redisstore: no reply in time: %w", os.ErrDeadlineExceeded)

// shard is the way to one server: a queue of batches, the lanes that send them
// and a breaker.
type shard struct {
	backend        *backend
	client         redis.UniversalClient
	name           string
	heedsDeadlines bool                   // the client returns when a context's deadline passes
	sample         atomic.Pointer[digest] // of a key that the server holds
	retired        atomic.Bool            // it no longer does
	breaker        breaker

	mu        sync.Mutex
	queue     []*batch
	queued    int      // items
	flying    []*batch // sent, and not yet returned or overdue
	lanes     int
	crowd     int       // above 0 if one of the last few batches had several callers
	starvedAt time.Time // when this process last kept a lane from running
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
	if replaced := s.carry(place.batch); !replaced {
		s.mu.Lock()
		s.passLane()
		s.mu.Unlock()
	}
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
	return s.timedOut(request)
}

// enqueue gives a request its place. With own, the server was idle and the caller
// holds a lane, to send a batch of its own.
func (s *shard) enqueue(request *store.Request, digests []digest, willing bool) (place ticket, own bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queued >= maxQueued {
		return ticket{}, false, store.ErrOverloaded
	}
	if willing && s.lanes == 0 && s.crowd == 0 {
		place = newBatch(request).add(request, digests)
		s.lanes = 1
		s.depart(place.batch)
		return place, true, nil
	}
	if n := len(s.queue); n == 0 || !s.queue[n-1].takes(request) {
		b := newBatch(request)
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
