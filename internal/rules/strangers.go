package rules

import "slices"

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
	// A rule that admits nothing counts only if it exempts known callers, or matches only
	// unknown ones.
	return r.numbersFrom != nil && r.numbersFrom.units != nil && r.numbersFrom.units.isVouchedFor() ||
		anyCondition(slices.Concat(r.except.clauses, r.overridden.clauses), (*condition).picksKnownCallers) ||
		anyCondition(r.match, func(c *condition) bool { return c.attribute.isVouchedFor() && c.exact.has("") })
}

// picksKnownCallers is false for a pattern such as "*" or "sk-*", which a made-up key can match.
func (c *condition) picksKnownCallers() bool {
	return !c.exact.has("") && (c.attribute.isVouchedFor() || c.attribute.namesCaller() && c.globs == nil)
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

// isVouchedFor reports whether only a known caller can have the attribute.
func (a *attribute) isVouchedFor() bool {
	return a.kind == attrJWT || a.table != nil && a.namesCaller()
}

// namesCaller reports an attribute that can say who is calling, unlike a path or a model.
func (a *attribute) namesCaller() bool {
	return slices.Contains([]attributeKind{attrIP, attrBearer, attrJWT, attrHeader, attrCookie, attrQuery}, a.source().kind)
}
