package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

// chargeAllOrNone sends the limiter one group, with the checks of the rules, of the
// fleet shedder, and of the attempts that count toward a lockout.
func (v *Verdict) chargeAllOrNone(ctx context.Context, fleet []headgate.Check) error {
	if err := v.fitGroup(rules.MaxApplied - len(fleet)); err != nil {
		return err
	}
	dry := v.intent == Peek || v.refusedOutright()
	if dry {
		fleet = nil
	}
	var room [4]headgate.Check
	checks, reserve, queues := room[:0], v.intent == Reserve || len(fleet) > 0, false
	for i := range v.Rules {
		if r := &v.Rules[i]; v.asksAbout(r) {
			checks = append(checks, v.checkOf(i).WithMode(r.chargeMode(dry)))
			reserve = reserve || (v.intent == Track && r.Rule.NeedsEnd())
			queues = queues || (v.waits && r.Rule.Paces())
		}
	}
	own := len(checks)
	checks = append(checks, fleet...)
	if v.intent == Once && !dry {
		checks = v.appendAttempts(checks)
	}
	attempts, longest := len(checks), noLongestDelay
	if queues {
		longest = v.longestDelay(ctx)
		checks = v.boundDelays(checks, own, longest)
	}
	tenants := len(checks)
	if v.hasTenants {
		checks = v.appendTenants(checks)
	}
	if len(checks) == 0 {
		v.record(nil)
		v.conclude()
		return nil
	}

	reservation, overall, each := ask(ctx, v.limiterInTime(), checks, (reserve || queues) && !dry)
	if overall.Reason == headgate.Invalid {
		return overall.Err
	}
	v.reservation = reservation
	v.record(each[:own])
	if v.hasTenants && v.judgeTenants(ctx, v.asksAbout, each[tenants:]) && (dry || !overall.Allowed) {
		return v.chargeAllOrNone(ctx, fleet)
	}
	ofFleet := each[own : own+len(fleet)]
	if longest != noLongestDelay {
		v.noteDeadline(longest)
	}
	if queues && !dry && !overall.Allowed && v.mayQueueWithoutSlots(ofFleet) {
		v.slotsDeferred = true
		return v.chargeAllOrNone(ctx, nil)
	}
	if !dry {
		v.startLockouts(ctx, func(r *Result) bool { return r.Rule.CountStatus == nil || overall.Allowed }, each[own+len(fleet):attempts])
	}
	if !overall.Allowed {
		v.skipUnasked()
	} else if !dry {
		v.chargeUnlimitedPastBlocks(ctx)
	}
	v.conclude()
	v.concludeFleet(fleet, ofFleet)
	return nil
}

// skipUnasked leaves out the rules that the store was not asked about, because a
// rule with scope: node had refused.
func (v *Verdict) skipUnasked() {
	for i := len(v.Rules) - 1; i >= 0; i-- {
		if v.Rules[i].unasked {
			v.Skipped = append(v.Skipped, v.Rules[i].Match)
			v.Rules = slices.Delete(v.Rules, i, i+1)
		}
	}
}

func ask(ctx context.Context, limiter *headgate.Limiter, checks []headgate.Check, reserve bool) (*headgate.Reservation, headgate.Decision, []headgate.Decision) {
	if reserve {
		return limiter.Reserve(ctx, checks...)
	}
	overall, each := limiter.AllowAll(ctx, checks...)
	return nil, overall, each
}

// refusedOutright reports a refusal that needs no counter. The other rules are
// then read and not charged.
func (v *Verdict) refusedOutright() bool {
	for i := range v.Rules {
		if r := &v.Rules[i]; r.Mode == rules.Enforce && (r.Standing == rules.Keyless || r.BlockedByOperator()) {
			return true
		}
	}
	return false
}

func (v *Verdict) asksAbout(r *Result) bool {
	return r.Standing == rules.Counted && (!v.slotsDeferred || !r.Rule.HoldsSlot())
}

// checkOf is the check of v.Rules[i], in any mode.
func (v *Verdict) checkOf(i int) headgate.Check {
	if v.hasGivenChecks() {
		return v.protocol.checks[i]
	}
	return v.Rules[i].Check()
}

func (r *Result) chargeMode(dry bool) headgate.Mode {
	if r.BlockedByOperator() || (dry && r.Charge != headgate.Force) {
		return headgate.DryRun
	}
	return r.Charge
}

// record gives each rule that was asked about the next of decisions.
func (v *Verdict) record(decisions []headgate.Decision) {
	for i := range v.Rules {
		switch r := &v.Rules[i]; {
		case v.asksAbout(r):
			v.take(r, &decisions[0])
			decisions = decisions[1:]
		case r.Standing == rules.Counted:
			r.Answer = Answer{Allowed: true} // until its turn
		default:
			r.Answer = Answer{Reason: MissingKey}
		}
	}
}

func (v *Verdict) take(r *Result, d *headgate.Decision) {
	r.OverShare = false
	r.Answer, r.unasked = AnswerOf(d, r.blockedFor), d.At.IsZero() && !r.BlockedByOperator()
	r.window = store.WindowOf(d)
	v.note(d)
}

// note keeps what a decision says about the store.
func (v *Verdict) note(d *headgate.Decision) {
	if d.At.After(v.At) {
		v.At = d.At
	}
	if d.Err != nil {
		v.Err, v.Degraded = d.Err, v.Degraded || d.Degraded()
	}
}

// fitGroup drops shadow rules until the rest fit in one group of checks, because a
// shadow rule must never make a request fail.
func (v *Verdict) fitGroup(most int) error {
	if v.hasGivenChecks() {
		return nil // the limiter refuses too many as invalid
	}
	for i := len(v.Rules) - 1; i >= 0 && len(v.Rules) > most; i-- {
		if v.Rules[i].Mode == rules.Shadow {
			v.Skipped = append(v.Skipped, v.Rules[i].Match)
			v.Rules = slices.Delete(v.Rules, i, i+1)
		}
	}
	if len(v.Rules) > most {
		return fmt.Errorf("%d rules of the policy apply to this request, and at most %d may", len(v.Rules), most)
	}
	return nil
}

// mayQueueWithoutSlots reports a request that lacks only slots, and that has to
// wait in a queue anyway. It needs no slot before its turn, and those that it found
// taken may belong to requests that arrived with it and are about to wait too.
// Asking again must fit in the decision's timeout.
func (v *Verdict) mayQueueWithoutSlots(fleet []headgate.Decision) bool {
	if v.slotsDeferred || slices.ContainsFunc(fleet, func(d headgate.Decision) bool { return !d.Allowed && d.Reason != headgate.OverLimit }) {
		return false
	}
	delayed := false
	for i := range v.Rules {
		switch r := &v.Rules[i]; {
		case r.Charge == headgate.Force: // asking again would charge it twice
			return false
		case r.Mode != rules.Enforce:
		case r.Allowed:
			delayed = delayed || (r.Rule.Paces() && r.ResetAfter > 0)
		case !r.Rule.HoldsSlot() || r.Reason != OverLimit:
			return false
		}
	}
	return delayed && (v.engine.timeout == 0 || time.Since(v.started) < v.engine.timeout/4)
}
