// Package store says what a store is asked and what it answers, and holds the
// rules for a group of checks that every store follows.
package store

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
)

// Op is what to do with one counter. The values are sent to the Redis script.
type Op uint8

// The first four decide a cost, and differ in when they charge it. The others
// correct a counter.
const (
	Enforce Op = iota
	Shadow
	DryRun
	Force
	Refund // Cost units charged at Time; for Concurrency, the Lease
	Renew  // the Lease, if it is still held
	Reset
	Block  // for Time microseconds
	Retake // Renew, taking the slots again if the store has lost the Lease
	// Claim takes the Lease, if the store's time is before Time. Its result is
	// Changed only if the Lease was not held, so a group that it guards acts once.
	Claim
	ChargeLate // Cost units that were used at Time
)

// Decides reports whether the operation asks if a cost fits.
func (op Op) Decides() bool { return op <= Force }

// NoMaxDelay is the Time of a check that may queue for as long as it takes.
const NoMaxDelay = algorithm.MaxWait

// Item is one operation on one counter.
type Item struct {
	Limit *Limit
	Key   string
	ID    CounterID // Limit.Counter(Key)
	Op    Op
	Cost  int64
	Time  int64 // for an operation that decides, the longest delay accepted
	Lease algorithm.Lease
}

// Verdict says whether an item's cost fits.
type Verdict uint8

// The verdicts.
const (
	Fits Verdict = iota
	OverLimit
	NeverFits
	Blocked
	Unavailable // the store failed, and the failure mode refuses
)

// Result answers one [Item]. Times are in microseconds.
type Result struct {
	Verdict    Verdict
	Changed    bool // the counter was charged or corrected
	NoRoom     bool // the store is full and has no such counter, so the item was not applied
	Remaining  int64
	RetryAfter int64
	ResetAfter int64
	NextUnit   int64 // until Remaining rises; set only for a rate limit that the item fits
	Delay      int64
	At         int64
	Used       int64  // units in use, debt included
	Window     Window // of a fixed window
}

// Window is the first instant of a fixed window and of the next, in microseconds.
type Window struct{ Start, End int64 }

// Group is items that are applied as one. No two are on the same counter.
type Group struct {
	Items   []Item
	Results []Result // one for each item, filled by the store
	// Refused says that a check outside the group has refused already.
	Refused bool
	// Guarded skips the other items unless the first, a correction, changes its counter.
	Guarded bool
}

// ClockID identifies a caller's own clock. The zero value is the store's own clock.
type ClockID uint64

var lastClockID atomic.Uint64

// NewClockID returns one that is not in use.
func NewClockID() ClockID { return ClockID(lastClockID.Add(1)) }

// Request is a [Group] on its way to a shared store.
type Request struct {
	Group
	// If Clock is set, Now replaces the store's own time. Clock identifies the custom clock that it
	// was read from.
	Now   int64
	Clock ClockID
	// Partial says that the group has other partitions, whose answers also count.
	Partial bool
	// Deadline is when the store counts as having failed, Timeout after the call began.
	Timeout  time.Duration
	Deadline time.Time
	// GiveUp is when the caller stops waiting: at Deadline or before it.
	GiveUp time.Time
	// DigestKeys says that each key was made by [Shared.Digest].
	DigestKeys bool
	// Memory, unless nil, is told of the counters as the call left them.
	Memory Memory

	// Outcome is set by a call that failed after it was sent. It may be called
	// once, and may wait for a late reply. If it is nil, the call changed nothing.
	Outcome func() Outcome
}

// Memory keeps what a node last saw of a shared store's counters.
type Memory interface {
	// Remember takes a counter for each item, and keeps neither slice.
	Remember(items []Item, counters []Counter)
}

// Outcome is what became of a call whose caller got no answer.
type Outcome uint8

// The outcomes.
const (
	NotApplied Outcome = iota
	Applied
	Unknown
)

// Errors of [Shared.Apply] that the limiter tells apart from other failures.
var (
	ErrCanceled   = errors.New("the caller's context ended")
	ErrOverloaded = errors.New("too many calls are waiting for the store")
	// ErrFull is the cause of a [Result] with NoRoom.
	ErrFull = errors.New("the store is full, and takes no new keys")
)

// Shared is a store that several nodes use.
type Shared interface {
	// Name is what messages call the store, such as "Redis".
	Name() string
	// Apply runs the request atomically; its keys must be in one partition. It
	// returns by GiveUp, and keeps no reference to the request.
	Apply(ctx context.Context, request *Request) error
	// SpansKeys reports whether all keys are in one partition. If not, each key is its own.
	SpansKeys() bool
	// Digest stands for a key wherever the key itself must not be stored.
	Digest(key string) string
	// Nodes is the last known size of the fleet, at least 1.
	Nodes() int
	// KnowsFleet reports whether Nodes has come from the store yet.
	KnowsFleet() bool
	// AwaitJoined returns once the other nodes count this one and its connections
	// are open, or when the store fails or ctx ends.
	AwaitJoined(ctx context.Context)
	// Now estimates the store's time, in microseconds, without a call to it.
	Now() int64
	// RoundTrip is the least time that a call to the most distant server takes.
	RoundTrip() time.Duration
	// Degraded reports whether the store is failing some calls, or all.
	Degraded() bool
	// Records is where the fleet shares what is not a counter.
	Records() Records
	// Totals is where the fleet adds up what metered rules charge.
	Totals() Totals
	// OnClose has work run once when the store is closed, while Records and Totals still
	// answer. Its context ends soon. If the store is closed already, it runs at once.
	OnClose(work func(context.Context))
}

// Seal keeps other modules from implementing or calling a store, so that
// [Shared] can grow.
type Seal struct{}
