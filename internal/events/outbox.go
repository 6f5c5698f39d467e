package events

import (
	"container/heap"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	pageBytes = 64 << 10
	// mostPages bounds the outbox at 32 MiB. Lockouts, which any client can cause,
	// may use only the first half, so they cannot crowd out a customer's event.
	mostPages = 512
)

// An entry is an event that has yet to be delivered.
type entry struct {
	id, body         string
	created, ends    time.Time // the second is of its window
	lockout          bool
	page             *page
	due              time.Time
	attempts, serial int
}

func newEntry(e Event, body string) *entry {
	return &entry{id: e.ID, body: body, created: e.Timestamp, ends: e.Window.End, lockout: e.Type == LockoutStarted}
}

// A page is the entries that are saved as one record. Records cannot be deleted,
// so an outbox reuses a few names and does not make one for each event.
type page struct {
	entries []*entry
	bytes   int
	changed bool
}

// An outbox holds entries in the order in which they are due.
type outbox struct {
	wake chan struct{}
	// full is set from a threshold that found no room until an entry is removed.
	full atomic.Bool

	mu      sync.Mutex
	ids     map[string]bool
	waiting dueHeap // lacks those that are being attempted
	pages   []*page
	added   int
}

func (o *outbox) init() { o.wake, o.ids = make(chan struct{}, 1), map[string]bool{} }

func (s *Sender) enqueue(e Event) {
	body, _ := json.Marshal(e) // of text, numbers and times
	if !s.outbox.add(newEntry(e, string(body))) {
		s.noRoom.Add(1)
		s.faults.Error("an event is dropped, as too many wait for the receiver", "type", e.Type, "rule", e.Rule)
	}
}

// add reports whether the outbox now holds the event.
func (o *outbox) add(e *entry) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ids[e.id] {
		return true
	}
	most := mostPages
	if e.lockout {
		most /= 2
	}
	i := slices.IndexFunc(o.pages, func(p *page) bool { return p.bytes+len(e.body) < pageBytes })
	if i < 0 {
		i = len(o.pages)
	}
	if i >= most {
		o.full.CompareAndSwap(false, !e.lockout)
		return false
	}
	if i == len(o.pages) {
		o.pages = append(o.pages, &page{})
	}
	p := o.pages[i]
	p.entries, p.bytes, p.changed = append(p.entries, e), p.bytes+len(e.body)+1, true
	o.ids[e.id], o.added = true, o.added+1
	e.page, e.due, e.serial = p, time.Now(), o.added
	heap.Push(&o.waiting, e)
	signal(o.wake)
	return true
}

// take returns an entry that is due or, failing that, when the next one is.
func (o *outbox) take() (e *entry, next time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case len(o.waiting) == 0:
		return nil, time.Now().Add(time.Hour)
	case o.waiting[0].due.After(time.Now()):
		return nil, o.waiting[0].due
	}
	return heap.Pop(&o.waiting).(*entry), next
}

// putBack and remove end the attempt of an entry that was taken.
func (o *outbox) putBack(e *entry, wait time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	e.due = time.Now().Add(wait)
	heap.Push(&o.waiting, e)
}

func (o *outbox) remove(e *entry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	p := e.page
	p.entries, p.bytes, p.changed = slices.DeleteFunc(p.entries, func(other *entry) bool { return other == e }), p.bytes-len(e.body)-1, true
	delete(o.ids, e.id)
	o.full.Store(false)
}

// isBusy reports whether an entry is being attempted, or is due.
func (o *outbox) isBusy() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.ids) > len(o.waiting) || len(o.waiting) > 0 && !o.waiting[0].due.After(time.Now())
}

func (o *outbox) backlog() (entries int, oldest time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	for _, p := range o.pages {
		for _, e := range p.entries {
			oldest = max(oldest, now.Sub(e.created))
		}
	}
	return len(o.ids), oldest
}

// takeChanged returns the bodies of each page that has changed since the last call, by its number.
func (o *outbox) takeChanged() map[int]string {
	o.mu.Lock()
	defer o.mu.Unlock()
	changed := map[int]string{}
	for i, p := range o.pages {
		if p.changed {
			bodies := make([]string, len(p.entries))
			for j, e := range p.entries {
				bodies[j] = e.body
			}
			changed[i], p.changed = strings.Join(bodies, ","), false
		}
	}
	return changed
}

// markChanged has a page saved again.
func (o *outbox) markChanged(number int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pages[number].changed = true
}

type dueHeap []*entry

func (h dueHeap) Len() int      { return len(h) }
func (h dueHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *dueHeap) Push(e any)   { *h = append(*h, e.(*entry)) }

func (h dueHeap) Less(i, j int) bool {
	return h[i].due.Before(h[j].due) || h[i].due.Equal(h[j].due) && h[i].serial < h[j].serial
}

func (h *dueHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return e
}
