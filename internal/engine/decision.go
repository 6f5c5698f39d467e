package engine

import (
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

// Decision is a verdict as a Go program sees it. Package policy exports it, so its
// fields are kept for good. It shares nothing with the verdict, and may be kept.
type Decision struct {
	Allowed bool
	// Reason is empty if the request is admitted. Otherwise it is over_limit, never_fits,
	// blocked, missing_key, overloaded, store_down, table_not_loaded or canceled.
	Reason string
	// Rule names the rule that refuses for longest or has least left, or a shedder,
	// or "ip#block" for a blocked address. It is empty if none had a say.
	Rule string
	// Remaining and RetryAfter are that rule's. RetryAfter is 0 if no wait would help.
	Remaining  int64
	RetryAfter time.Duration
	// Delay is how long the request waited for its turn in a leaky bucket.
	Delay time.Duration
	// Degraded reports that a failure mode answered, and Err is the store's failure.
	Degraded bool
	Err      error
	// Version is the policy's.
	Version string
	// Start is when the decision began, and Took is how long it lasted, without Delay.
	Start time.Time
	Took  time.Duration
	// Rules has each rule that applied, shadow ones included, in the policy's order.
	Rules []RuleDecision
}

// RuleDecision is what one rule said about a request, whatever the others said.
type RuleDecision struct {
	Name string
	// Limit has the numbers that applied to this request.
	Limit headgate.Limit
	Cost  int64
	// Shadow reports that the answer is only what the rule would have done.
	Shadow     bool
	Allowed    bool
	Reason     string
	Remaining  int64
	RetryAfter time.Duration
	// Used is the units in use. Debt and overage take it above the limit's capacity.
	Used int64

	rule *rules.Rule
	key  string
}

// MaskedKey is the request's key as operators see it. An address is plain, and any
// other part is masked, so it is safe in a log or a trace.
func (d RuleDecision) MaskedKey() string {
	if d.rule == nil {
		return ""
	}
	return d.rule.MaskKey(d.key)
}

// Start is when the decision began. It is set only where Took is.
func (v *Verdict) Start() time.Time {
	if v.Waited > 0 { // started is then the turn
		return v.started.Add(-v.Waited - v.Took)
	}
	return v.started
}

// Decision describes the verdict for a program.
func (v *Verdict) Decision() Decision {
	d := Decision{
		Allowed: v.Allowed, Reason: v.Reason, Rule: v.Name, Remaining: v.Remaining, RetryAfter: v.RetryAfter, Delay: v.Waited,
		Degraded: v.Degraded, Err: v.Err, Start: v.Start(), Took: v.Took, Rules: make([]RuleDecision, len(v.Rules)),
	}
	if v.Policy != nil {
		d.Version = v.Policy.Version
	}
	for i := range v.Rules {
		r := &v.Rules[i]
		d.Rules[i] = RuleDecision{
			Name: r.Rule.Name, Limit: r.Limit, Cost: r.Cost, Shadow: r.Mode == rules.Shadow && !r.Unlimited, Used: r.Used,
			Allowed: r.Allowed, Reason: r.Reason, Remaining: r.Remaining, RetryAfter: r.RetryAfter, rule: r.Rule, key: v.Counter(r).Key,
		}
	}
	return d
}
