package engine

import (
	"time"

	"github.com/headgate/headgate/internal/rules"
)

// TableNotLoaded is the reason for refusing a request that needs a table which has
// yet to load for the first time.
const TableNotLoaded = "table_not_loaded"

// hasTables is false, and refuses the request uncharged, if an enforced rule needs
// such a table. To go on without it would treat every customer as a stranger.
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
