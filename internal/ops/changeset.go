package ops

import (
	"cmp"
	"container/heap"
	"slices"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// changeSet is this node's copy of the list of changes. Adding, replacing or
// ending one change touches no other.
type changeSet struct {
	mu      sync.Mutex
	entries map[string]*entry
	// unstored holds the entries that the store is not known to have.
	unstored map[string]*entry
	// byID holds the changes to keys that are in force.
	byID  map[idAndKind]*Change
	due   dueQueue
	timer *time.Timer

	// revision and syncedAt are those of the last page that was read.
	revision string
	syncedAt int64
	stopped  bool
}

type idAndKind struct{ id, kind string }

// An entry is a record of the list. It is kept after its change has ended or was
// undone, for as long as some node may hold an older record of that name.
type entry struct {
	store.Record
	// change is nil unless one is in force, in a form that this version knows.
	change *Change
	// undone is the change that this node has undone with this record.
	undone *Change
	// pending reports that this node made the record, and the store has not acknowledged it.
	pending bool
	// storedAt is when this node first read the record from the store, or 0.
	storedAt int64
	place    int // in the dueQueue
}

func decodeEntry(record store.Record) *entry {
	c, ok := decode[Change](record)
	known := c.Kind == Block || (c.Kind == Override || c.Kind == Mode) && !c.Network.IsValid()
	if !ok || c.name() != record.Name || !known || c.IsOfKey() && c.Subject.digest() == "" {
		return &entry{Record: record}
	}
	return &entry{Record: record, change: &c}
}

// dueAt is when the entry's change ends or, without one, when it expires.
func (e *entry) dueAt() int64 {
	if e.change != nil {
		return min(e.change.Ends.UnixMilli(), e.Expires)
	}
	return e.Expires
}

// dueQueue is a heap of entries by dueAt.
type dueQueue []*entry

func (q dueQueue) Len() int           { return len(q) }
func (q dueQueue) Less(i, j int) bool { return q[i].dueAt() < q[j].dueAt() }

func (q dueQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].place, q[j].place = i, j
}

func (q *dueQueue) Push(e any) {
	e.(*entry).place = len(*q)
	*q = append(*q, e.(*entry))
}

func (q *dueQueue) Pop() any {
	last := len(*q) - 1
	e := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	return e
}

// put replaces the entry of e's name. As for setInForce and expire, the caller
// holds the change set's lock.
func (a *Agent) put(e *entry) {
	set := &a.changes
	if e.change != nil && !e.change.Ends.After(a.Now()) {
		e.change = nil
	}
	var replaced *Change
	if old := set.entries[e.Name]; old != nil {
		// The new record must expire no sooner than the one it replaces. Otherwise a node that still
		// has the old one would restore it.
		replaced, e.Expires = old.change, max(e.Expires, old.Expires)
		heap.Remove(&set.due, old.place)
		delete(set.unstored, e.Name)
	}
	set.entries[e.Name] = e
	heap.Push(&set.due, e)
	a.setInForce(replaced, e.change)
	a.noteRefresh(e)
}

// setInForce puts next in the place of old. Either may be nil.
func (a *Agent) setInForce(old, next *Change) {
	c := cmp.Or(next, old)
	if c == nil {
		return
	}
	if c.IsOfKey() && next != nil {
		a.changes.byID[idAndKind{c.Subject.ID(), c.Kind}] = next
	} else if c.IsOfKey() {
		delete(a.changes.byID, idAndKind{c.Subject.ID(), c.Kind})
	}
	a.snapshot.Store(a.Snapshot().with(a, old, next))
}

// expire ends and drops what is due, and arranges to run again when more is.
func (a *Agent) expire() {
	set, now := &a.changes, a.clock.now()
	for len(set.due) > 0 && set.due[0].dueAt() <= now {
		if e := set.due[0]; e.change != nil {
			a.setInForce(e.change, nil)
			e.change = nil
			heap.Fix(&set.due, 0)
		} else {
			heap.Pop(&set.due)
			delete(set.entries, e.Name)
			delete(set.unstored, e.Name)
		}
	}
	if set.timer != nil {
		set.timer.Stop()
	}
	if len(set.due) > 0 && !set.stopped {
		// A minute at most, in case the store's clock jumps.
		wait := min(set.due[0].dueAt()-now, time.Minute.Milliseconds())
		set.timer = time.AfterFunc(time.Duration(wait)*time.Millisecond, func() {
			set.mu.Lock()
			defer set.mu.Unlock()
			a.expire()
		})
	}
}

func (set *changeSet) stop() {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.stopped = true; set.timer != nil {
		set.timer.Stop()
	}
}

// Changes lists the changes in force, newest first.
func (a *Agent) Changes() []Change {
	return a.changes.list(a.changes.entries, func(e *entry) *Change { return e.change })
}

// PendingUndos lists the changes that this node has undone, and that other nodes
// still have because the store has not answered since.
func (a *Agent) PendingUndos() []Change {
	return a.changes.list(a.changes.unstored, func(e *entry) *Change {
		if !e.pending {
			return nil
		}
		return e.undone
	})
}

func (set *changeSet) list(entries map[string]*entry, pick func(*entry) *Change) []Change {
	var changes []Change
	set.mu.Lock()
	for _, e := range entries {
		if c := pick(e); c != nil {
			changes = append(changes, *c)
		}
	}
	set.mu.Unlock()
	slices.SortFunc(changes, func(a, b Change) int {
		if order := b.Made.Compare(a.Made); order != 0 {
			return order
		}
		return cmp.Compare(a.name(), b.name())
	})
	return changes
}

// Find returns the change in force that one like c would replace.
func (a *Agent) Find(c Change) (Change, bool) {
	set := &a.changes
	set.mu.Lock()
	defer set.mu.Unlock()
	if e := set.entries[c.name()]; e != nil && e.change != nil {
		return *e.change, true
	}
	return Change{}, false
}

// ChangedSubject returns the key with that [Subject.ID], if it has a change in force.
func (a *Agent) ChangedSubject(id string) (Subject, bool) {
	set := &a.changes
	set.mu.Lock()
	defer set.mu.Unlock()
	if c := cmp.Or(set.byID[idAndKind{id, Override}], set.byID[idAndKind{id, Block}]); c != nil {
		return c.Subject, true
	}
	return Subject{}, false
}
