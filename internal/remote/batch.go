package remote

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// batch is a [Batch] and the callers that wait for it. The queue's lock guards it
// until it is sent; from then on a lane owns its buffers, until done is closed.
type batch struct {
	*buffers
	load    int          // results to come
	readers atomic.Int32 // callers that have yet to collect

	done     chan struct{}
	timeout  time.Duration   // the first call's
	deadline time.Time       // the last of its calls'
	ctx      context.Context // ends at deadline; nil if the sender makes one
	// wake is closed when the batch is done or the first caller may give up, so
	// that callers need no timer each.
	wake   chan struct{}
	wakeAt time.Time
	timer  *time.Timer

	openedAt, sentAt time.Time
	finished         atomic.Bool
}

// buffers are used again once every caller has collected.
type buffers struct {
	Batch
	calls   []Call
	items   []Item
	results []store.Result

	// One call's items and counters, while its results are worked out.
	group    []store.Item
	counters []store.Counter
}

var spareBuffers = sync.Pool{New: func() any { return new(buffers) }}

// place is where a caller's request is in a batch.
type place struct {
	batch *batch
	call  int
}

func newBatch(request *store.Request) *batch {
	b := &batch{buffers: spareBuffers.Get().(*buffers), openedAt: request.Deadline.Add(-request.Timeout), timeout: request.Timeout}
	b.Clock, b.Opened = request.Clock, b.openedAt
	return b
}

// wakeEarly is how long before the first of its callers gives up that a late batch wakes
// them all. Callers read the time before they queue, so they arrive slightly out of
// order, and would otherwise keep resetting the timer.
const wakeEarly = time.Millisecond

func (b *batch) prepareForWaiting(first *store.Request) {
	b.done, b.wake, b.wakeAt = make(chan struct{}), make(chan struct{}), first.GiveUp.Add(-wakeEarly)
	b.timer = time.AfterFunc(time.Until(b.wakeAt), func() { close(b.wake) })
}

func (b *batch) takes(request *store.Request) bool {
	return b.Clock == request.Clock && b.load+len(request.Items) <= MaxBatchItems
}

// add merges identical requests that arrive one after another into one call.
func (b *batch) add(request *store.Request, digests []Digest) place {
	b.Now = request.Now
	if request.Deadline.After(b.deadline) {
		b.deadline = request.Deadline
	}
	if b.timer != nil && request.GiveUp.Before(b.wakeAt) && b.timer.Stop() {
		b.wakeAt = request.GiveUp.Add(-wakeEarly)
		b.timer.Reset(time.Until(b.wakeAt))
	}
	if !b.repeatsLastCall(request) {
		b.calls = append(b.calls, Call{
			first: len(b.items), size: len(request.Items), firstResult: b.load,
			Refused: request.Refused, Guarded: request.Guarded, partial: request.Partial, memory: request.Memory,
		})
		for i, one := range request.Items {
			one.Key = ""
			b.items = append(b.items, Item{Item: one, Digest: digests[i]})
		}
	}
	last := len(b.calls) - 1
	b.calls[last].Repeats++
	b.readers.Add(1)
	b.load += len(request.Items)
	return place{b, last}
}

func (b *batch) repeatsLastCall(request *store.Request) bool {
	if len(b.calls) == 0 || len(request.Items) != 1 || request.Partial || request.Refused {
		return false
	}
	last, next := &b.calls[len(b.calls)-1], &request.Items[0]
	return last.size == 1 && !last.Refused && !last.partial && last.memory == request.Memory &&
		next.Op == store.Enforce && sameItem(&b.items[last.first].Item, next) && Divisible(next)
}

func sameItem(a, b *store.Item) bool {
	return a.ID == b.ID && a.Op == b.Op && a.Cost == b.Cost && a.Time == b.Time && a.Lease == b.Lease &&
		a.Limit.Rate == b.Limit.Rate && a.Limit.Capacity == b.Limit.Capacity && a.Limit.Soft == b.Limit.Soft &&
		(a.Limit.Calendar == nil || a.Limit.Calendar.Anchor == b.Limit.Calendar.Anchor)
}

// seal lists for the driver the calls that still have a caller.
func (b *batch) seal() {
	b.Calls = b.Calls[:0]
	for i := range b.calls {
		if c := &b.calls[i]; c.Repeats > 0 {
			c.Items, b.Calls = b.items[c.first:c.first+c.size], append(b.Calls, c)
		}
	}
}

// failUnsent is for a batch that never reached the driver.
func (b *batch) failUnsent(err error) {
	for i := range b.calls {
		b.calls[i].Err, b.calls[i].NotApplied = err, true
	}
}

// finish releases the callers.
func (b *batch) finish() {
	b.finished.Store(true)
	close(b.done)
	if b.timer.Stop() {
		close(b.wake)
	}
}

// collect gives a caller its answer, once the batch is done. The callers of one
// call overlap in time, so they may take its results in any order.
func (p place) collect(request *store.Request) error {
	b := p.batch
	c := &b.calls[p.call]
	err := c.Err
	if err == nil {
		taken := int(atomic.AddInt32(&c.collected, 1)) - 1
		copy(request.Results, b.results[c.firstResult+taken:])
	} else if !c.NotApplied {
		request.Outcome = func() store.Outcome { return store.Unknown }
	}
	if b.readers.Add(-1) == 0 {
		b.calls, b.items = b.calls[:0], b.items[:0]
		spareBuffers.Put(b.buffers)
	}
	return err
}

// lateReplyWait is how long past its deadline a batch may take to return.
const lateReplyWait = time.Second

// outcome waits to learn what became of a call whose caller gave up after it was sent.
func (p place) outcome() store.Outcome {
	select {
	case <-p.batch.done:
	case <-time.After(time.Until(p.batch.deadline) + lateReplyWait):
		return store.Unknown
	}
	var late store.Request
	late.Results = make([]store.Result, p.batch.calls[p.call].size)
	if p.collect(&late) != nil && late.Outcome != nil {
		return store.Unknown
	}
	for _, result := range late.Results {
		if result.Changed {
			return store.Applied
		}
	}
	return store.NotApplied
}
