package admin

import (
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// The values of [Finding.Plan]. A plan is the numbers that a rule or one of its
// overrides gives a key. It can depend on the request, such as on a header.
const (
	planUnknown     = "unknown"
	planLastRefused = "last_refused"
)

// setOtherPlans keeps those of plans that differ from the counter's, and from each other.
func (c *counter) setOtherPlans(plans []*ops.Numbers) {
	c.otherPlans = nil
	seen := map[string]bool{c.describePlan(&c.Limit.Numbers): true, c.describePlan(nil): c.Exempt()}
	for _, plan := range plans {
		if name := c.describePlan(plan); !seen[name] {
			seen[name], c.otherPlans = true, append(c.otherPlans, plan)
		}
	}
}

// hasPlans reports that the key's numbers depend on a request that was not described.
func (c *counter) hasPlans() bool { return len(c.otherPlans) > 0 || len(c.numbersFrom) > 0 }

// plans starts with the one that the counter was given.
func (c *counter) plans() []*ops.Numbers {
	if c.Exempt() {
		return append([]*ops.Numbers{nil}, c.otherPlans...)
	}
	return append([]*ops.Numbers{&c.Limit.Numbers}, c.otherPlans...)
}

func (c *counter) describePlan(plan *ops.Numbers) string {
	if plan == nil {
		return rules.Unlimited.String()
	}
	return c.Limit.With(*plan).String()
}

// planOf is empty if the key can be on one plan only.
func (f *survey) planOf(c counter) string {
	switch {
	case !c.hasPlans():
		return ""
	case f.refusalsOf(c.Subject) != nil:
		return planLastRefused
	}
	return planUnknown
}

// comparePlans adds to a finding what the key has left on each plan that it may be on.
func (f *survey) comparePlans(c counter, finding *Finding, blocked bool) error {
	finding.Plan = f.planOf(c)
	for _, plan := range c.plans() {
		usage := PlanUsage{Limit: c.describePlan(plan), Allowed: !blocked}
		if blocked {
			usage.Remaining = new(int64(0))
		} else if plan != nil {
			limit, err := c.Limit.With(*plan).Build()
			if err != nil {
				return err
			}
			d := c.Peek(f.ctx, f.Engine.Limiter(), limit)
			usage.Allowed, usage.Remaining = d.Allowed, &d.Remaining
		}
		finding.Plans = append(finding.Plans, usage)
	}
	agree := !slices.ContainsFunc(finding.Plans, func(p PlanUsage) bool { return p.Allowed != finding.Allowed })
	if len(c.numbersFrom) > 0 {
		finding.Source = "from " + strings.Join(c.numbersFrom, " and ") + ", which only a request can tell"
		agree = agree && (finding.Allowed || finding.Reason == engine.Blocked) // a larger number would admit
	}
	switch {
	case agree:
	case finding.Plan == planUnknown:
		finding.Allowed, finding.Undecided, finding.Reason = true, true, ""
		finding.Verdict = "admits on some plans and not on others, and the key's plan is unknown"
	case !finding.Allowed:
		finding.Verdict += ", if the key is still on the plan of its last refusal"
	}
	return nil
}

// overrideNumbers works out an override's numbers. If the key's plan is unknown,
// those that n leaves out are the highest that any of its plans would get, so
// that only a number that the operator gave can take something from the key.
func (f *survey) overrideNumbers(n Numbers, c counter) (*ops.Numbers, error) {
	numbers, err := n.apply(c.Limit)
	if numbers == nil || f.planOf(c) != planUnknown {
		return numbers, err
	}
	for _, plan := range c.otherPlans {
		if plan == nil {
			continue
		}
		other, err := n.apply(c.Limit.With(*plan))
		if err != nil {
			return nil, err
		}
		numbers.Units, numbers.Capacity = max(numbers.Units, other.Units), max(numbers.Capacity, other.Capacity)
	}
	return numbers, nil
}

// noteReplaced says what an override takes the place of, if the rule has several
// plans or the key gets less than it had.
func (act *action) noteReplaced(c counter, numbers *ops.Numbers, earlier *ops.Change) {
	if numbers == nil {
		return
	}
	isLess := func(plan *ops.Numbers) bool {
		return plan == nil || numbers.Units < c.Limit.With(*plan).Units || numbers.Capacity < plan.Capacity
	}
	plans := c.plans()
	switch plan := act.planOf(c); {
	case earlier != nil && isLess(earlier.Numbers):
		act.note("That is less than the override that it replaces: %s.", earlier.Effect())
	case plan == planUnknown:
		names := make([]string, len(plans))
		for i := range plans {
			if names[i] = c.describePlan(plans[i]); isLess(plans[i]) {
				names[i] += " (which this cuts)"
			}
		}
		if len(c.numbersFrom) > 0 {
			names = append(names, "or what "+strings.Join(c.numbersFrom, " and ")+" gives it")
		}
		act.note("The key's plan is unknown. This replaces whichever it is on: %s.", strings.Join(names, "; "))
	case plan == planLastRefused:
		act.note("This replaces the key's plan, which at its last refusal was %s.", c.describePlan(plans[0]))
	case isLess(plans[0]):
		act.note("That is less than the key had: %s.", c.describePlan(plans[0]))
	}
}
