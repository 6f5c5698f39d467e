package engine

import (
	"time"

	"github.com/headgate/headgate/internal/rules"
)

// TableNotLoaded is the reason for refusing a request that needs a table which has
// yet to load for the first time.
const TableNotLoaded = "table_not_loaded"

// hasTables reports whether the tables that the enforced rules need have loaded. If not,
// it refuses the request and charges nothing. Going on without a table would treat every
// customer as an unknown key.
func (v *Verdict) hasTables() bool {
	for i := range v.Skipped {
		if m := &v.Skipped[i]; m.Standing == rules.NeedsTable && m.Mode == rules.Enforce && !v.passesOver(m.Rule) {
			v.Answer, v.Name = Answer{Reason: TableNotLoaded, RetryAfter: time.Second}, m.Rule.Name
			for j := range v.Rules {
				v.Skipped = append(v.Skipped, v.Rules[j].Match)
			}
			v.Rules = v.Rules[:0]
			return false
		}
	}
	return true
}
