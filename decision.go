package headgate

import (
	"errors"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// Reason says why a request was refused. It is 0 for one that was admitted.
type Reason uint8

// The reasons.
const (
	// OverLimit is a cost that does not fit now, and will after RetryAfter.
	OverLimit Reason = iota + 1
	// NeverFits means that the cost is above the limit's capacity, so waiting does not help.
	NeverFits
	// Blocked means that the key was blocked with [Limiter.Block].
	Blocked
	// StoreDown means that the store failed, and either the limit is [FailClosed], or it is
	// [FailLocal] and the cost fits the limit but not this node's share.
	StoreDown
	// Canceled means that the caller's context ended before the store answered.
	Canceled
	// Invalid means that some input is out of bounds. Err says which.
	Invalid
)

var verdictReasons = [...]Reason{
	store.Fits: 0, store.OverLimit: OverLimit, store.NeverFits: NeverFits, store.Blocked: Blocked, store.Unavailable: StoreDown,
}

var reasonNames = map[Reason]string{
	OverLimit: "over_limit", NeverFits: "never_fits", Blocked: "blocked",
	StoreDown: "store_down", Canceled: "canceled", Invalid: "invalid",
}

// String is the reason in snake case, and empty for an admitted request.
func (r Reason) String() string { return reasonNames[r] }

// Decision is the answer to a check. It is valid whether or not Err is set:
// act on Allowed, and log Err.
type Decision struct {
	Allowed bool
	Reason  Reason
	Limit   Limit
	// Remaining is the whole units left after this call.
	Remaining int64
	// RetryAfter is how long until a refused call would be admitted, if nobody
	// else uses the key. It is 0 for NeverFits, and only a hint for StoreDown and for
	// a full Concurrency limit.
	RetryAfter time.Duration
	// ResetAfter is how long until the key has its whole capacity again.
	ResetAfter time.Duration
	// Delay is how long a request that a LeakyBucket admitted must wait its turn.
	Delay time.Duration
	// At is when the store decided, by its own clock. The waits count from it.
	At time.Time
	// Err is the store's failure, the context's error or the invalid input.
	Err error

	figures
}

// figures lets Headgate's own packages use store.NextUnitOf, and adds nothing to the exported API.
type figures = store.Figures

// Used returns the number of whole units in use after this call. It is above the capacity
// if the key is in debt, or over a [Limit.Soft] limit. If the limit is divided between
// nodes, Used and Remaining describe only this node's share.
func (d Decision) Used() int64 { return store.UsedOf(d.figures) }

// Degraded reports whether the failure mode answered in place of the store.
func (d Decision) Degraded() bool { return d.Err != nil && errors.Is(d.Err, ErrStoreDown) }

func (d *Decision) fill(limit Limit, r *store.Result) {
	d.Allowed, d.Reason, d.Limit = r.Verdict == store.Fits, verdictReasons[r.Verdict], limit
	d.Remaining, d.At, d.figures = r.Remaining, time.UnixMicro(r.At), store.FiguresOf(r)
	d.RetryAfter, d.ResetAfter, d.Delay = micros(r.RetryAfter), micros(r.ResetAfter), micros(r.Delay)
}

func micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }

// summarize gives the refusal with the longest wait or, with none, the check
// that has least left, carrying the longest delay. Only Enforce checks count,
// but the store's failure is reported whichever check met it.
func summarize(checks []Check, each []Decision) Decision {
	overall := Decision{Allowed: true}
	var (
		delay   time.Duration
		failure error
	)
	for i := range each {
		d := &each[i]
		if checks[i].mode != Enforce {
			if failure == nil && d.Degraded() {
				failure = d.Err
			}
			continue
		}
		if overall.Limit.def == nil || d.outranks(&overall) {
			overall = *d
		}
		delay = max(delay, d.Delay)
		if d.Err != nil {
			failure = d.Err
		}
	}
	overall.Delay, overall.Err = delay, failure
	return overall
}

func (d *Decision) outranks(other *Decision) bool {
	switch {
	case d.Allowed != other.Allowed:
		return other.Allowed
	case d.Allowed:
		return d.Remaining < other.Remaining
	case d.Reason == NeverFits || other.Reason == NeverFits:
		return other.Reason != NeverFits
	default:
		return d.RetryAfter > other.RetryAfter
	}
}
