package replay

import (
	"strings"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

// A Policy identifies a policy that was tested.
type Policy struct {
	Name string `json:"name"`
	// Version is a short hash of the file.
	Version string `json:"version"`
}

// Terms is what a rule says. Its text is printable, and masked as a [Client]'s key is.
type Terms struct {
	Name      string `json:"name"`
	Algorithm string `json:"algorithm"`
	Numbers
	Mode   string   `json:"mode"`
	Match  string   `json:"match,omitempty"`
	Except string   `json:"except,omitempty"`
	Key    []string `json:"key"`
	Cost   string   `json:"cost,omitempty"`
	// CostFromResponse would replace Cost, but a log has no responses.
	CostFromResponse string `json:"cost_from_response,omitempty"`
	// MaxDelayLimitMS is the rule's max_delay, and not a delay that was seen.
	MaxDelayLimitMS int64      `json:"max_delay_limit_ms,omitempty"`
	CountStatus     []int      `json:"count_status,omitempty"`
	BlockForMS      int64      `json:"block_for_ms,omitempty"`
	Overrides       []Override `json:"overrides,omitempty"`
	RuleFields

	Anchor string   `json:"anchor,omitempty"`
	Meter  bool     `json:"meter,omitempty"`
	Notify []string `json:"notify,omitempty"`
}

// Numbers holds those of a limit's numbers that its algorithm has.
type Numbers struct {
	Rate string `json:"rate,omitempty"`
	// Timezone is that of a window that follows the calendar.
	Timezone string `json:"timezone,omitempty"`
	Burst    *int64 `json:"burst,omitempty"`
	Queue    *int64 `json:"queue,omitempty"`
	Max      *int64 `json:"max,omitempty"`
	Soft     bool   `json:"soft,omitempty"`
}

// An Override gives some of a rule's requests other numbers, or no limit.
type Override struct {
	Match string `json:"match"`
	Numbers
	Unlimited bool `json:"unlimited,omitempty"`
}

func numbersOf(limit headgate.Limit) Numbers {
	n := Numbers{Rate: limit.Rate().String(), Soft: limit.IsSoft()}
	if _, zone := limit.Rate().Calendar(); zone != nil {
		n.Timezone = zone.String()
	}
	switch limit.Algorithm() {
	case "token_bucket":
		n.Burst = new(limit.Capacity())
	case "leaky_bucket":
		n.Queue = new(max(limit.Capacity()-1, 0))
	case "concurrency":
		n = Numbers{Max: new(limit.Capacity())}
	}
	return n
}

func (o *Options) terms(rule *rules.Rule) Terms {
	d := rule.Describe(o.show)
	t := Terms{
		Name: rule.Name, Algorithm: rule.Limit.Algorithm(), Numbers: numbersOf(rule.Limit), Mode: rule.Mode.String(),
		Match: Printable(d.Match), Except: Printable(d.Except), Key: allPrintable(rule.KeyAttributes()), Cost: Printable(d.Cost),
		MaxDelayLimitMS: rule.MaxDelay.Milliseconds(), CountStatus: rule.CountStatus, BlockForMS: rule.BlockFor.Milliseconds(),
	}
	t.RuleFields = ruleFieldsOf(rule)
	t.CostFromResponse = Printable(strings.Join(rule.CostFromResponse.Terms(), " + "))
	t.Anchor, t.Meter = Printable(d.Anchor), rule.Metered()
	t.Notify = rule.NotifyTexts()
	for _, override := range d.Overrides {
		described := Override{Match: Printable(override.Match), Unlimited: override.Unlimited}
		if !override.Unlimited {
			described.Numbers = numbersOf(override.Limit)
		}
		t.Overrides = append(t.Overrides, described)
	}
	return t
}

// costSource says where a rule's costs come from, given the log's own. It is empty if every request costs 1.
func (t *Terms) costSource(logged string) string {
	switch t.Cost {
	case "":
		return logged
	case "1":
		return ""
	}
	return "cost: " + t.Cost
}

func allPrintable(texts []string) []string {
	printable := make([]string, len(texts))
	for i, text := range texts {
		printable[i] = Printable(text)
	}
	return printable
}
