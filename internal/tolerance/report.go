package tolerance

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/writeback"
)

const (
	// tick is the longest that a charge waits to be sent, or a failed report to be tried again.
	tick = 500 * time.Millisecond
	// pause follows each round of reports. It lets keys share a report, and bounds the
	// receipts that a hot key leaves in the store.
	pause = 5 * time.Millisecond
	// minInFlight items may be on their way at once, and one more for each perItem of
	// the round trip. More would delay the calls that wait for their answer.
	minInFlight, perItem = 512, 25 * time.Microsecond

	closeTimeout = 2 * time.Second
)

// urgency says when a counter is reported.
type urgency uint8

const (
	atNextTick urgency = iota + 1
	atOnce
)

// reportQueue is the counters that wait to be reported. One may be listed twice,
// or after it is done with. Its lock is taken after a shard's.
type reportQueue struct {
	sync.Mutex
	urgent, due, later []*counter
	retry, failed      []*report // due now, and at the next tick
	inFlight           int       // items
	running, stopped   bool
	wake               chan struct{}
}

// A report is the first change of some counters, under one receipt.
type report struct {
	counters []*counter
	items    []store.Item
	key      string // the digest that the receipt is kept under
	receipt  writeback.Receipt
	failed   bool
	alone    bool // it has one counter, and its receipt must be kept under that one's key
}

// divide splits an undelivered report into one report for each counter.
func (r *report) divide() []*report {
	parts := make([]*report, len(r.items))
	for i := range parts {
		parts[i] = &report{counters: []*counter{r.counters[i]}, items: []store.Item{r.items[i]}, failed: true, alone: true}
	}
	return parts
}

// schedule needs the counter's shard locked.
func (t *Tracker) schedule(c *counter, when urgency) {
	if when > c.urgency {
		if c.urgency = when; !c.sending {
			t.enqueue(c)
		}
	}
}

func (t *Tracker) enqueue(c *counter) {
	q := &t.reports
	q.Lock()
	defer q.Unlock()
	if c.urgency == atOnce {
		q.urgent = append(q.urgent, c)
		q.signal()
	} else {
		q.later = append(q.later, c)
	}
	if !q.running && !q.stopped {
		q.running = true
		go t.run()
	}
}

func (q *reportQueue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// advance makes everything that waits for the next tick due.
func (q *reportQueue) advance() {
	q.Lock()
	defer q.Unlock()
	q.due, q.later = append(q.due, q.later...), nil
	q.retry, q.failed = append(q.retry, q.failed...), nil
	q.signal()
}

func (t *Tracker) run() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for !t.endIfIdle() {
		select {
		case <-ticker.C:
			t.reports.advance()
		case <-t.reports.wake:
			most := minInFlight + int(t.config.Shared.RoundTrip()/perItem)
			for r := t.nextReport(most); r != nil; r = t.nextReport(most) {
				go t.send(r)
			}
			if !t.closed.Load() {
				time.Sleep(pause)
			}
		}
	}
}

func (t *Tracker) endIfIdle() bool {
	q := &t.reports
	q.Lock()
	defer q.Unlock()
	if q.running = t.counters.Load() > 0 && !q.stopped; !q.running {
		q.urgent, q.due, q.later = nil, nil, nil
	}
	return !q.running
}

// nextReport returns nil if nothing is due, or too many items are on their way.
func (t *Tracker) nextReport(mostInFlight int) *report {
	q, spansKeys := &t.reports, t.config.Shared.SpansKeys()
	q.Lock()
	defer q.Unlock()
	if q.inFlight >= mostInFlight || q.stopped {
		return nil
	}
	r := new(report)
	if len(q.retry) > 0 {
		r = takeFirst(&q.retry)
	}
	for !r.failed && len(r.items) < writeback.MaxItems && (spansKeys || len(r.items) == 0) && len(q.urgent)+len(q.due) > 0 {
		// Taking turns keeps a flood of new keys from holding back the others.
		list := &q.urgent
		if len(q.urgent) == 0 || (len(q.due) > 0 && (q.inFlight+len(r.items))%4 == 2) {
			list = &q.due
		}
		c := takeFirst(list)
		q.Unlock()
		t.include(r, c)
		q.Lock()
	}
	if len(r.items) == 0 {
		return nil
	}
	q.inFlight += len(r.items) + 1
	return r
}

func takeFirst[T any](list *[]*T) *T {
	first := (*list)[0]
	(*list)[0], *list = nil, (*list)[1:]
	return first
}

func (t *Tracker) include(r *report, c *counter) {
	s := t.lock(c.id)
	defer s.Unlock()
	if c.sending || len(c.changes) == 0 {
		return
	}
	if c.sending, c.urgency = true, 0; len(c.changes) > 1 {
		c.urgency = atOnce
	}
	first := &c.changes[0]
	r.counters = append(r.counters, c)
	r.items = append(r.items, store.Item{Limit: first.limit, Key: c.digest, ID: c.id, Op: first.op, Cost: first.units, Time: first.at})
}

func (t *Tracker) send(r *report) {
	now, shared := t.config.Local.Now, t.config.Shared
	if r.key == "" {
		// Where it can, a receipt gets a key of its own, so that no list of them grows long.
		if r.receipt, r.key = writeback.NewReceipt(now()), r.items[0].Key; !r.alone && shared.SpansKeys() {
			r.key = shared.Digest(rand.Text())
		}
	}
	group := r.receipt.Group(r.key)
	group.Items = append(group.Items, r.items...)
	status := r.receipt.Send(t.config.Send, group, now)
	again := []*report{r}
	switch status {
	case writeback.Undelivered:
		// A full store may refuse the receipt's new key, and a store that has become sharded may
		// refuse a group of several keys.
		if r.key = ""; !r.alone && (group.Results[0].NoRoom || !shared.SpansKeys()) {
			again = r.divide()
		}
	case writeback.Abandoned:
		t.config.LeaveOut()
	}
	failed := status == writeback.Undelivered || status == writeback.InDoubt
	if r.failed {
		t.failed.Add(-int64(len(r.items)))
	}
	if r.failed = failed; failed {
		t.failed.Add(int64(len(r.items)))
	} else {
		for _, c := range r.counters {
			t.acknowledge(c)
		}
	}

	q := &t.reports
	q.Lock()
	defer q.Unlock()
	if q.inFlight -= len(r.items) + 1; failed {
		q.failed = append(q.failed, again...)
	}
	if len(q.urgent)+len(q.due)+len(q.retry) > 0 || t.counters.Load() == 0 {
		q.signal()
	}
}

// acknowledge ends a counter's first change. The view holds it by now.
func (t *Tracker) acknowledge(c *counter) {
	s := t.lock(c.id)
	defer s.Unlock()
	s.cancel(c, &c.changes[0], c.changes[0].units)
	if c.sending, c.changes = false, slices.Delete(c.changes, 0, 1); len(c.changes) > 0 {
		t.enqueue(c)
		return
	}
	if delete(s.counters, c.id); len(s.counters) == 0 {
		s.counters = nil // a map keeps its largest size
	}
	t.counters.Add(-1)
	t.config.Local.Reserve(-counterBytes)
}

// Close spends a short time reporting to the store. What is left stays in [Tracker.Stats].
// After Close, every check goes to the store.
func (t *Tracker) Close() {
	if t.closed.Swap(true) {
		return
	}
	t.Stats() // takes each lock, and so waits for the admissions under way
	q := &t.reports
	for end := time.Now().Add(closeTimeout); t.counters.Load() > 0 && time.Now().Before(end); time.Sleep(2 * pause) {
		q.advance()
	}
	q.Lock()
	defer q.Unlock()
	q.stopped = true
	q.signal()
}
