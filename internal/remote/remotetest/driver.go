// Package remotetest is the simplest driver of the remote layer: maps under one
// lock, with no batching or breaker of its own. It has no sockets, so fleets and
// their faults can run on virtual time.
package remotetest

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/remote"
	"github.com/headgate/headgate/internal/store"
)

// A Database is what the nodes of a fleet share. Its zero value is empty.
type Database struct {
	// ByKey makes each key a partition of its own, as on a Cluster.
	ByKey bool
	// Skew is how far its clock is ahead of the nodes'.
	Skew time.Duration

	mu       sync.Mutex
	counters map[counterName]store.Counter
	nodes    map[string]time.Time
	lists    map[string]*list
	totals   *memory.Totals
}

type counterName struct {
	key   remote.Digest
	limit string
}

// Faults are those of one node's connection.
type Faults struct {
	// Down refuses the connection.
	Down bool
	// RoundTrip is spent half before a call is applied, and half after.
	RoundTrip time.Duration
	// LoseRequests and LoseReplies leave a caller to its timeout.
	LoseRequests, LoseReplies bool
}

var errDown = errors.New("connection refused")

// A Node is a headgate.Store on a Database.
type Node struct {
	*remote.Store
	db *Database

	mu     sync.Mutex
	faults Faults
}

// NewNode joins the fleet until the test ends. A nil logger discards.
func (db *Database) NewNode(t testing.TB, logger *slog.Logger) *Node {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	n := &Node{db: db}
	n.Store = remote.New(driver{n}, remote.Options{Name: driver{n}.Name(), Logger: logger})
	t.Cleanup(n.Close)
	return n
}

// Shared makes a Node a headgate.Store.
func (n *Node) Shared(store.Seal) store.Shared { return n.Store }

// Set replaces the node's faults, for the calls that follow.
func (n *Node) Set(faults Faults) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults = faults
}

// call runs apply on the database, through the node's faults.
func (n *Node) call(ctx context.Context, apply func(now time.Time)) error {
	n.mu.Lock()
	faults := n.faults
	n.mu.Unlock()
	travel := func(lost bool) error {
		if !lost && faults.RoundTrip == 0 {
			return nil
		}
		var arrived <-chan time.Time
		if !lost {
			arrived = time.After(faults.RoundTrip / 2)
		}
		select {
		case <-arrived:
			return nil
		case <-ctx.Done():
			return remote.ErrTimeout
		}
	}
	if faults.Down {
		return errDown
	}
	if err := travel(faults.LoseRequests); err != nil {
		return err
	}
	n.db.mu.Lock()
	if n.db.counters == nil {
		n.db.counters, n.db.nodes, n.db.lists = map[counterName]store.Counter{}, map[string]time.Time{}, map[string]*list{}
	}
	apply(time.Now().Add(n.db.Skew))
	n.db.mu.Unlock()
	return travel(faults.LoseReplies)
}

// driver is both the [remote.Driver] and its one [remote.Server].
type driver struct{ *Node }

func (d driver) SpansKeys() bool                   { return !d.db.ByKey }
func (d driver) Route(remote.Digest) remote.Server { return d }
func (d driver) Records() store.Records            { return records(d) }
func (d driver) Name() string                      { return "the test database" }
func (d driver) HeedsDeadlines() bool              { return true }

func (d driver) Run(ctx context.Context, b *remote.Batch) error {
	err := d.call(ctx, func(at time.Time) {
		now := at.UnixMicro()
		if b.Clock != 0 {
			now = b.Now
		}
		for _, c := range b.Calls {
			d.db.apply(c, now)
		}
	})
	for _, c := range b.Calls {
		c.Err, c.NotApplied = err, errors.Is(err, errDown)
	}
	return err
}

func (db *Database) apply(c *remote.Call, now int64) {
	counters := make([]store.Counter, len(c.Items))
	for i, item := range c.Items {
		stored, found := db.counters[counterName{item.Digest, item.Limit.Identity}]
		if !found {
			stored.State = algorithm.Fresh(now)
			switch item.Limit.Kind {
			case algorithm.SlidingLog:
				stored.Charges = new(algorithm.Log)
			case algorithm.Concurrency:
				stored.Charges = new(algorithm.Slots)
			}
		}
		counters[i] = stored
	}
	c.Decide(now, counters)
	for i, item := range c.Items {
		switch name := (counterName{item.Digest, item.Limit.Identity}); {
		case !counters[i].Changed:
		case item.Op == store.Reset:
			delete(db.counters, name)
		default:
			counters[i].Changed = false
			db.counters[name] = counters[i]
		}
	}
}

func (d driver) Heartbeat(ctx context.Context, node string, life time.Duration) (size int, failed remote.Server, err error) {
	err = d.call(ctx, func(now time.Time) {
		d.db.nodes[node] = now.Add(life)
		maps.DeleteFunc(d.db.nodes, func(_ string, expires time.Time) bool { return !expires.After(now) })
		size = len(d.db.nodes)
	})
	return size, d, err
}

func (d driver) Leave(ctx context.Context, node string) {
	_ = d.call(ctx, func(time.Time) { delete(d.db.nodes, node) }) // or it expires
}
