package rules

import (
	"maps"
	"slices"
	"strings"
)

// Why says whether a rule of the set covers a request, and for what reason. It
// quotes no value that may be a secret, from the request or from the policy.
func (s *Set) Why(rule *Rule, r *Request) (covered bool, why string) {
	v := s.view(r)
	switch {
	case !rule.match.covers(&v):
		return false, rule.match.whyNot(&v)
	case rule.except.singlesOut(&v):
		return false, "excepted: " + rule.except.why(&v, true)
	case rule.match == nil:
		return true, "it covers every request"
	}
	return true, rule.match.why(&v, false)
}

// why describes the first clause that holds.
func (s selector) why(v *view, strictly bool) string {
	var reasons []string
	if i := slices.IndexFunc(s, func(c clause) bool { return selector{c}.holds(v, strictly) }); i >= 0 {
		for j := range s[i] {
			reasons = append(reasons, s[i][j].describe(v, true))
		}
	}
	return strings.Join(reasons, ", and ")
}

// whyNot describes the first condition of each clause that fails.
func (s selector) whyNot(v *view) string {
	var reasons []string
	for _, c := range s[:min(len(s), mostDescribed)] {
		if i := slices.IndexFunc(c, func(one condition) bool { return !one.holds(v, false) }); i >= 0 {
			reasons = append(reasons, c[i].describe(v, false))
		}
	}
	return strings.Join(slices.Compact(reasons), "; ")
}

const mostDescribed = 4

func (c *condition) describe(v *view, holds bool) string {
	name, verb := c.attribute.text, " is not "
	if holds {
		verb = " is "
	}
	var listed []string
	switch kind := c.attribute.kind; {
	case v.values(&c.attribute, nil)[0] == "" && !holds:
		return "the request has no " + name
	case kind == attrPath:
		verb = " does not match "
		if holds {
			verb = " matches "
		}
		for _, p := range c.paths {
			if !holds || p.matches(v.path) || slices.ContainsFunc(v.otherPaths, p.matches) {
				listed = append(listed, p.String())
			}
		}
	case kind == attrMethod, kind == attrHost:
		listed = slices.Sorted(maps.Keys(c.exact))
		for _, g := range c.globs {
			listed = append(listed, strings.Join(g, "*"))
		}
	default:
		return name + verb + "among those listed"
	}
	if len(listed) > mostDescribed {
		listed = append(listed[:mostDescribed], "others")
	}
	return name + verb + printable(strings.Join(listed, " or "))
}

// String writes the pattern as it is compared.
func (p *pathPattern) String() string {
	runs := make([]string, len(p.runs))
	for i, run := range p.runs {
		for _, part := range run {
			if runs[i] += part.text; part.name != "" {
				runs[i] += "{" + part.name + "}"
			}
		}
	}
	return strings.Join(runs, "*")
}
