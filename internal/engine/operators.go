package engine

import (
	"cmp"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// Counter is a result's key under its rule as operators see it, with its stated numbers.
// Under fair_by it is the tenant.
func (v *Verdict) Counter(r *Result) ops.Counter {
	c := ops.Counter{Rule: v.operatorName(r.Rule), Keyspace: r.Rule, Key: r.Key, Limit: cmp.Or(r.stated, r.Limit)}
	c.Special = r.Override > 0 || c.Limit != r.Rule.Limit
	if r.Tenant != nil {
		c.Key = r.Tenant.Key
	}
	if v.chargesItself() {
		c.Keyspace = v.protocol.Keyspace
	}
	return c
}

func (v *Verdict) operatorName(rule *rules.Rule) string {
	if v.chargesItself() {
		return v.engine.OperatorName(rule.Name, v.protocol.Kind)
	}
	return rule.OperatorName()
}

// OperatorName is what operators call a rule that is not the policy's. That is its
// own name or, if the policy has a rule of that name too, "NAME#KIND".
func (e *Engine) OperatorName(name, kind string) string {
	if e.config.Policy != nil && e.Policy().Rule(name) != nil {
		return name + "#" + kind
	}
	return name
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
		var numbersFrom []string
		if r.HasNumbersFrom() {
			numbersFrom = r.NumberAttributes()
		}
		source.Rules = append(source.Rules, ops.RuleInfo{
			Name: r.OperatorName(), Kind: ops.PolicyRule, Mode: r.Mode.String(), Key: r.KeyAttributes(), Limit: ops.LimitOf(r.Limit), Plans: ops.NumbersOf(r.Plans()),
			KeyForm: r.KeyForm, NumbersFrom: numbersFrom,
		})
	}
	return source
}
