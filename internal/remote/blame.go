package remote

import (
	"slices"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// A call can run out of time with a healthy server: in the queue, while a huge
// key is hashed, or because this process has no processor to spare. Clients can
// bring all of those about, so they are ErrOverloaded, which neither fails open
// nor counts towards the breaker. Everything here but timedOut,
// heartbeatFailed, returned and expire needs the queue's lock.

// Evidence is what is known of who is to blame for a timeout. [Sockets] has it
// for a driver that uses the network.
type Evidence interface {
	// Sending is told that a batch is leaving.
	Sending(at time.Time)
	// Lag is how long this process takes to notice a reply.
	Lag() time.Duration
	// SilentAfter reports whether the driver may have looked for a reply after a
	// time, and found none.
	SilentAfter(at time.Time) bool
}

type noEvidence struct{}

func (noEvidence) Sending(time.Time)          {}
func (noEvidence) Lag() time.Duration         { return 0 }
func (noEvidence) SilentAfter(time.Time) bool { return true }

const (
	// The process counts as starved of CPU, for starvedFor, once its own scheduling delay exceeds
	// the timeout divided by starvingShare.
	starvingShare = 4
	starvedFor    = time.Second
)

// noteLag records how long a goroutine was ready to run and had to wait for a CPU.
func (q *queue) noteLag(lag time.Duration) {
	if timeout := time.Duration(q.breaker.timeout.Load()); timeout > 0 && lag > timeout/starvingShare {
		q.starvedAt = time.Now()
	}
}

func (q *queue) starved() bool { return time.Since(q.starvedAt) < starvedFor }

// serverAtFault reports whether a wait from start to end timed out because of the server, and not
// because this process was short of CPU. It did if the server has been failing, or if a batch was
// sent in the first half of the wait and a read found no reply in the second.
func (q *queue) serverAtFault(start, end time.Time) bool {
	q.noteLag(max(time.Since(end), q.store.evidence.Lag()))
	middle := start.Add(end.Sub(start) / 2)
	held := len(q.inFlight) > 0 && q.inFlight[0].sentAt.Before(middle)
	silent := !q.heedsDeadlines || q.store.evidence.SilentAfter(middle) // only a read with a deadline keeps looking
	return (q.breaker.failures.Load() > 0 || (held && silent)) && !q.starved()
}

// timedOut is the error for a caller that got no answer.
func (q *queue) timedOut(request *store.Request) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	defer q.abandonOverdue()
	start := request.Deadline.Add(-request.Timeout)
	if q.serverAtFault(start, request.GiveUp) {
		// A timer's goroutine runs ahead of others, so this caller may have woken while the lane is
		// still waiting for a CPU. Yielding measures that wait, and is instant if there is none.
		q.noteLag(q.yield())
		if !q.starved() {
			return ErrTimeout
		}
	}
	return store.ErrOverloaded
}

// heartbeatFailed lets an idle node show an outage too.
func (q *queue) heartbeatFailed(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.starved() {
		q.failed(cause)
	}
}

// expire abandons overdue batches when no caller is left waiting to do so.
func (q *queue) expire() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.abandonOverdue()
}

// abandonOverdue counts the batches that are past their deadline as failed, and
// replaces their lanes, which a driver without deadlines may hold for good.
func (q *queue) abandonOverdue() {
	if q.heedsDeadlines || q.starved() {
		return
	}
	now := time.Now()
	for i := len(q.inFlight) - 1; i >= 0; i-- {
		if b := q.inFlight[i]; !now.Before(b.deadline) {
			q.inFlight = slices.Delete(q.inFlight, i, i+1)
			q.passLane()
			q.batchFailed(b, ErrTimeout)
		}
	}
}

// returned tells the breaker how a batch fared, and reports whether its lane was replaced.
func (q *queue) returned(b *batch, sent bool, err error) (replaced bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	at := slices.Index(q.inFlight, b)
	if at < 0 {
		return true
	}
	switch {
	case sent && err == nil:
		q.batchAnswered(b)
	case !time.Now().Before(b.deadline) && !q.serverAtFault(b.openedAt, b.deadline):
		for i := range b.calls {
			b.calls[i].Err = store.ErrOverloaded
		}
	case sent:
		q.batchFailed(b, err)
	}
	q.inFlight = slices.Delete(q.inFlight, at, at+1)
	return false
}
