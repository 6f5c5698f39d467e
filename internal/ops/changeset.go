package ops

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// MaxChanges is how many changes to keys the fleet holds. One that was undone
// or replaced counts until it would have ended.
const MaxChanges = 2000

var (
	keyChangeList = store.List{Name: "changes", Most: MaxChanges}
	// changeList is the same list with room to spare, so that overrides and
	// blocks cannot crowd out a change of mode or a restored change.
	changeList = store.List{Name: "changes", Most: 2 * MaxChanges}
)

// ErrFull is the error of a change that there is no room for.
var ErrFull = fmt.Errorf("the fleet already holds %d changes; one that was undone counts until it would have ended", MaxChanges)

// changeSet is this node's copy of the list of changes. Every node merges its copy
// with the store's, and the later record of a name wins. So a change outlives an
// outage, and a store that comes back empty or behind is filled again.
type changeSet struct {
	mu       sync.Mutex
	entries  map[string]entry
	revision string // of the store's list, if that held every entry
	next     *time.Timer
	stopped  bool
}

// entry has no change if it records an undoing, or is in a form that this
// version does not know.
type entry struct {
	store.Record
	change *Change
}

func decodeEntry(record store.Record) entry {
	var c Change
	if json.Unmarshal([]byte(record.Value), &c) != nil || c.name() != record.Name || c.Kind != Mode && c.Subject.digest() == "" {
		return entry{Record: record}
	}
	return entry{record, &c}
}

// Sync brings this node and the store to the same changes.
func (a *Agent) Sync(ctx context.Context) error {
	if a.records == nil {
		return nil
	}
	l := &a.changes
	l.mu.Lock()
	known := l.revision
	l.mu.Unlock()
	asked := time.Now()
	page, err := a.records.Read(ctx, changeList, known)
	if err != nil {
		return err
	}
	// A slow reply would set the clock back by the time that it took.
	if known == "" || time.Since(asked) < pollEvery/5 {
		a.clock.set(page.Now)
	}
	if page.Revision == known {
		return nil
	}
	if missing := a.merge(page); len(missing) > 0 {
		return a.records.Post(ctx, changeList, missing...)
	}
	return nil
}

// merge takes in the store's records, and returns those that the store lacks.
func (a *Agent) merge(page store.Page) (missing []store.Record) {
	l := &a.changes
	l.mu.Lock()
	defer l.mu.Unlock()
	stored := make(map[string]int64, len(page.Records))
	for _, record := range page.Records {
		if stored[record.Name] = record.Written; record.Written > l.entries[record.Name].Written {
			l.keep(decodeEntry(record))
		}
	}
	a.rebuild()
	for name, e := range l.entries {
		if e.Written > stored[name] {
			missing = append(missing, e.Record)
		}
	}
	if l.revision = page.Revision; len(missing) > 0 {
		l.revision = ""
	}
	return missing
}

func (l *changeSet) keep(e entry) {
	if l.entries == nil {
		l.entries = map[string]entry{}
	}
	l.entries[e.Name] = e
}

// rebuild drops what has expired, publishes the rest, and arranges to run again
// when the next change ends. The caller holds the change set's lock.
func (a *Agent) rebuild() {
	l, now := &a.changes, a.Now()
	var changes []Change
	for name, e := range l.entries {
		if e.Expires <= now.UnixMilli() {
			delete(l.entries, name)
		} else if e.change != nil && e.change.Ends.After(now) {
			changes = append(changes, *e.change)
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Or(b.Made.Compare(a.Made), cmp.Compare(a.name(), b.name())) })
	a.snapshot.Store(newSnapshot(a, changes))

	if l.next != nil {
		l.next.Stop()
	}
	if len(changes) > 0 && !l.stopped {
		first := slices.MinFunc(changes, func(a, b Change) int { return a.Ends.Compare(b.Ends) })
		// A minute at most, in case the store's clock jumps.
		l.next = time.AfterFunc(min(first.Ends.Sub(now), time.Minute), func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			a.rebuild()
		})
	}
}

func (l *changeSet) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped = true; l.next != nil {
		l.next.Stop()
	}
}

// Reach says which nodes have a change.
type Reach string

// The reaches.
const (
	// Fleet is every node on the store, within two seconds.
	Fleet Reach = "fleet"
	// ThisNode is a node that has no shared store.
	ThisNode Reach = "local"
	// Pending is this node now, and the fleet once the store answers.
	Pending Reach = "pending"
)

// Make puts a change in force for a while, in place of any like it. The only
// error is [ErrFull]. Call Sync first, so that it is dated by the store's clock.
func (a *Agent) Make(ctx context.Context, c Change, lasts time.Duration) (Change, Reach, error) {
	c.Made = a.Now()
	c.Ends = c.Made.Add(lasts)
	list := keyChangeList
	if c.Kind == Mode {
		list = changeList
	}
	reach, err := a.write(ctx, list, entry{store.Record{Name: c.name(), Value: encode(c), Expires: c.Ends.UnixMilli()}, &c})
	return c, reach, err
}

// HasRoom reports whether this node knows of room for all of some changes to keys.
func (a *Agent) HasRoom(changes []Change) bool {
	l := &a.changes
	l.mu.Lock()
	defer l.mu.Unlock()
	a.rebuild()
	added := 0
	for _, c := range changes {
		if _, replaces := l.entries[c.name()]; !replaces {
			added++
		}
	}
	return added == 0 || len(l.entries)+added <= MaxChanges
}

// Undo ends a change that is in force.
func (a *Agent) Undo(ctx context.Context, c Change) (Reach, error) {
	return a.write(ctx, changeList, entry{Record: store.Record{Name: c.name(), Expires: c.Ends.UnixMilli()}})
}

func (a *Agent) write(ctx context.Context, list store.List, e entry) (Reach, error) {
	l := &a.changes
	l.mu.Lock()
	a.rebuild()
	old, replaces := l.entries[e.Name]
	full := !replaces && len(l.entries) >= list.Most
	l.mu.Unlock()
	if full {
		return "", ErrFull
	}
	// It must outlast the record that it replaces, or a node that still has that one would restore it.
	e.Written, e.Expires = max(a.clock.now(), old.Written+1), max(e.Expires, old.Expires)

	reach := ThisNode
	if a.records != nil {
		switch err := a.records.Post(ctx, list, e.Record); {
		case errors.Is(err, store.ErrListFull):
			return "", ErrFull
		case err != nil:
			reach = Pending
		default:
			reach = Fleet
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.Written >= l.entries[e.Name].Written {
		l.keep(e)
	}
	l.revision = ""
	a.rebuild()
	return reach, nil
}
