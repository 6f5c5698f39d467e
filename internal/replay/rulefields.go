package replay

import (
	"strings"

	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/rules"
)

// RuleFields is the part of [Terms] that says where a rule's numbers come from, how
// its keys are formed, how its lockouts rise and how a fleet shares it.
type RuleFields struct {
	// Scope is "node" if each node counts alone. Tolerance is a share of the capacity, such as "5%".
	Scope     string `json:"scope,omitempty"`
	Tolerance string `json:"tolerance,omitempty"`
	// NumbersFrom has the attribute that gives each of rate, burst, max and weight, where there is one.
	NumbersFrom map[string]string `json:"numbers_from,omitempty"`
	rules.KeyForm
	FairBy string `json:"fair_by,omitempty"`
	// LaterBlocksMS has the lengths of the lockouts after a key's first.
	LaterBlocksMS  []int64 `json:"later_blocks_ms,omitempty"`
	ForgiveAfterMS int64   `json:"forgive_after_ms,omitempty"`
}

func ruleFieldsOf(rule *rules.Rule) RuleFields {
	f := RuleFields{KeyForm: rule.KeyForm, FairBy: Printable(rule.FairBy())}
	if rule.Limit.IsPerNode() {
		f.Scope = "node"
	}
	if share := rule.Limit.Tolerance(); share > 0 {
		f.Tolerance = limits.FormatTolerance(share)
	}
	for _, source := range rule.NumberSources() {
		if f.NumbersFrom == nil {
			f.NumbersFrom = map[string]string{}
		}
		f.NumbersFrom[source.Number.String()] = Printable(source.Attribute)
	}
	if rising := rule.Rising; rising != nil {
		for _, length := range rising.Lengths[1:] {
			f.LaterBlocksMS = append(f.LaterBlocksMS, length.Milliseconds())
		}
		f.ForgiveAfterMS = rising.ForgiveAfter.Milliseconds()
	}
	return f
}

// noteFleet says where a fleet would admit more than a replay, which is one node with exact counts.
func (in *Input) noteFleet(rule *rules.Rule) {
	switch limit := rule.Limit; {
	case limit.IsPerNode():
		in.notef("Rule %q has scope: node, and was counted as if one node got all these requests. Nodes that divide them refuse fewer.", rule.Name)
	case limit.Tolerance() > 0:
		in.notef("Rule %q was counted exactly, as its tolerance plays no part in a replay. A fleet may admit up to %s of its capacity more.",
			rule.Name, limits.FormatTolerance(limit.Tolerance()))
	}
}

// noteNumbers says where the log could not give a rule the numbers that it reads from attributes.
func (in *Input) noteNumbers(policy *rules.Set, rule *rules.Rule, unreadable int64, s *accesslog.Summary) {
	if names := absent(policy.SourcesOf(rule.NumberAttributes()), s); names != "" {
		in.notef("Rule %q cannot be judged fully: it takes numbers from %s, which is not in the log, so its own were used.", rule.Name, names)
	}
	if by := rule.FairBy(); by != "" && absent([]string{by}, s) != "" {
		in.notef("Rule %q cannot be judged fully: it is shared by %s, which is not in the log, so all requests were one tenant's.", rule.Name, Printable(by))
	}
	if unreadable > 0 {
		in.notef("Rule %q used its own numbers for %s, as %s could not be read.",
			rule.Name, Count(unreadable, "request"), Printable(strings.Join(rule.NumberAttributes(), " or ")))
	}
}
