package engine

import (
	"cmp"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/shed"
)

// applyChanges applies operators' changes, which win over the policy's own overrides.
func (r *Result) applyChanges(changes *ops.Snapshot) {
	if changes == nil {
		return
	}
	r.Mode = changes.Mode(r.Rule.Name, r.Mode)
	if r.Standing != rules.Counted && r.Standing != rules.Unlimited {
		return
	}
	switch effect := changes.OnKey(r.Rule.Name, r.Key, r.Limit); {
	case effect.Unlimited:
		r.Standing = rules.Unlimited
	case effect.Renumbered, effect.BlockedFor > 0:
		r.stated, r.Limit, r.barredFor = r.Limit, effect.Limit, effect.BlockedFor
		r.Standing, r.Cost = rules.Counted, min(r.Cost, rules.MaxCost)
	}
}

// Counter is the result's key under its rule, with the numbers that the policy gives it.
func (r *Result) Counter() ops.Counter {
	return ops.Counter{Rule: r.Rule.Name, Keyspace: r.Rule, Key: r.Key, Limit: cmp.Or(r.stated, r.Limit), Special: r.Override > 0}
}

// recordTraffic counts the verdict for the console, and lists the keys that it refused.
func (v *Verdict) recordTraffic(agent *ops.Agent) {
	if v.Reason == Canceled {
		return
	}
	agent.Count(ops.Everything, v.outcome())
	for _, s := range v.Sheds {
		if s.Shadow {
			agent.Count(s.Shedder, ops.ShadowRefused)
		} else {
			agent.Count(s.Shedder, ops.Shed)
		}
	}
	for i := range v.unjudged {
		agent.Count(v.unjudged[i].Rule.Name, ops.Shed)
	}
	for i := range v.Rules {
		switch r, shadow := &v.Rules[i], v.Rules[i].Mode == rules.Shadow; {
		case !r.Allowed:
			agent.Refuse(r.Counter(), r.Reason, shadow)
		case v.Reason == Overloaded:
			agent.Count(r.Rule.Name, ops.Shed)
		case !v.Allowed: // by another rule
		case r.Delay > 0 && !shadow:
			agent.Count(r.Rule.Name, ops.Delayed)
		default:
			agent.Count(r.Rule.Name, ops.Admitted)
		}
	}
}

func (v *Verdict) outcome() ops.Outcome {
	switch {
	case v.Reason == Overloaded:
		return ops.Shed
	case !v.Allowed:
		return ops.Refused
	case v.Delay > 0:
		return ops.Delayed
	}
	return ops.Admitted
}

// shedderMode relies on the two kinds of mode having the same values.
func shedderMode(changes *ops.Snapshot, name string, stated shed.Mode) shed.Mode {
	return shed.Mode(changes.Mode(name, rules.Mode(stated)))
}

func describePolicy(set *rules.Set) ops.Source {
	source := ops.Source{Kind: ops.PolicyRule, Version: set.Version}
	if set.Fleet != nil {
		source.Rules = append(source.Rules, ops.RuleInfo{Name: FleetShedder, Kind: ops.Shedder, Mode: set.Fleet.Mode.String()})
	}
	if set.Worker != nil {
		source.Rules = append(source.Rules, ops.RuleInfo{Name: WorkerShedder, Kind: ops.Shedder, Mode: set.Worker.Mode.String()})
	}
	for _, r := range set.Rules {
		source.Rules = append(source.Rules, ops.RuleInfo{Name: r.Name, Kind: ops.PolicyRule, Mode: r.Mode.String(), Key: r.KeyAttributes(), Limit: ops.LimitOf(r.Limit)})
	}
	return source
}
