package headgate

import (
	"cmp"
	"slices"
	"sync"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// lines keeps the callers of Wait in order. A counter has a line while it makes
// somebody wait. Every line is in order of arrival, so the oldest waiter is
// first in all of its lines, and none waits for another in a circle.
type lines struct {
	mu        sync.Mutex
	byCounter map[store.CounterID]*line
	arrivals  uint64
}

type line struct {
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
	wake        chan struct{}
}

// backlog is the cost ahead of a waiter in a line whose first waiter sleeps.
type backlog struct {
	counter store.CounterID
	ahead   int64
	sleep   uint64
}

func (w *waiter) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (n *line) position(w *waiter) (at int, found bool) {
	return slices.BinarySearchFunc(n.waiters, w, func(a, b *waiter) int { return cmp.Compare(a.arrival, b.arrival) })
}

// arrive puts a waiter behind everybody who waits for one of its counters.
func (ls *lines) arrive(w *waiter) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.arrivals++
	w.arrival = ls.arrivals
	for counter := range w.costs {
		if ls.byCounter[counter] != nil {
			ls.joinLocked(w, counter)
		}
	}
}

// join has a waiter hold its place for a counter that refused it.
func (ls *lines) join(w *waiter, counter store.CounterID) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.joinLocked(w, counter)
}

func (ls *lines) joinLocked(w *waiter, counter store.CounterID) {
	n := ls.byCounter[counter]
	if n == nil {
		if ls.byCounter == nil {
			ls.byCounter = map[store.CounterID]*line{}
		}
		n = &line{unsure: map[*waiter]bool{}}
		ls.byCounter[counter] = n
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

func (ls *lines) leave(w *waiter) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, counter := range w.joined {
		n := ls.byCounter[counter]
		n.queued -= w.costs[counter]
		delete(n.unsure, w)
		switch at, _ := n.position(w); {
		case len(n.waiters) == 1:
			delete(ls.byCounter, counter)
		case at == 0:
			n.waiters[0], n.waiters = nil, n.waiters[1:]
			n.waiters[0].signal()
		default:
			n.waiters = slices.Delete(n.waiters, at, at+1)
		}
	}
	w.joined = nil
}

// leads reports whether a waiter is first in all its lines.
func (ls *lines) leads(w *waiter) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return !slices.ContainsFunc(w.joined, func(counter store.CounterID) bool { return ls.byCounter[counter].waiters[0] != w })
}

// backlogs gives what is ahead of an unsure waiter in the lines that stand
// still, once for each line.
func (ls *lines) backlogs(w *waiter) (backlogs []backlog) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, counter := range w.joined {
		n := ls.byCounter[counter]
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

// stillHolds reports whether nobody in the line has been charged since b was taken.
func (ls *lines) stillHolds(b backlog) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.byCounter[b.counter].sleep == b.sleep
}

// asleep marks the lines that a waiter leads as still until wakeUp is called.
func (ls *lines) asleep(w *waiter) (wakeUp func()) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	var still []*line
	for _, counter := range w.joined {
		if n := ls.byCounter[counter]; n.waiters[0] == w && n.sleep%2 == 0 {
			n.sleep++
			still = append(still, n)
			for unsure := range n.unsure {
				unsure.signal()
			}
		}
	}
	return func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		for _, n := range still {
			n.sleep++
		}
	}
}
