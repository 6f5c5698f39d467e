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
	limit headgate.Limit
	key   string
	rule  *rules.Rule
}

// write blocks the key, and returns for how long. A lockout that was earned against this
// node's share, in an outage, stays on this node: the key may be well within the whole limit.
func (l lockout) write(ctx context.Context, e *Engine, degraded bool) (time.Duration, error) {
	limiter := e.config.Limiter
	if degraded {
		limiter = store.WithOptions(limiter, store.Options{LocalOnly: true})
	}
	length, mark := l.rule.BlockFor, ""
	if l.rule.Rising != nil {
		length, mark = l.next(ctx, limiter)
	}
	err := limiter.Block(ctx, l.limit, l.key, length)
	if mark != "" {
		_ = limiter.Block(ctx, l.limit, mark, length+l.rule.Rising.ForgiveAfter) // if it fails, it is written back
	}
	if l.rule.Rising == nil || mark != "" { // or else it was in force already
		e.notifyOfLockout(Lockout{l.rule, l.limit, l.key, length})
	}
	return length, err
}

// start is write for a caller that has yet to answer. Its result is 0 if the write failed.
func (l lockout) start(ctx context.Context, e *Engine, degraded bool) followUp[time.Duration] {
	write := func(ctx context.Context) time.Duration {
		if length, err := l.write(ctx, e, degraded); err == nil {
			return length
		}
		return 0
	}
	if degraded {
		return followUp[time.Duration]{result: write(context.WithoutCancel(ctx))}
	}
	return startFollowUp(ctx, e, write)
}

func (r *Result) lockout() lockout { return lockout{r.Limit, r.Key, r.Rule} }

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
		followUp[time.Duration]
		*Result
	}
	var started []pending
	var counting []followUp[error]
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
			counting = append(counting, e.startCounting(ctx, []countedResponse{{r.lockout(), r.Cost}}))
		}
	}
	for _, p := range started {
		// A refusal tells of a lockout only once it is written. If the write fails,
		// the next refusal tries again.
		if length, _ := p.await(v.giveUp()); length > 0 && !p.Allowed {
			p.blockFor(length)
		}
	}
	for _, count := range counting {
		_, _ = count.await(v.giveUp()) // the request is admitted either way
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

// count adds each response to a second counter with the same limit, its twin, and
// starts the lockout once another such response would not fit there. The rule's own
// counter cannot be used: it also holds requests in flight, which may yet be refunded.
func (e *Engine) count(ctx context.Context, responses []countedResponse) (err error) {
	var room [2]headgate.Check
	checks := room[:0]
	for _, r := range responses {
		checks = append(checks, r.limit.For(rules.CountedKey(r.key)).WithCost(r.cost).WithMode(headgate.Force))
	}
	_, each := e.config.Limiter.AllowAll(ctx, checks...)
	for i, r := range responses {
		if d := &each[i]; usedUp(d, r.cost) {
			_, writeErr := r.write(ctx, e, d.Degraded())
			err = errors.Join(err, writeErr)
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
