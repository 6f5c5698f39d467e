package headgate

import (
	"cmp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/tolerance"
)

// The stated bounds of input.
const (
	maxUnits   = 1_000_000_000_000_000
	maxLogRate = 10_000_000
	maxPeriod  = 366 * day
	maxDrain   = 100 * maxPeriod
	maxName    = 128
	maxChecks  = 64
	maxNodes   = 100_000

	defaultLease = 15 * time.Second
)

// Limit says how much each key may use. It is immutable and cheap to copy;
// build it once rather than for each call.
//
// A counter is identified by the limit's name, algorithm and period, and the
// key. Limits that differ only in their numbers share counters, so a customer
// who changes plan keeps what was used.
//
// Building a limit never fails. One that is out of bounds refuses every call
// as [Invalid], and [Limit.Validate] says why.
type Limit struct{ def *definition }

// terms holds the arguments that a limit was built from.
type terms struct {
	kind      algorithm.Kind
	name      string
	rate      Rate  // for Concurrency, the slots and the lease
	size      int64 // burst or queue
	onFailure FailureMode
	perNode   bool
	tolerance float64
	soft      bool
	anchor    algorithm.Anchor
}

type definition struct {
	terms
	whole  store.Limit
	err    error
	isRate bool // valid, and not a Concurrency limit
	// anchored caches anchored limits, so that most requests need not build one. It is nil until WithAnchor is called.
	anchored atomic.Pointer[[64]atomic.Pointer[definition]]
	share    atomic.Pointer[nodeShare]       // the last one asked for
	split    atomic.Pointer[tolerance.Split] // likewise
}

type nodeShare struct {
	nodes int64
	limit store.Limit
}

// TokenBucket admits up to burst units at once, and regains them steadily at
// the rate. It suits most public APIs. In one period it can admit the burst
// and the rate's number together.
func TokenBucket(name string, rate Rate, burst int64) Limit {
	return terms{kind: algorithm.TokenBucket, name: name, rate: rate, size: burst}.limit()
}

// LeakyBucket lets units out at a steady rate. Up to queue units wait their turn, and the
// caller must sleep for [Decision.Delay], as [Limiter.Wait] does. With a queue of 0 it
// refuses instead of delaying. Use it to protect a service that cannot take bursts, and
// avoid it where people wait for the answer.
func LeakyBucket(name string, rate Rate, queue int64) Limit {
	return terms{kind: algorithm.LeakyBucket, name: name, rate: rate, size: queue}.limit()
}

// FixedWindow admits the rate's number of units in each window. Windows start at multiples
// of the period from the Unix epoch, or follow a calendar. It suits a quota that is sold
// by the month. A client can use one window's units just before it ends and the next one's
// just after, and so get twice the number in a short time.
func FixedWindow(name string, rate Rate) Limit {
	return terms{kind: algorithm.FixedWindow, name: name, rate: rate}.limit()
}

// SlidingLog admits the rate's number of units, at most 10,000,000, in any span of one
// period. No other algorithm guarantees that for every span. In return, its memory grows
// with the requests that it admits.
func SlidingLog(name string, rate Rate) Limit {
	return terms{kind: algorithm.SlidingLog, name: name, rate: rate}.limit()
}

// SlidingCounter estimates a [SlidingLog] from two fixed windows, weighing the
// previous one by how much of it is still within a period. It assumes even
// traffic, so it undercounts a burst at a window's end.
func SlidingCounter(name string, rate Rate) Limit {
	return terms{kind: algorithm.SlidingCounter, name: name, rate: rate}.limit()
}

// Concurrency allows up to slots units in flight at once. Slots are taken with
// [Limiter.Reserve] and freed with [Reservation.Settle]. Each is a lease, which
// is renewed while its holder lives and expires when it dies.
func Concurrency(name string, slots int64) Limit {
	return terms{kind: algorithm.Concurrency, name: name, rate: Per(slots, defaultLease)}.limit()
}

// WithLease sets how long a dead holder keeps the slots of a [Concurrency]
// limit; the default is 15 seconds. Holders renew three times in each lease.
// Other limits have no lease, and are returned as they are.
func (l Limit) WithLease(lease time.Duration) Limit {
	t := l.terms()
	if t.kind != algorithm.Concurrency {
		return l
	}
	t.rate.period = lease
	return t.limit()
}

// WithFailureMode overrides [Config.OnFailure] for this limit.
func (l Limit) WithFailureMode(mode FailureMode) Limit {
	t := l.terms()
	t.onFailure = mode
	return t.limit()
}

// Validate returns an [InvalidError] if the limit is out of bounds.
func (l Limit) Validate() error {
	if l.def == nil {
		return errZeroLimit
	}
	return l.def.err
}

var errZeroLimit = invalid("limit", "must be made by TokenBucket, FixedWindow or their like, not be the zero Limit")

// Name is the limit's name.
func (l Limit) Name() string { return l.terms().name }

// Algorithm is "token_bucket", "leaky_bucket", "fixed_window", "sliding_log",
// "sliding_counter" or "concurrency".
func (l Limit) Algorithm() string { return l.terms().kind.String() }

// Rate is the limit's rate; for [Concurrency], its slots and its lease.
func (l Limit) Rate() Rate { return l.terms().rate }

// FailureMode is the mode of [Limit.WithFailureMode], or 0 for the Limiter's.
func (l Limit) FailureMode() FailureMode { return l.terms().onFailure }

// Capacity is the most units that an idle key may use at once.
func (l Limit) Capacity() int64 {
	if l.def == nil {
		return 0
	}
	return l.def.whole.Capacity
}

// String gives the name, the algorithm and the rate.
func (l Limit) String() string {
	return l.Name() + " (" + l.Algorithm() + ", " + l.Rate().String() + ")"
}

func (l Limit) terms() terms {
	if l.def == nil {
		return terms{}
	}
	return l.def.terms
}

func (t terms) limit() Limit {
	if t.rate.orDuration && t.kind != algorithm.FixedWindow {
		t.rate = Per(t.rate.units, t.rate.period)
	}
	def := &definition{terms: t, err: t.validate()}
	if def.err == nil {
		name := t.name
		if t.kind == algorithm.Concurrency && name == tokenLeaseName {
			name = store.InternalName(name) // so that a user's slots are not the tokens' leases
		}
		if t.perNode {
			name += " node"
		}
		def.whole, def.isRate = store.NewLimit(name, t.numbers()), t.kind != algorithm.Concurrency
	}
	return Limit{def}
}

func (t terms) numbers() algorithm.Limit {
	numbers := algorithm.Limit{Kind: t.kind, Rate: t.rate.units, Period: t.rate.period.Microseconds(), Capacity: t.rate.units, Soft: t.soft}
	switch {
	case t.rate.zone != nil:
		numbers.Calendar = &algorithm.Calendar{Unit: algorithm.CalendarUnit(t.rate.unit), Zone: t.rate.zone, Anchor: t.anchor}
	case t.rate.units == 0:
	case t.kind == algorithm.TokenBucket:
		numbers.Capacity = t.size
	case t.kind == algorithm.LeakyBucket:
		numbers.Capacity = t.size + 1
	}
	return numbers
}

func (t terms) validate() error {
	if t.kind < algorithm.TokenBucket || t.kind > algorithm.Concurrency {
		return errZeroLimit
	}
	if err := cmp.Or(checkName(t.name), t.onFailure.validate(), checkTolerance(t.tolerance), t.checkSoft(), t.checkAnchor()); err != nil {
		return err
	}
	if t.kind == algorithm.Concurrency {
		return cmp.Or(checkRange("max", t.rate.units, 0, maxUnits), checkPeriod("lease", t.rate.period))
	}
	if err := t.rate.validate(); err != nil {
		return err
	}
	switch {
	case t.rate.zone != nil && t.kind != algorithm.FixedWindow:
		return invalid("period", "only a fixed window follows the calendar: for %s write %v, not %v", t.kind, Per(t.rate.units, t.rate.period), t.rate)
	case t.kind == algorithm.SlidingLog:
		return checkRange("rate", t.rate.units, 0, maxLogRate)
	case t.kind == algorithm.TokenBucket:
		return t.checkBucket("burst", min(t.rate.units, 1))
	case t.kind == algorithm.LeakyBucket:
		return t.checkBucket("queue", 0)
	}
	return nil
}

func (t terms) checkBucket(field string, least int64) error {
	if err := checkRange(field, t.size, least, maxUnits); err != nil {
		return err
	}
	if numbers := t.numbers(); numbers.DrainTime(numbers.Capacity) > maxDrain.Microseconds() {
		return invalid(field, "must drain within 100 years at %v, which %d does not", t.rate, t.size)
	}
	return nil
}

func checkName(name string) error {
	if len(name) < 1 || len(name) > maxName {
		return invalid("name", "must be 1 to %d characters long, not %d", maxName, len(name))
	}
	forbidden := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("_.:/-", r)
	}
	if strings.ContainsFunc(name, forbidden) {
		return invalid("name", "may hold only letters, digits and _ . : / -, not %q", name)
	}
	return nil
}

// shareOf is the part of the limit that one of several nodes enforces alone.
func (d *definition) shareOf(nodes int64) *store.Limit {
	if nodes <= 1 || d.perNode {
		return &d.whole
	}
	share := d.share.Load()
	if share == nil || share.nodes != nodes {
		share = &nodeShare{nodes, d.whole.ShareOf(nodes)}
		d.share.Store(share)
	}
	return &share.limit
}
