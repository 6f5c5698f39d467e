package rules

import (
	"slices"
	"strings"
)

// RefusesStrangers reports whether some enforced rule turns away callers that the
// policy does not know. It does not ask whether the rule covers every path.
func (s *Set) RefusesStrangers() bool { return slices.ContainsFunc(s.Rules, (*Rule).refusesStrangers) }

func (r *Rule) refusesStrangers() bool {
	switch {
	case r.Mode != Enforce:
		return false
	// A key that is taken from the request as it stands can be made up.
	case r.onMissingKey == refuseRequest && slices.ContainsFunc(r.key, (*attribute).isVouchedFor):
		return true
	case r.Limit.Capacity() > 0:
		return false
	}
	// A rule that admits nothing must spare those it knows, or single out those it does not.
	return anyCondition(slices.Concat(r.except.clauses, r.overridden.clauses), func(c *condition) bool { return c.attribute.namesCaller() }) ||
		anyCondition(r.match, func(c *condition) bool { return c.attribute.isVouchedFor() && c.exact.has("") })
}

func anyCondition(clauses []clause, holds func(*condition) bool) bool {
	for _, c := range clauses {
		for i := range c {
			if holds(&c[i]) {
				return true
			}
		}
	}
	return false
}

// isVouchedFor reports an attribute that only a known caller has.
func (a *attribute) isVouchedFor() bool {
	return strings.HasPrefix(a.text, "jwt.") || strings.HasPrefix(a.text, "table.") && a.namesCaller()
}

// namesCaller reports an attribute that can say who is calling, unlike a path or a model.
func (a *attribute) namesCaller() bool {
	family, _, _ := strings.Cut(a.text, ".")
	return slices.Contains([]string{"ip", "bearer", "jwt", "header", "cookie", "query", "table"}, family)
}
