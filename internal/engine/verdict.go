package engine

import (
	"math"
	"net/http"
	"net/netip"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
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
	// Degraded reports that the failure mode answered.
	Degraded bool
	// Reason is one of the constants above, or empty when Allowed.
	Reason string
	// Remaining is 0 while the key is blocked.
	Remaining                     int64
	RetryAfter, ResetAfter, Delay time.Duration
	// NextUnit is how long it is until Remaining rises, for a rate limit that the request fits.
	NextUnit time.Duration
	// Used is the units in use, debt and overage included.
	Used int64
}

// Hopeless reports a refusal that no wait will cure.
func (a *Answer) Hopeless() bool { return a.Reason == NeverFits || a.Reason == MissingKey }

// Result is one rule's part in a verdict. Its Answer says whether the request
// fits that rule, whatever the others say; a shadow rule's is what it would do.
type Result struct {
	rules.Match
	Answer

	// Charge says when the rule is charged. It starts as Enforce or Shadow, by Mode.
	Charge headgate.Mode
	// Final keeps the charge of a request that is refused after its wait.
	Final bool
	// MissesDeadline reports a refusal by a queue that had room, but not before the
	// caller's deadline.
	MissesDeadline bool
	// Unlimited reports a key that has no limit, and is counted for its totals alone. Mode is then Shadow.
	Unlimited bool
	// OverShare reports a refusal under fair_by of a tenant that has had its share.
	OverShare bool

	stated     headgate.Limit // before any operator's change
	share      *share         // under fair_by
	blockedFor time.Duration  // by an operator
	unasked    bool
	window     store.Window
}

// Verdict is the decision on one request. It belongs to one goroutine.
type Verdict struct {
	// Answer is the deciding rule's, with the longest Delay of the enforced rules.
	Answer
	// Name is that of the deciding rule or shedder, or [AddressBlock], or empty if none had a say.
	Name string
	// Deciding is the enforced rule that refuses for longest or, failing that, has
	// least left. It is nil if there is none.
	Deciding *Result
	// Rules holds the rules that applied, shadow ones included, in file order.
	Rules []Result
	// Skipped holds the rules that cover the request and had no say: those that are
	// off, unlimited, skipped for want of a key, or of no use to the Intent.
	Skipped []rules.Match
	// Sheds lists the shedders that had no room for the request.
	Sheds []Shed
	// Policy is the version that decided. It is nil if the front end brought its own limits.
	Policy *rules.Set
	// At is the time of the decision by the store's clock; zero if it was not asked.
	At time.Time
	// Err is the store's failure, if any. The verdict holds either way.
	Err error
	// Took is how long the decision took, without any wait. It is measured only for
	// observers and under a [Protocol].
	Took time.Duration
	// Waited is how much of the delay the engine has already slept.
	Waited time.Duration
	// PlanUnknown reports a Peek by rule and key whose numbers may not be the key's:
	// an override reads a part of the request that the caller did not describe.
	PlanUnknown bool
	// Priority is set only if the policy has a shedder that applies.
	Priority shed.Priority

	intent        Intent // without Wait
	waits         bool
	shedding      bool // the policy's shedders apply
	hasTenants    bool // some rule has fair_by
	hasBody       bool // the request was described with its body
	slotsDeferred bool // it joined its queue without slots
	// unjudged counts the rules of a request that was shed before they had a say. They
	// lie past the end of Rules, which spares every Verdict a second slice.
	unjudged    uint16
	engine      *Engine
	protocol    *Protocol  // nil under a policy
	client      netip.Addr // if it is known
	started     time.Time
	reservation *headgate.Reservation
	ticket      *shed.Ticket
	prices      rules.Prices
	room        [2]Result // spares most requests an allocation
}

// Status is 200 if the request is admitted, 429 if it is over a limit, and 503
// if the refusal is no fault of the client's.
func (v *Verdict) Status() int {
	switch v.Reason {
	case "":
		return http.StatusOK
	case Overloaded, StoreDown, Canceled, TableNotLoaded:
		return http.StatusServiceUnavailable
	}
	return http.StatusTooManyRequests
}

// AnswerOf is the limiter's answer, unless an operator has blocked the key for a further blockedFor.
func AnswerOf(d *headgate.Decision, blockedFor time.Duration) Answer {
	a := Answer{
		Allowed: d.Allowed, Remaining: d.Remaining, Used: d.Used(), NextUnit: store.NextUnitOf(d),
		RetryAfter: d.RetryAfter, ResetAfter: d.ResetAfter, Delay: d.Delay, Degraded: d.Degraded(),
	}
	if !d.Allowed {
		a.Reason = d.Reason.String()
	}
	if d.Reason == headgate.Blocked {
		a.blockFor(d.RetryAfter)
	}
	if blockedFor > 0 && a.Reason != Canceled {
		a.Allowed, a.Reason, a.Delay = false, Blocked, 0
		a.blockFor(blockedFor)
	}
	return a
}

func (a *Answer) blockFor(d time.Duration) {
	a.Remaining, a.RetryAfter, a.ResetAfter = 0, max(a.RetryAfter, d), max(a.ResetAfter, d)
}

// conclude works out the overall answer from the enforced rules. The limiter's overall answer
// would be wrong, as it knows nothing of missing keys, new blocks or a Peek.
func (v *Verdict) conclude() { v.concludeBy(func(r *Result) bool { return r.Mode == rules.Enforce }) }

func (v *Verdict) concludeBy(hasSay func(*Result) bool) {
	var delay time.Duration
	v.Deciding = nil
	for i := range v.Rules {
		if r := &v.Rules[i]; hasSay(r) {
			delay = max(delay, r.Delay)
			if v.Deciding == nil || r.outranks(&v.Deciding.Answer) {
				v.Deciding = r
			}
		}
	}
	if v.Deciding != nil {
		v.decideBy(v.Deciding)
	}
	if v.Allowed {
		v.Delay = delay
	}
}

// decideBy makes one rule's answer the verdict's.
func (v *Verdict) decideBy(r *Result) {
	degraded := v.Degraded
	v.Answer, v.Name, v.Deciding = r.Answer, r.Rule.Name, r
	v.Degraded = degraded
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
