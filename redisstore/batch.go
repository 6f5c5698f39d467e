package redisstore

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// maxBatchItems lets one byte number a script's counters, and keeps a script
// from holding the server for more than a millisecond or so.
const maxBatchItems = 255

// call is one request in a batch. Identical requests that arrive one after
// another are one call, with a result for each.
type call struct {
	first, size int // of its items in the batch
	firstResult int
	count       int // of identical requests
	refused     bool
	guarded     bool
	partial     bool
	left        int   // callers that left before it was sent; they are not charged
	collected   int32 // results handed out
	err         error
}

// item is a [store.Item] without its key.
type item struct {
	store.Item
	key     digest
	version uint32 // of its counter, before the batch was sent
}

// batch is the calls that travel together. The shard's lock guards it until it
// is sent; from then on a lane owns its calls and results, until done is closed.
type batch struct {
	*buffers
	load    int          // results to come
	readers atomic.Int32 // callers that have yet to collect

	clock store.ClockID // of the requests, if they bring their own
	now   int64

	done     chan struct{}
	timeout  time.Duration // the first call's
	deadline time.Time     // the last of its calls'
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
	calls   []call
	items   []item
	results []store.Result
}

var spareBuffers = sync.Pool{New: func() any { return new(buffers) }}

// ticket is a caller's place in a batch.
type ticket struct {
	batch *batch
	call  int
}

func newBatch(request *store.Request) *batch {
	return &batch{
		buffers: spareBuffers.Get().(*buffers), clock: request.Clock,
		openedAt: request.Deadline.Add(-request.Timeout), timeout: request.Timeout,
	}
}

func (b *batch) prepareForWaiting(first *store.Request) {
	b.done, b.wake, b.wakeAt = make(chan struct{}), make(chan struct{}), first.GiveUp
	b.timer = time.AfterFunc(time.Until(b.wakeAt), func() { close(b.wake) })
}

func (b *batch) takes(request *store.Request) bool {
	return b.clock == request.Clock && b.load+len(request.Items) <= maxBatchItems
}

func (b *batch) add(request *store.Request, digests []digest) ticket {
	b.now = request.Now
	if request.Deadline.After(b.deadline) {
		b.deadline = request.Deadline
	}
	// Callers read the time before they queue, so they arrive slightly out of order.
	if b.timer != nil && request.GiveUp.Add(time.Millisecond).Before(b.wakeAt) && b.timer.Stop() {
		b.wakeAt = request.GiveUp
		b.timer.Reset(time.Until(b.wakeAt))
	}
	if !b.repeats(request) {
		b.calls = append(b.calls, call{
			first: len(b.items), size: len(request.Items), firstResult: b.load,
			refused: request.Refused, guarded: request.Guarded, partial: request.Partial,
		})
		for i, one := range request.Items {
			one.Key = ""
			b.items = append(b.items, item{Item: one, key: digests[i]})
		}
	}
	place := ticket{b, len(b.calls) - 1}
	b.calls[place.call].count++
	b.readers.Add(1)
	b.load += len(request.Items)
	return place
}

// repeats reports whether a request can join the last call's run.
func (b *batch) repeats(request *store.Request) bool {
	if len(b.calls) == 0 || len(request.Items) != 1 || request.Partial || request.Refused {
		return false
	}
	last, next := &b.calls[len(b.calls)-1], &request.Items[0]
	previous := &b.items[last.first]
	return b.isSimple(last) && !last.partial && sameItem(&previous.Item, next) && divisible(next)
}

// isSimple reports whether a call only enforces one check.
func (b *batch) isSimple(c *call) bool {
	return c.size == 1 && b.items[c.first].Op == store.Enforce && !c.refused
}

// divisible reports whether a division tells how many of a run of such items fit.
func divisible(one *store.Item) bool {
	return one.Cost > 0 && (one.Time == store.NoMaxDelay || !one.Limit.Kind.Queues())
}

func sameItem(a, b *store.Item) bool {
	return a.ID == b.ID && a.Op == b.Op && a.Cost == b.Cost && a.Time == b.Time && a.Lease == b.Lease &&
		a.Limit.Rate == b.Limit.Rate && a.Limit.Capacity == b.Limit.Capacity
}

func (b *batch) itemsOf(c *call) []item { return b.items[c.first : c.first+c.size] }

func (b *batch) fail(err error) {
	for i := range b.calls {
		b.calls[i].err = err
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

// collect gives a caller its answer, once the batch is done. The callers of a run
// overlap in time, so they may take its results in any order.
func (t ticket) collect(request *store.Request) error {
	b := t.batch
	c := &b.calls[t.call]
	err := c.err
	if err == nil {
		taken := int(atomic.AddInt32(&c.collected, 1)) - 1
		copy(request.Results, b.results[c.firstResult+taken:])
	}
	if b.readers.Add(-1) == 0 {
		b.calls, b.items = b.calls[:0], b.items[:0]
		spareBuffers.Put(b.buffers)
	}
	return err
}
