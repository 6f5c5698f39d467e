package pgstore

import (
	"bytes"
	"context"
	"slices"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/remote"
	"github.com/headgate/headgate/internal/store"
)

// A batch is one transaction. Its first round trip locks and reads the counters, Go
// decides, and its second writes and commits. Only a long list of charges adds
// round trips between those, for its pages.
type batch struct {
	*remote.Batch
	tx  *transaction
	sql *statements

	counters map[counterID]*counter
	ofItems  [][]*counter // for each call
	pages    map[pageID][]span
	// err is from reading a page in the middle of a decision.
	err error
	// clock is the database's, and now the time of the decisions. They differ under Config.Clock.
	clock, now int64
}

func (d *driver) Run(ctx context.Context, calls *remote.Batch) error {
	changed := make([]bool, len(calls.Calls))
	tx, err := d.begin(ctx, terms{started: calls.Opened})
	if err == nil {
		defer tx.end()
		b := batch{Batch: calls, tx: tx, sql: d.sql}
		err = b.run(changed)
	}
	if err == nil {
		return nil
	}
	failure := err
	if hasCode(err, codeIdleTooLong) {
		// This process was too slow between two round trips. The server is well.
		failure, err = store.ErrOverloaded, nil
	}
	for i, c := range calls.Calls {
		c.Err, c.NotApplied = failure, !changed[i] || !tx.inDoubt
	}
	return err
}

// run notes which calls changed a counter.
func (b *batch) run(changed []bool) error {
	b.listCounters()
	if err := b.read(); err != nil {
		return err
	}
	if err := b.openPages(); err != nil {
		return err
	}
	for i, call := range b.Calls {
		if changed[i] = b.decide(call, b.ofItems[i]); b.err != nil {
			return b.err
		}
	}
	if !slices.Contains(changed, true) {
		return nil // rolling back waits for no disk
	}
	return b.tx.commit(b.writes()...)
}

func (b *batch) listCounters() {
	b.counters, b.ofItems = make(map[counterID]*counter, len(b.Calls)), make([][]*counter, len(b.Calls))
	for i, call := range b.Calls {
		for j := range call.Items {
			item := &call.Items[j]
			id := idOf(item)
			c := b.counters[id]
			if c == nil {
				c = &counter{id: id, kind: item.Limit.Kind}
				if c.kind.ListsCharges() {
					c.readPage = func(page pageID) []span { return b.page(c, page) }
				}
				c.clear()
				b.counters[id] = c
			}
			c.mayChange = c.mayChange || needsLock(item)
			b.ofItems[i] = append(b.ofItems[i], c)
		}
	}
}

// needsLock is false for an item that only looks at a counter which is all in its row.
func needsLock(item *remote.Item) bool {
	looks := item.Op == store.DryRun || (item.Op == store.Enforce && item.Limit.NeverFits(item.Cost))
	return !looks || item.Limit.Kind.ListsCharges()
}

// read locks the rows in the order of their IDs, so no two batches deadlock. It reads
// the clock last, so that a counter's decisions are in the order of their times.
func (b *batch) read() error {
	var all, locked, leases [][]byte
	for _, c := range b.counters {
		if all = append(all, c.id[:]); c.mayChange {
			locked = append(locked, c.id[:])
		}
	}
	slices.SortFunc(locked, bytes.Compare)
	b.eachItem(func(item *remote.Item, c *counter) {
		if c.slots != nil && !item.Op.Decides() {
			leases = append(leases, c.id.part(item.Lease.ID[:]))
		}
	})

	var queries []query
	if len(locked) > 0 {
		queries = append(queries, b.sql.lockCounters.with(locked))
	}
	queries = append(queries, b.sql.readCounters.with(all).each(func(r row) {
		c := b.counters[counterID(r[0])]
		c.err = c.parse(r[1])
	}))
	if len(leases) > 0 {
		queries = append(queries, b.sql.readCharges.with(leases).each(func(r row) {
			b.counters[counterID(r[0])].slots.leases[algorithm.LeaseID(r[0][len(counterID{}):])] = parseLease(r[1])
		}))
	}
	err := b.tx.send(append(queries, readClock.with().each(func(r row) { b.clock = r.micros(0) }))...)
	if b.now = b.clock; b.Clock != 0 {
		b.now = b.Now
	}
	return err
}

func (b *batch) eachItem(visit func(*remote.Item, *counter)) {
	for i, call := range b.Calls {
		for j := range call.Items {
			visit(&call.Items[j], b.ofItems[i][j])
		}
	}
}

// decide reports whether the call changed a counter.
func (b *batch) decide(call *remote.Call, counters []*counter) (changed bool) {
	working := make([]store.Counter, len(counters))
	for i, c := range counters {
		if c.err != nil && call.Items[i].Op == store.Reset {
			c.clear()
		}
		if c.err != nil {
			call.Err, call.NotApplied = c.err, true
			return false
		}
		if working[i] = c.Counter; !c.exists {
			working[i].State = algorithm.Fresh(b.now)
		}
	}
	call.Decide(b.now, working)
	for i, c := range counters {
		if !working[i].Changed {
			continue
		}
		c.Counter, c.exists, c.unsaved, changed = working[i], true, true, true
		if c.Changed = false; call.Items[i].Op == store.Reset {
			c.clear()
		}
	}
	return changed
}
