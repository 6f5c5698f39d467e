package replay

import (
	"strings"

	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/rules"
)

// RuleFields is the part of [Terms] that says where a rule's numbers come from, how
// its keys are formed and how its lockouts rise.
type RuleFields struct {
	// NumbersFrom has the attribute that gives each of rate, burst and max, where there is one.
	NumbersFrom map[string]string `json:"numbers_from,omitempty"`
	rules.KeyForm
	// LaterBlocksMS has the lengths of the lockouts after a key's first.
	LaterBlocksMS  []int64 `json:"later_blocks_ms,omitempty"`
	ForgiveAfterMS int64   `json:"forgive_after_ms,omitempty"`
}

func ruleFieldsOf(rule *rules.Rule) RuleFields {
	f := RuleFields{KeyForm: rule.KeyForm}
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

// noteNumbers says where the log could not give a rule the numbers that it reads from attributes.
func (in *Input) noteNumbers(policy *rules.Set, rule *rules.Rule, unreadable int64, s *accesslog.Summary) {
	if names := absent(policy.SourcesOf(rule.NumberAttributes()), s); names != "" {
		in.notef("Rule %q cannot be judged fully: it takes numbers from %s, which is not in the log, so its own were used.", rule.Name, names)
	}
	if unreadable > 0 {
		in.notef("Rule %q used its own numbers for %s, as %s could not be read.",
			rule.Name, Count(unreadable, "request"), Printable(strings.Join(rule.NumberAttributes(), " or ")))
	}
}
