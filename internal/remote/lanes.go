package remote

import (
	"runtime"
	"slices"
	"time"
)

// A lane is a goroutine that sends a queue's batches while there are any.

const (
	// minLanes is how many batches may be on their way to a server nearby: with two,
	// the server works on one while the other's reply is being handed out. A distant
	// server gets more: see warmup.go.
	minLanes = 2
	// maxGathering is how long a lane goes on yielding to callers that are ready to run.
	maxGathering = 500 * time.Microsecond
	busyBatches  = 4
)

// startLane, like passLane, gather, space, yield and depart, needs the queue's lock.
func (q *queue) startLane() {
	if q.lanes < q.maxLanes && len(q.waiting) > 0 {
		q.lanes++
		go q.runLane()
	}
}

// passLane frees a lane, and starts it again if a batch is waiting.
func (q *queue) passLane() {
	q.lanes--
	q.startLane()
}

func (q *queue) runLane() {
	for b := q.next(); b != nil; b = q.next() {
		replaced := q.carry(b)
		b.finish()
		if replaced {
			return
		}
	}
}

// next returns the next batch for a lane to send. If there is none, it frees the lane and returns
// nil.
func (q *queue) next() *batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.gather()
	q.space()
	if len(q.waiting) == 0 {
		q.lanes--
		return nil
	}
	b := q.waiting[0]
	q.waiting = slices.Delete(q.waiting, 0, 1)
	q.queued -= b.load
	q.depart(b)
	return b
}

// gather yields the processor for as long as that makes the next batch grow. It
// adds no delay: only callers that were about to queue can join. Without it, the
// first caller that a reply has woken would be sent alone, and a batch's fixed
// cost is that of ten checks.
func (q *queue) gather() {
	if q.busy == 0 && len(q.waiting) == 0 {
		return
	}
	start := time.Now()
	for seen := -1; len(q.waiting) <= 1 && q.queued > seen && time.Since(start) < maxGathering; {
		seen = q.queued
		q.noteLag(q.yield())
	}
}

// space spreads the lanes to a distant server over its round trip. Otherwise a
// burst would take them all, and the next call would wait a whole round trip.
func (q *queue) space() {
	for q.spacing > 0 && len(q.waiting) == 1 && len(q.inFlight) >= minLanes && time.Now().Before(q.nextSend) {
		pause := time.Until(q.nextSend)
		q.mu.Unlock()
		time.Sleep(pause)
		q.mu.Lock()
	}
}

// yield lets every goroutine that is ready run first, and gives the time that took.
func (q *queue) yield() time.Duration {
	q.mu.Unlock()
	defer q.mu.Lock()
	start := time.Now()
	runtime.Gosched()
	return time.Since(start)
}

func (q *queue) depart(b *batch) {
	b.sentAt, q.inFlight = time.Now(), append(q.inFlight, b)
	q.nextSend = b.sentAt.Add(q.spacing)
	if q.busy = max(q.busy-1, 0); b.readers.Load() > 1 {
		q.busy = busyBatches
	}
	q.breaker.timeout.Store(int64(b.timeout))
}

// carry sends a batch, and reports whether its lane was replaced meanwhile.
func (q *queue) carry(b *batch) (replaced bool) {
	sent, err := false, q.breaker.refusal()
	if err != nil {
		b.failUnsent(err)
	} else {
		q.store.evidence.Sending(b.sentAt)
		sent, err = q.send(b)
	}
	return q.returned(b, sent, err)
}
