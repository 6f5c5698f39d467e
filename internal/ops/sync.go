package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// MaxOverrides is how many overrides may be in force. Blocks and changes of mode always have room.
const MaxOverrides = 2000

// recordsPerPost keeps the restoring of many changes from holding up the store.
const recordsPerPost = 500

// changeList has no bound in the store, which cannot tell the kinds of change apart.
var changeList = store.List{Name: "changes", Most: math.MaxInt32}

// The errors of [Agent.Make] and [Agent.Undo].
var (
	ErrFull     = fmt.Errorf("%d overrides are in force, which is the most: undo one, or move some to the policy", MaxOverrides)
	ErrReplaced = errors.New("a newer change has taken the place of that one, and stays in force: look at the changes again")
)

// Reach says which nodes get a change.
type Reach string

// How far a change has spread.
const (
	// Fleet is every node that reaches the store.
	Fleet Reach = "fleet"
	// ThisNode is a node that has no shared store.
	ThisNode Reach = "local"
	// Pending is this node now, and the fleet once the store answers.
	Pending Reach = "pending"
	// Saved is a node that keeps its state across restarts, and Unsaved one whose disk is failing.
	Saved   Reach = "saved"
	Unsaved Reach = "unsaved"
)

// Make puts a change in force for a while, in place of any like it. The only
// error is [ErrFull]. Call Sync first, so that it is dated by the store's clock.
func (a *Agent) Make(ctx context.Context, c Change, lasts time.Duration) (Change, Reach, error) {
	c.Made = a.Now()
	c.Ends = c.Made.Add(lasts)
	reach, err := a.write(ctx, c.name(), func(old *entry) (*entry, error) {
		if c.Kind == Override && old.change == nil && a.Snapshot().Counts().Overrides >= MaxOverrides {
			return nil, ErrFull
		}
		record := store.Record{Value: encode(c), Written: max(c.Made.UnixMilli(), old.Written+1), Expires: c.Ends.UnixMilli()}
		return &entry{Record: record, change: new(c)}, nil
	})
	return c, reach, err
}

// Undo ends c, and never a change that has replaced it, whether or not this node
// has heard of that one. The only error is [ErrReplaced].
func (a *Agent) Undo(ctx context.Context, c Change) (Reach, error) {
	reach, err := a.write(ctx, c.name(), func(old *entry) (*entry, error) {
		if old.change != nil && !old.change.Made.Equal(c.Made) {
			return nil, ErrReplaced
		}
		// Dated just after the record that it ends, it loses to any later one.
		return &entry{Record: store.Record{Written: old.Written + 1, Expires: c.Ends.UnixMilli()}, undone: &c}, nil
	})
	if _, inForce := a.Find(c); inForce {
		return "", ErrReplaced
	}
	return reach, err
}

// write replaces the entry of a name on this node, and then in the store.
func (a *Agent) write(ctx context.Context, name string, replace func(old *entry) (*entry, error)) (Reach, error) {
	set := &a.changes
	set.mu.Lock()
	old := set.entries[name]
	if old == nil {
		old = &entry{}
	}
	e, err := replace(old)
	if err != nil {
		set.mu.Unlock()
		return "", err
	}
	e.Name = name
	a.put(e)
	if a.Shared() {
		e.pending, set.unstored[name] = !a.Kept(), e
	}
	a.expire()
	set.mu.Unlock()

	if !a.Shared() {
		return ThisNode, nil
	}
	if stored := a.push(ctx, []*entry{e}) == nil; !stored && a.Kept() {
		return Unsaved, nil
	} else if !stored {
		return Pending, nil // Sync sends it once the store answers
	}
	_, _ = a.pull(ctx) // if it fails, the polling catches up
	if a.Kept() {
		return Saved, nil
	}
	return Fleet, nil
}

// Sync brings this node and the store to the same changes. Of two records with
// one name the later wins, and the node writes back what the store lacks. So a
// change outlives an outage, and a store that comes back empty or behind is
// filled again.
func (a *Agent) Sync(ctx context.Context) error {
	if !a.Shared() {
		return nil
	}
	unstored, err := a.pull(ctx)
	if err != nil || len(unstored) == 0 {
		return err
	}
	if err := a.push(ctx, unstored); err != nil {
		return err
	}
	_, err = a.pull(ctx)
	return err
}

// pull takes in what the store has gained, and returns the entries that it lacks.
func (a *Agent) pull(ctx context.Context) (unstored []*entry, err error) {
	set := &a.changes
	set.mu.Lock()
	since := set.revision
	set.mu.Unlock()
	asked := time.Now()
	page, err := a.records.Read(ctx, changeList, since)
	if err != nil {
		return nil, err
	}
	// A slow reply would set the clock back by the time that it took.
	if since == "" || time.Since(asked) < pollEvery/5 {
		a.clock.set(page.Now)
	}

	set.mu.Lock()
	defer set.mu.Unlock()
	a.merge(page)
	// If another page was merged meanwhile this one may be older, and says nothing of what the store has.
	if set.revision == since && page.Revision != since {
		set.noteStored(page)
	}
	set.syncedAt = page.Now
	a.expire()
	return slices.Collect(maps.Values(set.unstored)), nil
}

func (a *Agent) merge(page store.Page) {
	for _, record := range page.Records {
		e := a.changes.entries[record.Name]
		// Of two records that were written in one millisecond, the store's wins.
		if e == nil || record.Written > e.Written || record.Written == e.Written && record.Value != e.Value {
			a.put(decodeEntry(record))
			a.reportSoon()
		}
	}
}

// noteStored works out, from a page that has been merged, which entries the store has.
func (set *changeSet) noteStored(page store.Page) {
	if !page.Incremental {
		maps.Copy(set.unstored, set.entries)
	}
	for _, record := range page.Records {
		if e := set.entries[record.Name]; e.Written > record.Written {
			set.unstored[e.Name] = e
		} else {
			delete(set.unstored, e.Name)
			e.pending, e.storedAt = false, cmp.Or(e.storedAt, page.Now)
		}
	}
	for _, e := range set.unstored {
		e.storedAt = 0
	}
	set.revision = page.Revision
}

// push posts entries. They count as unstored until a page shows them, as the
// store may lose them before that.
func (a *Agent) push(ctx context.Context, entries []*entry) error {
	for batch := range slices.Chunk(entries, recordsPerPost) {
		records := make([]store.Record, len(batch))
		for i, e := range batch {
			records[i] = e.Record
		}
		if err := a.records.Post(ctx, changeList, records...); err != nil {
			return err
		}
		a.changes.mu.Lock()
		for _, e := range batch {
			e.pending = false
		}
		a.changes.mu.Unlock()
	}
	return nil
}
