package remote

import (
	"context"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// A Driver reads and writes one kind of store. It needs no queue, retry after a
// failure, or timer of its own.
type Driver interface {
	// SpansKeys reports whether one atomic call may hold the counters of different keys.
	SpansKeys() bool
	// Route returns the server that holds a key's counters. It must not wait.
	Route(key Digest) Server
	// Heartbeat keeps a node in the fleet for life, and returns the fleet's size.
	// With an error it returns the server that failed, if it knows which.
	Heartbeat(ctx context.Context, node string, life time.Duration) (size int, failed Server, err error)
	// Leave takes a node out of the fleet, if it can.
	Leave(ctx context.Context, node string)
	// Records is where the fleet shares what is not a counter.
	Records() store.Records
	// Totals is where the fleet adds up what metered rules charge.
	Totals() store.Totals
}

// A Server has a queue and a breaker of its own, so one that stalls delays no
// other. Values must be comparable, and equal for one server.
type Server interface {
	// Name stands for the server in logs and errors. It must hold no secret.
	Name() string
	// HeedsDeadlines reports whether Run returns when its context's deadline passes.
	HeedsDeadlines() bool
	// Run applies the calls in order, each atomically and at most once. It sets
	// each call's At and its items' Found, or else its Err. It returns an error
	// only if the server as a whole is failing.
	Run(ctx context.Context, batch *Batch) error
}

// MaxBatchItems bounds the items of a batch, with each repeat counted. It keeps a
// batch from holding a server for more than a millisecond or so.
const MaxBatchItems = store.MaxItems

// A Batch is the calls that go to one server together.
type Batch struct {
	Calls []*Call
	// Now replaces the store's time if Clock is not zero.
	Clock store.ClockID
	Now   int64
	// Opened is when the first call began, by this node's clock.
	Opened time.Time
}

// A Call is one group of items, with the terms of a [store.Group].
type Call struct {
	Items            []Item
	Refused, Guarded bool
	// Repeats is how many times in a row the call is made. It is above 1 only for
	// a call that [Call.IsSimple], of an item that is [Divisible].
	Repeats int

	// At is the store's time when it ran the call, in microseconds.
	At  int64
	Err error
	// NotApplied goes with an Err if the call is known to have changed nothing.
	NotApplied bool

	first, size int // of its items in the batch
	firstResult int
	partial     bool
	memory      store.Memory
	collected   int32 // results handed out
}

// IsSimple reports whether the call only enforces one check.
func (c *Call) IsSimple() bool { return c.size == 1 && c.Items[0].Op == store.Enforce && !c.Refused }

// An Item is a [store.Item] whose key has been replaced by its digest.
type Item struct {
	store.Item
	Digest Digest
	// Found is the counter as the call found it, not yet advanced to At. If its
	// algorithm lists charges, Found.Charges is a [*Summary].
	Found store.Counter
	// NoRoom says that the store is full and could not make the counter, so it ran
	// the item as a DryRun.
	NoRoom bool

	version uint32 // of its counter, before the batch was sent
}

// Divisible reports whether the number of repeats of an item that fit can be computed by one division.
func Divisible(item *store.Item) bool {
	return item.Cost > 0 && (item.Time == store.NoMaxDelay || !item.Limit.Kind.Queues())
}
