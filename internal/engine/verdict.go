package engine

import (
	"context"
	"math"
	"net/http"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/shed"
)

// The reasons for a refusal. All but the last two are [headgate.Reason]'s.
const (
	OverLimit  = "over_limit"
	NeverFits  = "never_fits"
	Blocked    = "blocked"
	StoreDown  = "store_down"
	Canceled   = "canceled"
	MissingKey = "missing_key"
	Overloaded = "overloaded" // by a shedder
)

// Answer is what one rule says about a request, or what they say together.
type Answer struct {
	Allowed bool
	// Reason is one of the constants above, or empty when Allowed.
	Reason string
	// Remaining is 0 while the key is blocked.
	Remaining                     int64
	RetryAfter, ResetAfter, Delay time.Duration
	// Degraded reports that the failure mode answered.
	Degraded bool
}

// Hopeless reports a refusal that no wait will cure.
func (a *Answer) Hopeless() bool { return a.Reason == NeverFits || a.Reason == MissingKey }

// Result is one rule's part in a verdict. Its Answer says whether the request
// fits that rule, whatever the others say; a shadow rule's is what it would do.
type Result struct {
	rules.Match
	Answer

	stated    headgate.Limit // the policy's, where an operator has replaced it
	barredFor time.Duration  // by an operator
}

// Verdict is the decision on one request. It belongs to one goroutine.
type Verdict struct {
	// Answer is the deciding rule's, with the longest Delay of the enforced rules.
	Answer
	// Name is that of the deciding rule or shedder, or empty if none had a say.
	Name string
	// Deciding is the enforced rule that refuses for longest or, failing that, has
	// least left. It is nil if there is none.
	Deciding *Result
	// Rules holds the rules that applied, shadow ones included, in file order.
	Rules []Result
	// Skipped holds the rules that cover the request and had no say: those that are
	// off, unlimited, skipped for want of a key, or of no use to the Intent.
	Skipped []rules.Match
	// Priority is set only if the policy has a shedder that applies.
	Priority shed.Priority
	// Sheds lists the shedders that had no room for the request.
	Sheds []Shed
	// Policy is the version that decided.
	Policy *rules.Set
	// At is the time of the decision by the store's clock; zero if it was not asked.
	At time.Time
	// Err is the store's failure, if any. The verdict holds either way.
	Err error
	// Took is how long the decision took. It is measured only for Config.Observe.
	Took time.Duration

	engine      *Engine
	started     time.Time
	reservation *headgate.Reservation
	ticket      *shed.Ticket
	unjudged    []Result  // the rules of a request that was shed before they had a say
	room        [2]Result // spares most requests an allocation
}

// Status is 200 if the request is admitted, 429 if it is over a limit, and 503
// if the refusal is no fault of the client's.
func (v *Verdict) Status() int {
	switch v.Reason {
	case "":
		return http.StatusOK
	case Overloaded, StoreDown, Canceled:
		return http.StatusServiceUnavailable
	}
	return http.StatusTooManyRequests
}

// record gives each counted rule the next of decisions.
func (v *Verdict) record(decisions []headgate.Decision) {
	for i := range v.Rules {
		r := &v.Rules[i]
		if r.Standing != rules.Counted {
			r.Answer = Answer{Reason: MissingKey}
			continue
		}
		d := &decisions[0]
		decisions = decisions[1:]
		r.Answer = AnswerOf(d, r.barredFor)
		if v.At.IsZero() {
			v.At = d.At
		}
		if v.Err == nil {
			v.Err = d.Err
		}
	}
}

// AnswerOf is the limiter's answer, unless an operator has blocked the key for a further barredFor.
func AnswerOf(d *headgate.Decision, barredFor time.Duration) Answer {
	a := Answer{
		Allowed: d.Allowed, Reason: d.Reason.String(), Remaining: d.Remaining,
		RetryAfter: d.RetryAfter, ResetAfter: d.ResetAfter, Delay: d.Delay, Degraded: d.Degraded(),
	}
	if d.Reason == headgate.Blocked {
		a.blockFor(d.RetryAfter)
	}
	if barredFor > 0 && a.Reason != Canceled {
		a.Allowed, a.Reason, a.Delay = false, Blocked, 0
		a.blockFor(barredFor)
	}
	return a
}

func (a *Answer) blockFor(d time.Duration) {
	a.Remaining, a.RetryAfter, a.ResetAfter = 0, max(a.RetryAfter, d), max(a.ResetAfter, d)
}

// conclude draws the overall answer from the enforced rules. The limiter's own
// cannot serve: it knows nothing of missing keys, new blocks or a Peek.
func (v *Verdict) conclude() {
	var delay time.Duration
	degraded := false
	v.Deciding = nil
	for i := range v.Rules {
		r := &v.Rules[i]
		degraded = degraded || r.Degraded
		if r.Mode != rules.Enforce {
			continue
		}
		delay = max(delay, r.Delay)
		if v.Deciding == nil || r.outranks(&v.Deciding.Answer) {
			v.Deciding = r
		}
	}
	if v.Deciding != nil {
		v.Answer, v.Name = v.Deciding.Answer, v.Deciding.Rule.Name
	}
	if v.Degraded = degraded; v.Allowed {
		v.Delay = delay
	}
}

func (a *Answer) outranks(other *Answer) bool {
	switch {
	case a.Allowed != other.Allowed:
		return !a.Allowed
	case a.Allowed:
		return a.Remaining < other.Remaining
	}
	return a.wait() > other.wait()
}

func (a *Answer) wait() time.Duration {
	if a.Hopeless() {
		return math.MaxInt64
	}
	return a.RetryAfter
}

// Wait holds an admitted request until its turn in a leaky bucket's queue, and
// returns at once if there is no Delay. Look at Allowed again afterwards: the
// verdict turns into a refusal if ctx ends first, or if the key was blocked
// meanwhile. The turn is then forfeit, and there is nothing to Finish.
func (v *Verdict) Wait(ctx context.Context) {
	if !v.Allowed || v.Delay <= 0 {
		return
	}
	timer := time.NewTimer(v.Delay)
	defer timer.Stop()
	select {
	case <-timer.C:
		v.recheckBlocks(ctx)
	case <-ctx.Done():
		v.Answer = Answer{Reason: Canceled}
	}
	if !v.Allowed {
		_ = v.Finish(ctx, Ending{}) // a slot that cannot be freed now expires with its lease
	}
}

// recheckBlocks leaves out rules with block_for, whose block is aimed at the
// requests that overflow the queue and not at those already in it.
func (v *Verdict) recheckBlocks(ctx context.Context) {
	for i := range v.Rules {
		r := &v.Rules[i]
		if r.Mode != rules.Enforce || r.Delay == 0 || r.Rule.BlockFor > 0 {
			continue
		}
		if d := v.engine.config.Limiter.Peek(ctx, r.Limit, r.Key, 0); d.Reason == headgate.Blocked {
			r.Answer, v.At = AnswerOf(&d, 0), d.At
			v.conclude()
			return
		}
	}
}
