package engine

import (
	"context"
	"errors"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

// A lockout is the block that a key earns under a rule with block_for.
type lockout struct {
	limit  headgate.Limit
	key    string
	length time.Duration
}

// write blocks the key. A lockout that was earned against this node's share, in an
// outage, stays on this node: the key may be well within the whole limit.
func (l lockout) write(ctx context.Context, e *Engine, degraded bool) error {
	limiter := e.config.Limiter
	if degraded {
		limiter = store.WithOptions(limiter, store.Options{LocalOnly: true})
	}
	return limiter.Block(ctx, l.limit, l.key, l.length)
}

// start is write for a caller that has yet to answer.
func (l lockout) start(ctx context.Context, e *Engine, degraded bool) followUp[error] {
	if degraded || e.timeout == 0 {
		return followUp[error]{result: l.write(context.WithoutCancel(ctx), e, degraded)}
	}
	return startFollowUp(ctx, e, func(ctx context.Context) error { return l.write(ctx, e, false) })
}

func (r *Result) lockout() lockout { return lockout{r.Limit, r.Key, r.Rule.BlockFor} }

// countsAttempts reports a rule whose lockout counts responses. A request whose
// status will never be known is taken to be one of them.
func (r *Result) countsAttempts() bool {
	return r.Rule.BlockFor > 0 && r.Rule.CountStatus != nil && r.Standing == rules.Counted && r.Cost > 0 && !r.BlockedByOperator()
}

// appendAttempts adds to a group a check that counts the attempt if it is admitted,
// for each rule that counts attempts, as far as the group has room.
func (v *Verdict) appendAttempts(checks []headgate.Check) []headgate.Check {
	for i := range v.Rules {
		if r := &v.Rules[i]; r.countsAttempts() && len(checks) < rules.MaxApplied {
			checks = append(checks, r.Limit.For(rules.CountedKey(r.Key)).WithCost(r.Cost).WithMode(headgate.Shadow))
		}
	}
	return checks
}

// startLockouts locks out the keys that have just gone over a rule with block_for,
// or made their last attempt, among some of the rules. attempts answers the checks
// of appendAttempts. A refusal during a block has another reason, so it extends
// nothing.
func (v *Verdict) startLockouts(ctx context.Context, among func(*Result) bool, attempts []headgate.Decision) {
	type pending struct {
		followUp[error]
		*Result
	}
	var started []pending
	e := v.engine
	for i := range v.Rules {
		switch r := &v.Rules[i]; {
		case r.Rule.BlockFor == 0 || !among(r):
		case r.Rule.CountStatus == nil:
			if r.Reason == OverLimit && !r.MissesDeadline {
				started = append(started, pending{r.lockout().start(ctx, e, r.Degraded), r})
			}
		case v.intent != Once || !r.countsAttempts():
		case len(attempts) > 0:
			if d := &attempts[0]; r.Allowed && usedUp(d, r.Cost) {
				started = append(started, pending{r.lockout().start(ctx, e, d.Degraded() || r.Degraded), r})
			}
			attempts = attempts[1:]
		case r.Allowed:
			started = append(started, pending{e.startCounting(ctx, []countedResponse{{r.lockout(), r.Cost}}), r})
		}
	}
	for _, p := range started {
		// A refusal tells of a lockout only once it is written. If the write fails,
		// the next refusal tries again.
		if err, finished := p.await(v.giveUp()); finished && err == nil && !p.Allowed {
			p.blockFor(p.Rule.BlockFor)
		}
	}
}

// A countedResponse is one whose status counts toward a lockout.
type countedResponse struct {
	lockout
	cost int64
}

// startCounting is count as a follow-up.
func (e *Engine) startCounting(ctx context.Context, responses []countedResponse) followUp[error] {
	switch {
	case len(responses) == 0:
		return followUp[error]{}
	case e.timeout == 0:
		return followUp[error]{result: e.count(context.WithoutCancel(ctx), responses)}
	}
	return startFollowUp(ctx, e, func(ctx context.Context) error { return e.count(ctx, responses) })
}

// count adds each response to a twin of its counter, and starts the lockout once
// another like it would not fit. The counter itself cannot tell: it also holds
// requests in flight, which may yet be refunded.
func (e *Engine) count(ctx context.Context, responses []countedResponse) (err error) {
	var room [2]headgate.Check
	checks := room[:0]
	for _, r := range responses {
		checks = append(checks, r.limit.For(rules.CountedKey(r.key)).WithCost(r.cost).WithMode(headgate.Force))
	}
	_, each := e.config.Limiter.AllowAll(ctx, checks...)
	for i, r := range responses {
		if d := &each[i]; usedUp(d, r.cost) {
			err = errors.Join(err, r.write(ctx, e, d.Degraded()))
		} else if d.Reason == headgate.StoreDown {
			err = errors.Join(err, d.Err)
		}
	}
	return err
}

// usedUp reports that a twin has no room for another response of that cost. The
// failure modes allow and deny count nothing, and so use nothing up.
func usedUp(d *headgate.Decision, cost int64) bool {
	uncounted := d.Err != nil && (d.Reason == headgate.StoreDown || d.ResetAfter == 0)
	return d.Remaining < cost && !uncounted
}
