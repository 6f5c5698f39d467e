package engine

import (
	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// resolve gives a result its mode and its numbers. They come from these sources,
// of which a later one wins:
//
//  1. the rule,
//  2. the first of its overrides that applies, and
//  3. the attributes of rate_from, burst_from and max_from, which matching has all put in r;
//  4. an operator's live change.
//
// A source that the policy states goes before the operator's. Together those
// give the stated numbers, to which a key returns when a live change ends.
func (v *Verdict) resolve(r *Result) {
	r.stated = r.Limit
	v.fromOperator(r)
	v.applyQuota(r)
	if r.Mode == rules.Shadow {
		r.Charge = headgate.Shadow
	}
}

func (v *Verdict) fromOperator(r *Result) {
	changes := v.engine.config.Agent.Snapshot()
	if changes == nil {
		return
	}
	name := v.operatorName(r.Rule)
	r.Mode = changes.Mode(name, r.Mode)
	if r.Standing != rules.Counted && r.Standing != rules.Unlimited {
		return
	}
	effect := changes.OnKey(name, r.Key, r.Limit)
	if r.Tenant != nil {
		effect.BlockedFor = max(effect.BlockedFor, changes.OnKey(name, r.Tenant.Key, r.Limit).BlockedFor)
		effect.Unlimited = effect.Unlimited && effect.BlockedFor == 0
	}
	switch {
	case effect.Unlimited:
		r.Standing = rules.Unlimited
	case effect.Renumbered, effect.BlockedFor > 0:
		r.Limit, r.blockedFor = effect.Limit, effect.BlockedFor
		r.Standing, r.Cost = rules.Counted, min(r.Cost, rules.MaxCost)
	}
	if r.BlockedByOperator() {
		r.Answer = AnswerOf(&headgate.Decision{}, r.blockedFor)
	}
}

// BlockedByOperator reports a live change that refuses the key. Such a result
// has its Answer without a call to the store, and its counter is never charged.
func (r *Result) BlockedByOperator() bool { return r.blockedFor > 0 }

// Renumbered reports that an operator has replaced the stated numbers.
func (r *Result) Renumbered() bool { return r.Limit != r.stated }

// notePlanUnknown sets PlanUnknown for a match by key, unless an operator has
// settled the key's numbers whatever its plan.
func (v *Verdict) notePlanUnknown(m *rules.Match, key []string, r *rules.Request) {
	changes, name := v.engine.config.Agent.Snapshot(), m.Rule.OperatorName()
	if changes.Mode(name, m.Mode) != rules.Off && changes.OnKey(name, m.Key, m.Limit) == (ops.Effect{Limit: m.Limit}) {
		v.PlanUnknown = len(v.Policy.OtherPlans(m, key, r)) > 0 || v.Policy.LacksNumbers(m, key, r)
	}
}
