package admin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/jsonapi"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// fromOperator is the [Finding.Source] of numbers that a live change has replaced.
const fromOperator = "from an operator's override"

// inspect reads a counter, as a request of cost 1 would find it.
func (f *survey) inspect(c counter) (Finding, error) {
	stated, err := c.Limit.Build()
	if err != nil {
		return Finding{}, fmt.Errorf("the limit of the rule %s cannot be used on this node: %w", c.Rule, err)
	}
	rule, _ := f.rule(c.Rule)
	rule.Name = c.Rule // even if no node has it any more
	mode, effect := f.modeOf(rule), f.Agent.Snapshot().OnSubject(c.Subject, stated)
	finding := f.finding(c.Subject, whyCounted(rule, c), mode)
	finding.Partial, finding.Source = c.partial, c.source
	if effect.Renumbered || effect.Unlimited {
		finding.Source = fromOperator
	}
	switch last := f.refusalsOf(c.Subject); {
	case mode == rules.Off:
		finding.pass("the rule is off")
		return finding, nil
	case c.Tenant:
		finding.judgeTenant(c.Limit, effect)
		return finding, nil
	case c.neverCounted != "":
		finding.Matched, finding.Why = false, "it never counts this key, as "+c.neverCounted
		finding.Allowed, finding.Verdict = true, "does not match"
		return finding, nil
	case last != nil && last.Reason == engine.MissingKey:
		finding.judge(c.Limit, engine.Answer{Reason: engine.MissingKey})
		return finding, nil
	case effect.Unlimited, c.Exempt() && !effect.Renumbered && effect.BlockedFor == 0:
		finding.pass("the key is unlimited")
	case f.isElsewhere(c) && effect.BlockedFor == 0:
		finding.Allowed, finding.Undecided = true, true
		finding.Verdict = "counts on each node alone, and another node has this key's counter"
		return finding, nil
	default:
		if f.isPerNode(c) {
			finding.Why += "; each node counts alone, and these are this node's figures"
		}
		decision := c.Peek(f.ctx, f.Engine.Limiter(), effect.Limit)
		finding.judge(ops.LimitOf(effect.Limit), engine.AnswerOf(&decision, effect.BlockedFor))
	}
	if c.hasPlans() && !effect.Unlimited && !effect.Renumbered {
		err = f.comparePlans(c, &finding, effect.BlockedFor > 0)
	}
	return finding, err
}

// isPerNode reports a counter of which each node of the fleet has its own.
func (f *survey) isPerNode(c counter) bool { return c.Limit.PerNode && f.Agent.Shared() }

// isElsewhere reports such a counter that this node cannot find, as it lacks the key.
func (f *survey) isElsewhere(c counter) bool { return f.isPerNode(c) && !c.KnowsKey() }

func whyCounted(rule ops.RuleInfo, c counter) string {
	why := "it counts by " + strings.Join(rule.Key, " and ")
	switch {
	case rule.Kind != ops.PolicyRule:
		why = "it covers this key"
	case len(rule.Key) == 0:
		why = "it has one counter for everybody"
	case strings.HasSuffix(c.Masked, noKey):
		why = "it counts by address the requests that lack " + strings.Join(rule.Key, " or ")
	}
	if c.Special {
		why += ", and gives this key numbers of its own"
	}
	return why
}

func (f *survey) finding(s ops.Subject, why string, mode rules.Mode) Finding {
	finding := Finding{Rule: s.Rule, Matched: true, Why: why, Mode: mode.String(), Key: s.Masked, Tenant: s.Tenant, Refusals: f.refusalCount(s)}
	var changes []ops.Change
	for _, like := range []ops.Change{
		{Kind: ops.Mode, Rule: ops.Everything}, {Kind: ops.Mode, Rule: s.Rule},
		{Kind: ops.Block, Rule: s.Rule, Subject: s}, {Kind: ops.Override, Rule: s.Rule, Subject: s},
	} {
		if c, ok := f.Agent.Find(like); ok {
			changes = append(changes, c)
		}
	}
	if finding.Changes = f.render(f.nodes, changes...); f.isListed(s) {
		finding.ID = s.ID()
	}
	return finding
}

func (r *Finding) pass(because string) { r.Allowed, r.Verdict = true, "admits: "+because }

func (r *Finding) judge(limit ops.StoredLimit, answer engine.Answer) {
	r.Allowed, r.Reason = answer.Allowed, answer.Reason
	if answer.Reason != engine.MissingKey {
		r.Usage = &Usage{
			Algorithm: limit.Algorithm, Limit: limit.String(), Capacity: limit.Capacity, Used: answer.Used, Remaining: answer.Remaining,
			RetryAfter: jsonapi.CeilMillis(answer.RetryAfter), ResetAfter: jsonapi.CeilMillis(answer.ResetAfter), Degraded: answer.Degraded,
		}
	}
	if r.Verdict = "admits"; answer.Allowed {
		if answer.Delay > 0 {
			r.Verdict += " after a wait of " + Span(answer.Delay)
		}
		if limit.Soft && answer.Used > limit.Capacity {
			r.Verdict += fmt.Sprintf(", and the key is %d over its soft limit", answer.Used-limit.Capacity)
		}
		return
	}
	if r.Verdict = "refuses: "; r.Mode == rules.Shadow.String() {
		r.Verdict = "would refuse, but is in shadow: "
	}
	switch {
	case answer.Reason == engine.Blocked && slices.ContainsFunc(r.Changes, func(c Change) bool { return c.Kind == ops.Block }):
		r.Verdict += "blocked by an operator, for " + Span(answer.RetryAfter)
	case answer.Reason == engine.Blocked:
		r.Verdict += "locked out for " + Span(answer.RetryAfter)
	case answer.Reason == engine.OverLimit:
		r.Verdict += "over the limit, with room again in " + Span(answer.RetryAfter)
	case answer.Reason == engine.NeverFits && limit.Capacity == 0:
		r.Verdict += "not allowed, as the limit is 0"
	case answer.Reason == engine.NeverFits:
		r.Verdict += "the request costs more than the limit ever allows"
	case answer.Reason == engine.MissingKey:
		r.Verdict += "the request has no key"
	default:
		r.Verdict += "the store is failing"
	}
}
