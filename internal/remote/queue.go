package remote

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/store"
)

const (
	// maxQueued is the items that may wait for a lane.
	maxQueued = 16384
	// maxCancelDelay is how long a caller may take to notice that it was canceled.
	maxCancelDelay = 100 * time.Millisecond
)

// queue is the way to one server: the batches that wait, the lanes that send
// them, and a breaker.
type queue struct {
	store          *Store
	server         Server
	heedsDeadlines bool
	sample         atomic.Pointer[Digest] // of a key that the server holds
	retired        atomic.Bool            // it no longer does
	breaker        breaker
	warmup         warmup

	mu        sync.Mutex
	waiting   []*batch
	queued    int      // items
	inFlight  []*batch // sent, and not yet returned or overdue
	lanes     int
	maxLanes  int
	spacing   time.Duration // between the batches of the lanes past minLanes
	nextSend  time.Time     // the earliest for such a batch
	busy      int           // above 0 if one of the last few batches had several callers
	starvedAt time.Time     // when this process last kept a lane from running

	recent       context.Context // of the last call that was sent by its caller
	recentEnd    time.Time
	cancelRecent context.CancelFunc
}

func newQueue(s *Store, server Server, sample Digest) *queue {
	q := &queue{store: s, server: server, heedsDeadlines: server.HeedsDeadlines(), maxLanes: minLanes}
	q.sample.Store(&sample)
	return q
}

func (q *queue) apply(ctx context.Context, request *store.Request, digests []Digest) error {
	if err := q.breaker.refusal(); err != nil {
		return err
	}
	place, own, err := q.enqueue(request, digests, q.maySendItself(ctx, request))
	if err != nil {
		return err
	}
	if own {
		return q.sendItself(ctx, request, place)
	}
	b, canceled := place.batch, ctx.Done()
	if canceled == nil {
		<-b.wake
	} else {
		select {
		case <-b.wake:
		case <-canceled:
			q.leave(place, request)
			return store.ErrCanceled
		}
	}
	if !b.finished.Load() {
		return q.awaitLate(ctx, request, place)
	}
	return place.collect(request)
}

// maySendItself reports whether the caller may send its call from its own goroutine, which saves
// two thread wake-ups. Such a caller cannot leave before the reply or the timeout.
func (q *queue) maySendItself(ctx context.Context, request *store.Request) bool {
	if !q.heedsDeadlines || !request.GiveUp.Equal(request.Deadline) {
		return false
	}
	deadline, has := ctx.Deadline()
	return ctx.Done() == nil || (request.Timeout <= maxCancelDelay && (!has || deadline.After(request.Deadline)))
}

func (q *queue) sendItself(ctx context.Context, request *store.Request, place place) error {
	if replaced := q.carry(place.batch); !replaced {
		q.mu.Lock()
		q.passLane()
		q.mu.Unlock()
	}
	err := place.collect(request)
	if err != nil && ctx.Err() != nil {
		return store.ErrCanceled
	}
	return err
}

// awaitLate waits out the rest of a caller's time, for a batch that is late.
func (q *queue) awaitLate(ctx context.Context, request *store.Request, place place) error {
	timer := time.NewTimer(time.Until(request.GiveUp))
	defer timer.Stop()
	select {
	case <-place.batch.done:
	case <-ctx.Done():
		q.leave(place, request)
		return store.ErrCanceled
	case <-timer.C:
	}
	if place.batch.finished.Load() {
		return place.collect(request)
	}
	q.leave(place, request)
	return q.timedOut(request)
}

// enqueue adds a request to a batch. If the server is idle and the caller is willing, own is true:
// the caller then holds a lane, and must send the batch itself.
func (q *queue) enqueue(request *store.Request, digests []Digest, willing bool) (p place, own bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.queued >= maxQueued {
		return place{}, false, store.ErrOverloaded
	}
	if willing && q.lanes == 0 && q.busy == 0 {
		p = newBatch(request).add(request, digests)
		q.lanes = 1
		q.shareDeadline(p.batch)
		q.depart(p.batch)
		return p, true, nil
	}
	if n := len(q.waiting); n == 0 || !q.waiting[n-1].takes(request) {
		b := newBatch(request)
		b.prepareForWaiting(request)
		q.waiting = append(q.waiting, b)
		q.startLane()
	}
	q.queued += len(request.Items)
	return q.waiting[len(q.waiting)-1].add(request, digests), false, nil
}

// shareDeadline gives a lone call the context of the one before it, if that ends
// within a hundredth of the timeout before its own. Starting a timer wakes a thread,
// which costs about a tenth of a call to a nearby server. The caller holds mu and the
// only lane.
func (q *queue) shareDeadline(b *batch) {
	if early := b.deadline.Sub(q.recentEnd); early < 0 || early > b.timeout/100 {
		if q.recent != nil {
			q.cancelRecent()
		}
		q.recentEnd = b.deadline
		q.recent, q.cancelRecent = context.WithDeadline(context.Background(), b.deadline)
	}
	b.ctx, b.deadline = q.recent, q.recentEnd
}

// leave keeps a call from being sent or, if it is too late for that, gives the
// request a way to learn its outcome.
func (q *queue) leave(p place, request *store.Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p.batch.sentAt.IsZero() {
		p.batch.calls[p.call].Repeats--
	} else {
		request.Outcome = p.outcome
	}
}
