// Package writeback tells a shared store, once it answers again, what a node did
// without it: the charges that the failure mode admitted, late corrections, and blocks.
//
// Each is applied at most once, and to the window that it was made in. What the
// node cannot tell the store is counted in [Stats].
package writeback

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/store"
)

// What a debt and a key count towards the memory cap, with their places in maps.
const debtBytes, keyBytes = 288, 224

// Config holds a Queue's parts.
type Config struct {
	// Local is the node's own store. It gives the time, and the memory for debts.
	Local *memory.Store
	// MaxBytes is the most of that memory that debts may take.
	MaxBytes int64
	// Digest is [store.Shared.Digest].
	Digest func(key string) string
	Send   Sender
}

// A Queue holds a node's debts. It runs a goroutine only while there are any.
type Queue struct {
	config Config

	pending, unanswered, dropped atomic.Int64

	mu      sync.Mutex
	open    map[debtID]*debt
	byKey   map[string]*account
	turns   []*account // each once, in the order in which they are tried
	bytes   int64
	running chan struct{} // closed when the goroutine ends; nil without one

	closing context.Context
	close   context.CancelFunc
}

// An account is the debts of one key, which any store can change atomically.
type account struct {
	digest string
	debts  []*debt // oldest first
	// sent is a write-back that is on its way, or may have been applied.
	sent *delivery
}

// New returns an empty Queue.
func New(config Config) *Queue {
	q := &Queue{config: config}
	q.closing, q.close = context.WithCancel(context.Background())
	return q
}

// Stats counts a Queue's work.
type Stats struct {
	// Pending is the debts that wait now.
	Pending int64
	// Unanswered is the calls so far that were sent and never answered. The store
	// may have applied them, so they are left out.
	Unanswered int64
	// Dropped is the corrections so far that there was no memory for.
	Dropped int64
}

// Stats reads the counts.
func (q *Queue) Stats() Stats { return Stats{q.pending.Load(), q.unanswered.Load(), q.dropped.Load()} }

// LeaveOut counts a call whose outcome is unknown.
func (q *Queue) LeaveOut() { q.unanswered.Add(1) }

// A Charge is an item that was charged without the store.
type Charge struct {
	store.Item
	At int64
	// For a bucket: when the node's share of it is empty, and the nodes that it is divided by.
	EmptyAt, Nodes int64
	// Unchecked says that no limit was applied. A bucket is then owed at most its capacity.
	Unchecked bool
}

// Charge records a charge to any counter but a concurrency limit's.
func (q *Queue) Charge(c Charge) {
	d := &debt{id: idOf(&c.Item, store.ChargeLate, c.At), limit: c.Limit, units: c.Cost, at: c.At}
	if c.Limit.Kind.IsBucket() {
		d.emptyAt, d.drain = c.EmptyAt, c.Limit.Share(c.Nodes)
	}
	q.add(c.Key, d, func(merged *debt) {
		if c.Unchecked && c.Limit.Kind.IsBucket() {
			merged.units = max(min(merged.units, c.Limit.Capacity), merged.units-c.Cost)
		}
	})
}

// Offset takes a refund off the charges of its window that still wait, and returns the rest.
func (q *Queue) Offset(refund store.Item) (rest int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	d := q.open[idOf(&refund, store.ChargeLate, refund.Time)]
	if d == nil {
		return refund.Cost
	}
	taken := min(d.units, refund.Cost)
	d.units -= taken
	d.emptyAt -= d.drain.DrainTime(taken)
	return refund.Cost - taken
}

// Refund records a refund of units that the store has been charged, or will be.
func (q *Queue) Refund(refund store.Item) {
	if refund.Cost = q.Offset(refund); refund.Cost > 0 {
		at := refund.Time
		if refund.Lease.ID != [len(refund.Lease.ID)]byte{} {
			at = q.config.Local.Now() // a lease is renewed, so it lasts from now
		}
		q.add(refund.Key, &debt{id: idOf(&refund, store.Refund, at), limit: refund.Limit, units: refund.Cost, at: at}, nil)
	}
}

// Block records a block that starts at now.
func (q *Queue) Block(block store.Item, now int64) {
	q.add(block.Key, &debt{id: idOf(&block, store.Block, 0), limit: block.Limit, at: now + block.Time}, nil)
}

// Forget cancels the debts of a counter that was reset. Its key is given as its digest.
func (q *Queue) Forget(limit *store.Limit, digest string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	a := q.byKey[digest]
	if a == nil {
		return
	}
	for _, d := range a.all() {
		if d.limit.Identity == limit.Identity {
			d.units, d.at = 0, 0
		}
	}
}

func (a *account) all() []*debt {
	if a.sent == nil {
		return a.debts
	}
	return append(a.sent.debts[:len(a.sent.debts):len(a.sent.debts)], a.debts...)
}

// add calls adjust, if there is one, on the debt that holds d afterwards.
func (q *Queue) add(key string, d *debt, adjust func(*debt)) {
	digest := q.config.Digest(key)
	q.mu.Lock()
	defer q.mu.Unlock()
	if open := q.open[d.id]; open != nil {
		open.absorb(d)
		d = open
	} else if !q.insert(digest, d) {
		q.dropped.Add(1)
	}
	if adjust != nil {
		adjust(d)
	}
}

// insert lets a block pass the cap by a little, as a flood must not push one out.
func (q *Queue) insert(digest string, d *debt) bool {
	most := q.config.MaxBytes
	if d.id.op != store.Block {
		most -= most / 8
	}
	if q.bytes+debtBytes+keyBytes > most {
		return false
	}
	if q.byKey == nil {
		q.open, q.byKey = map[debtID]*debt{}, map[string]*account{}
	}
	a := q.byKey[digest]
	if a == nil {
		a = &account{digest: digest}
		q.byKey[digest], q.turns = a, append(q.turns, a)
		q.reserve(keyBytes)
	}
	q.open[d.id], a.debts = d, append(a.debts, d)
	q.pending.Add(1)
	q.reserve(debtBytes)
	if q.running == nil && q.closing.Err() == nil {
		q.running = make(chan struct{})
		go q.run()
	}
	return true
}

// release is for debts that are done with, and no longer in the account or in open.
func (q *Queue) release(debts int) {
	q.pending.Add(-int64(debts))
	q.reserve(-debtBytes * int64(debts))
}

func (q *Queue) reserve(bytes int64) {
	q.bytes += bytes
	q.config.Local.Reserve(bytes)
}
