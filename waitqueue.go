package headgate

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// waitQueues keeps the callers of Wait in order. A counter has a queue while it makes
// somebody wait. Every queue is in order of arrival, so the oldest waiter is
// first in all of its queues, and none waits for another in a circle.
type waitQueues struct {
	mu        sync.Mutex
	byCounter map[store.CounterID]*waitQueue
	arrivals  uint64
	// callers counts the calls of Wait, and freed the refunds and resets during them.
	callers, freed atomic.Int64
}

type waitQueue struct {
	waiters []*waiter
	queued  int64 // the waiters' costs together
	// sleep counts the times that the first waiter fell asleep or woke; it is
	// odd while it sleeps, and then this process does not charge the counter.
	sleep uint64
	// unsure are waiters that do not yet know whether they can meet their deadline.
	unsure map[*waiter]bool
}

type waiter struct {
	arrival     uint64
	costs       map[store.CounterID]int64
	hasDeadline bool
	joined      []store.CounterID
	wake        chan struct{} // its place in a queue has changed
	retry       chan struct{} // units were freed while it was first in a queue
}

// backlog is the cost ahead of a waiter in a queue whose first waiter sleeps.
type backlog struct {
	counter store.CounterID
	ahead   int64
	sleep   uint64
}

func (w *waiter) signal() { notify(w.wake) }

func notify(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// wakeForFreed has the first waiter for each counter that was refunded or reset ask again.
func (qs *waitQueues) wakeForFreed(g *store.Group) {
	if qs.callers.Load() == 0 {
		return
	}
	for i := range g.Items {
		if item := &g.Items[i]; g.Results[i].Changed && (item.Op == store.Refund || item.Op == store.Reset) {
			qs.freed.Add(1)
			qs.mu.Lock()
			if n := qs.byCounter[item.ID]; n != nil {
				notify(n.waiters[0].retry)
			}
			qs.mu.Unlock()
		}
	}
}

func (n *waitQueue) position(w *waiter) (at int, found bool) {
	return slices.BinarySearchFunc(n.waiters, w, func(a, b *waiter) int { return cmp.Compare(a.arrival, b.arrival) })
}

// arrive puts a waiter behind everybody who waits for one of its counters.
func (qs *waitQueues) arrive(w *waiter) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.arrivals++
	w.arrival = qs.arrivals
	for counter := range w.costs {
		if qs.byCounter[counter] != nil {
			qs.joinLocked(w, counter)
		}
	}
}

// join has a waiter hold its place for a counter that refused it. freed is that
// count from before it asked: a refund since then may have found no queue to wake.
func (qs *waitQueues) join(w *waiter, counter store.CounterID, freed int64) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if !slices.Contains(w.joined, counter) && qs.freed.Load() != freed {
		notify(w.retry)
	}
	qs.joinLocked(w, counter)
}

func (qs *waitQueues) joinLocked(w *waiter, counter store.CounterID) {
	n := qs.byCounter[counter]
	if n == nil {
		if qs.byCounter == nil {
			qs.byCounter = map[store.CounterID]*waitQueue{}
		}
		n = &waitQueue{unsure: map[*waiter]bool{}}
		qs.byCounter[counter] = n
	}
	at, found := n.position(w)
	if found {
		return
	}
	n.waiters = slices.Insert(n.waiters, at, w)
	n.queued += w.costs[counter]
	w.joined = append(w.joined, counter)
	if w.hasDeadline {
		n.unsure[w] = true
	}
}

func (qs *waitQueues) leave(w *waiter) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for _, counter := range w.joined {
		n := qs.byCounter[counter]
		n.queued -= w.costs[counter]
		delete(n.unsure, w)
		switch at, _ := n.position(w); {
		case len(n.waiters) == 1:
			delete(qs.byCounter, counter)
		case at == 0:
			n.waiters[0], n.waiters = nil, n.waiters[1:]
			n.waiters[0].signal()
		default:
			n.waiters = slices.Delete(n.waiters, at, at+1)
		}
	}
	w.joined = nil
}

// leads reports whether a waiter is first in all its queues.
func (qs *waitQueues) leads(w *waiter) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return !slices.ContainsFunc(w.joined, func(counter store.CounterID) bool { return qs.byCounter[counter].waiters[0] != w })
}

// backlogs gives what is ahead of an unsure waiter in the queues that stand
// still, once for each queue.
func (qs *waitQueues) backlogs(w *waiter) (backlogs []backlog) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for _, counter := range w.joined {
		n := qs.byCounter[counter]
		if !n.unsure[w] || n.sleep%2 == 0 {
			continue
		}
		delete(n.unsure, w)
		at, _ := n.position(w)
		ahead := n.queued
		for _, behind := range n.waiters[at:] {
			ahead -= behind.costs[counter]
		}
		backlogs = append(backlogs, backlog{counter, min(max(ahead, 0), algorithm.MaxUnits), n.sleep})
	}
	return backlogs
}

// stillHolds reports whether nobody in the queue has been charged since b was taken.
func (qs *waitQueues) stillHolds(b backlog) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return qs.byCounter[b.counter].sleep == b.sleep
}

// asleep marks the queues that a waiter leads as still until wakeUp is called.
func (qs *waitQueues) asleep(w *waiter) (wakeUp func()) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	var still []*waitQueue
	for _, counter := range w.joined {
		if n := qs.byCounter[counter]; n.waiters[0] == w && n.sleep%2 == 0 {
			n.sleep++
			still = append(still, n)
			for unsure := range n.unsure {
				unsure.signal()
			}
		}
	}
	return func() {
		qs.mu.Lock()
		defer qs.mu.Unlock()
		for _, n := range still {
			n.sleep++
		}
	}
}
