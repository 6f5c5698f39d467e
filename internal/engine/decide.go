package engine

import (
	"context"
	"net/netip"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

func (e *Engine) newVerdict(set *rules.Set, intent Intent) *Verdict {
	v := &Verdict{Policy: set}
	v.Rules = v.room[:0]
	v.start(e, intent)
	if e.timeout > 0 || e.isObserved() {
		v.started = time.Now()
	}
	return v
}

func (v *Verdict) start(e *Engine, intent Intent) {
	v.Allowed, v.engine, v.intent, v.waits = true, e, intent&^Wait, intent&Wait != 0
}

// admitsClient is false if the request is refused for its address, whatever the
// rules say. A Peek asks the rules all the same.
func (v *Verdict) admitsClient(client netip.Addr) bool {
	if v.client = client; v.intent != Peek {
		v.checkAddress()
	}
	return v.Allowed
}

// include adds a match to the rules that apply, or to those that are skipped.
func (v *Verdict) include(m *rules.Match) error {
	if m.Err != nil && v.intent == Peek && !v.hasBody {
		m.AllowUnpriced()
	}
	last := len(v.Rules)
	v.Rules = append(v.Rules, Result{Match: *m})
	r := &v.Rules[last]
	v.resolve(r)
	v.hasTenants = v.hasTenants || r.Tenant != nil
	switch {
	case r.Mode == rules.Off, v.passesOver(r.Rule):
	case r.Standing == rules.Counted, r.Standing == rules.Keyless:
		return nil
	case r.Standing == rules.Malformed && r.Mode == rules.Enforce:
		return r.Err
	}
	v.Skipped = append(v.Skipped, r.Match)
	v.Rules = v.Rules[:last]
	return nil
}

// passesOver reports whether to skip a concurrency rule, because this caller would never free its slot.
func (v *Verdict) passesOver(rule *rules.Rule) bool {
	return (v.intent == Once || v.engine.config.NoSlots) && rule.HoldsSlot()
}

// decide takes a request whose rules are known to its final verdict. Every front
// end comes through here. fleet holds the fleet shedder's checks.
func (v *Verdict) decide(ctx context.Context, fleet []headgate.Check) (*Verdict, error) {
	if v.Allowed {
		if err := v.charge(ctx, fleet); err != nil {
			v.leave()
			return nil, err
		}
	}
	if v.intent == Peek {
		v.checkAddress()
	}
	if v.engine.isObserved() || v.chargesItself() {
		v.Took = time.Since(v.started)
	}
	switch queued := v.Allowed && (v.Delay > 0 || v.slotsDeferred); {
	case queued && v.waits:
		v.wait(ctx)
	case queued && len(fleet) > 0 && v.intent == Reserve:
		v.leaveFleet(ctx, fleet)
	}
	if !v.Allowed {
		v.leave()
	}
	if v.intent == Once {
		v.reservation = nil // it was kept for a refusal after the wait
	}
	if !v.Allowed || v.intent != Reserve { // or else Handoff may yet refuse
		v.report(ctx)
	}
	return v, nil
}

func (v *Verdict) charge(ctx context.Context, fleet []headgate.Check) error {
	if v.chargesItself() {
		return v.chargeByProtocol(ctx)
	}
	return v.chargeAllOrNone(ctx, fleet)
}
