package rules

import (
	"slices"

	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/yamlfile"
)

func readTolerance(v yamlfile.Value) float64 {
	return yamlfile.As(v, limits.ToleranceForm, 0, limits.ParseTolerance)
}

// warnOfTolerance warns unless the tolerance can act under the rule's numbers, an override's or an attribute's.
func (r *Rule) warnOfTolerance(v yamlfile.Value, numbers draft) {
	if numbers.broken || numbers.Tolerance == 0 {
		return
	}
	acts := func(o override) bool {
		spec := limits.SpecOf(o.limit)
		return spec.Tolerance > 0 && spec.WhyExact(r.cost.fixed) == ""
	}
	switch why := numbers.WhyExact(r.cost.fixed); {
	case why != "" && !slices.ContainsFunc(r.overrides, acts) && (r.numbersFrom == nil || numbers.PerNode || r.HoldsSlot() || r.Paces()):
		v.Warnf("%s", why)
	case numbers.Algorithm == limits.SlidingLog && r.NeedsEnd():
		v.Warnf("has no effect on a sliding_log whose cost is corrected after the response; use sliding_counter")
	}
}
