package engine

import (
	"context"
	"slices"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

// A Protocol describes one request of a front end that has rules of its own, and
// its own way to charge them, as Envoy's service has.
type Protocol struct {
	// Kind is the kind of the rules, such as [ops.EnvoyRule], and Keyspace knows their keys.
	Kind     string
	Keyspace ops.Keyspace
	Charger  Charger
	// Client is the address or network that the request came from, as text, if it is known.
	Client string
	// Started is when the request arrived.
	Started time.Time
	// AnswerBy, unless zero, is when the store must have answered, if that is
	// before its timeout.
	AnswerBy time.Time
	// LongestDelay is the latest turn in a queue that is accepted.
	LongestDelay time.Duration
	// Shadow admits the request at once, whatever the rules say.
	Shadow bool

	asked  bool             // the first call to the store has been made
	checks []headgate.Check // those of DecideChecks, which sets nothing else
}

// A Charger charges its verdict's Rules with [Verdict.Ask], and says whether the
// request is admitted.
type Charger interface {
	Charge(ctx context.Context) (admitted bool, err error)
}

func (v *Verdict) chargesItself() bool  { return v.protocol != nil && v.protocol.Charger != nil }
func (v *Verdict) hasGivenChecks() bool { return v.protocol != nil && v.protocol.Charger == nil }

// Begin starts a decision in v, which may have served another that is over. Give
// it at most size rules with [Verdict.Add], or none if it is refused already, then
// call [Verdict.Decide].
func (e *Engine) Begin(v *Verdict, p *Protocol, size int) {
	*v = Verdict{protocol: p, started: p.Started, Rules: slices.Grow(v.Rules[:0], size)}
	v.start(e, Once|Wait)
	v.checkAddress()
}

// Resolve applies every source of numbers to a match.
func (v *Verdict) Resolve(m rules.Match) Result {
	r := Result{Match: m}
	v.resolve(&r)
	return r
}

// Add adds a resolved rule to the decision, and returns where its answer will be. That
// is nil for a rule that is off or unlimited.
func (v *Verdict) Add(r *Result) *Result {
	if r.Mode == rules.Off || r.Standing != rules.Counted {
		v.Skipped = append(v.Skipped, r.Match)
		return nil
	}
	v.Rules = append(v.Rules, *r)
	return &v.Rules[len(v.Rules)-1]
}

// Decide ends what [Engine.Begin] started, as [Engine.Decide] does under Once and Wait.
func (v *Verdict) Decide(ctx context.Context) error {
	_, err := v.decide(ctx, nil)
	return err
}

func (v *Verdict) chargeByProtocol(ctx context.Context) error {
	admitted, err := v.protocol.Charger.Charge(ctx)
	switch {
	case err != nil && ctx.Err() != nil:
		v.Answer = Answer{Reason: Canceled}
	case err != nil:
		return err
	case v.protocol.Shadow:
	case admitted:
		v.concludeBy(func(r *Result) bool { return r.Mode == rules.Enforce && r.Allowed && r.Charge != headgate.Shadow })
	default:
		v.conclude()
	}
	return nil
}

// Ask sends results to the limiter as one group, each to be charged as its Charge
// says, and gives them their answers. If an operator has blocked the request, only
// Force is charged. The error is a caller that left or a check out of bounds.
//
// Each Ask after the first is a follow-up. If the store is too slow for it, the
// charges are still made, and the answers are worked out from those that the
// results had before.
func (v *Verdict) Ask(ctx context.Context, group []*Result) (admitted bool, err error) {
	var room [8]headgate.Check
	checks, dry, queues := room[:0], v.refusedOutright(), false
	for _, r := range group {
		check := r.Check().WithMode(r.chargeMode(dry))
		// Only a leaky bucket's check gets a longest delay. Other checks stay identical from call to
		// call, so the store can answer them together.
		if rules.Paces(r.Limit) {
			check, queues = check.WithMaxDelay(v.protocol.LongestDelay), true
		}
		checks = append(checks, check)
	}
	reply, finished := v.askInTime(ctx, checks, queues)
	switch reason := reply.overall.Reason; {
	case !finished:
		return estimate(group, checks, v.protocol.LongestDelay) && !dry, nil
	case reason == headgate.Canceled, reason == headgate.Invalid:
		return false, reply.overall.Err
	case reply.reservation != nil:
		v.reservation = reply.reservation
	}
	for i, r := range group {
		v.take(r, &reply.each[i])
	}
	return reply.overall.Allowed && !dry, nil
}

type groupReply struct {
	reservation *headgate.Reservation
	overall     headgate.Decision
	each        []headgate.Decision
}

func (v *Verdict) askInTime(ctx context.Context, checks []headgate.Check, reserve bool) (reply groupReply, finished bool) {
	e, first := v.engine, !v.protocol.asked
	v.protocol.asked = true
	if !first && !v.Degraded && e.timeout > 0 {
		kept := slices.Clone(checks)
		return startFollowUp(ctx, e, func(ctx context.Context) (reply groupReply) {
			reply.reservation, reply.overall, reply.each = ask(ctx, takingAll(e.config.Limiter, kept), kept, reserve)
			return reply
		}).await(v.giveUp())
	}
	// A store that has just failed gets no more time, so the failure mode counts at once.
	limiter := e.config.Limiter
	if e.timeout > 0 && (!first || v.giveUp().Equal(v.protocol.AnswerBy)) {
		limiter = store.WithOptions(limiter, store.Options{GiveUp: v.giveUp()})
	}
	if !first {
		ctx = context.WithoutCancel(ctx)
	}
	reply.reservation, reply.overall, reply.each = ask(ctx, takingAll(limiter, checks), checks, reserve)
	return reply, true
}

// takingAll returns a limiter that takes checks as one group, however many they are.
// A protocol has its own bound on them.
func takingAll(limiter *headgate.Limiter, checks []headgate.Check) *headgate.Limiter {
	if len(checks) <= rules.MaxApplied {
		return limiter
	}
	options := *store.OptionsOf(limiter)
	options.LargeGroups = true
	return store.WithOptions(limiter, options)
}

// estimate answers a group from what its results last found in their counters.
func estimate(group []*Result, checks []headgate.Check, longestDelay time.Duration) (admitted bool) {
	admitted = true
	for i, r := range group {
		if r.Allowed && (r.Remaining < r.Cost || rules.Paces(r.Limit) && r.ResetAfter > longestDelay) {
			r.Allowed, r.Reason, r.RetryAfter = false, OverLimit, r.ResetAfter
		}
		admitted = admitted && (r.Allowed || checks[i].Mode() != headgate.Enforce)
	}
	for i, r := range group {
		if mode := checks[i].Mode(); mode == headgate.Force || (mode != headgate.DryRun && admitted && r.Allowed) {
			if r.Remaining = max(r.Remaining-r.Cost, 0); rules.Paces(r.Limit) {
				r.Delay = r.ResetAfter
			}
		}
	}
	return admitted
}

// Refund gives each result's cost back to the window that the last Ask found, and
// reads what is then left. It is a follow-up. During an outage a refund may be
// lost, which errs on the side of the limit.
func (v *Verdict) Refund(ctx context.Context, results []*Result) {
	checks, limiter, at := make([]headgate.Check, len(results)), v.engine.config.Limiter, v.At
	for i, r := range results {
		checks[i] = r.Check().WithMode(headgate.DryRun)
	}
	if v.Degraded {
		limiter = store.WithOptions(limiter, store.Options{LocalOnly: true})
	}
	refund := func(ctx context.Context) []headgate.Decision {
		for i, check := range checks {
			_ = limiter.Refund(ctx, check.Limit(), check.Key(), check.Cost(), at)
			checks[i] = check.WithCost(0)
		}
		_, each := takingAll(limiter, checks).AllowAll(ctx, checks...)
		return each
	}
	each, finished := startFollowUp(ctx, v.engine, refund).await(v.giveUp())
	for i, r := range results {
		if finished {
			v.take(r, &each[i])
		} else {
			r.Remaining = min(r.Remaining+r.Cost, r.Limit.Capacity())
		}
	}
}
