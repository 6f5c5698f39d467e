package replay

import "time"

// A Result is what a policy would have done to the logged requests.
type Result struct {
	Input
	Policy   Policy `json:"policy"`
	Admitted int64  `json:"admitted"`
	Refused  int64  `json:"refused"`
	// RefusedBySeveral counts the requests that more than one enforced rule refused.
	RefusedBySeveral int64 `json:"refused_by_several"`
	// Malformed requests get a 400, because their key or cost cannot be read.
	Malformed int64 `json:"malformed"`
	// Units is set if the log has costs that some rule charges.
	Units    *Units            `json:"units,omitempty"`
	Affected *Affected[Client] `json:"affected,omitempty"`
	Rules    []RuleResult      `json:"rules"`
	Against  *Change           `json:"against,omitempty"`
	// Chart has a series of requests for the whole policy, then one of units for each rule.
	Chart *Chart `json:"-"`
}

// A RuleResult is one rule's part. A request that two rules refuse counts under both.
type RuleResult struct {
	Terms
	// Judged is false for a rule that is off or that a log cannot test.
	Judged  bool  `json:"judged"`
	Matched int64 `json:"matched"`
	// RefusedByOthers counts the requests that fit this rule and that another refused.
	RefusedByOthers int64 `json:"refused_by_others"`
	// Refusals is, for a shadow rule, what it would have refused.
	Refusals
	Delays
	// Overage is the units that a soft rule admitted past its limit.
	Overage int64 `json:"overage,omitempty"`
	// Shares is set under fair_by.
	Shares *Shares `json:"shares,omitempty"`
}

// Refusals is what one limit refused, and whom.
type Refusals struct {
	Keys        int      `json:"keys"`
	Refused     int64    `json:"refused"`
	KeysRefused int      `json:"keys_refused"`
	Clients     []Client `json:"clients"`
	// Shared is set if the keys are not clients: there is one for everybody, or one for each path, say.
	Shared bool `json:"shared,omitempty"`
	// Affected is set if the keys are shared and the log names its clients.
	Affected *Affected[Client] `json:"affected,omitempty"`
	// Units is set if requests have costs.
	Units *Units `json:"units,omitempty"`
}

// Delays describes the waits in a leaky bucket's queue. The mean is of the requests that waited.
type Delays struct {
	Delayed     int64   `json:"delayed"`
	MeanDelayMS float64 `json:"mean_delay_ms"`
	MaxDelayMS  float64 `json:"max_delay_ms"`
}

func (d *Delays) add(delay time.Duration) {
	if delay > 0 {
		ms := float64(delay) / float64(time.Millisecond)
		d.Delayed++
		d.MeanDelayMS += (ms - d.MeanDelayMS) / float64(d.Delayed)
		d.MaxDelayMS = max(d.MaxDelayMS, ms)
	}
}

// A Change compares a policy, request by request, with an older one.
type Change struct {
	// Policy, PolicyRules and Refused are the older policy's.
	Policy        Policy  `json:"policy"`
	PolicyRules   []Terms `json:"policy_rules"`
	Refused       int64   `json:"refused"`
	NewlyRefused  int64   `json:"newly_refused"`
	NewlyAdmitted int64   `json:"newly_admitted"`
	// Affected is whom the whole policy newly refuses.
	Affected *Affected[Client] `json:"affected,omitempty"`
	// Rules lists the rules that refuse what the older policy admitted.
	Rules []RuleChange `json:"rules"`
}

// A RuleChange is whom one rule newly refuses. Affected is as in [Refusals].
type RuleChange struct {
	Name         string            `json:"name"`
	NewlyRefused int64             `json:"newly_refused"`
	Keys         int               `json:"keys"`
	Clients      []Client          `json:"clients"`
	Affected     *Affected[Client] `json:"affected,omitempty"`
}
