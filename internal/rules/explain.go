package rules

import (
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/yamlfile"
)

// Why says whether a rule of the policy covers the request, and for what reason. It
// quotes no value that may be a secret, from the request or from the policy.
func (v *Attributes) Why(rule *Rule) (covered bool, why string) {
	switch {
	case !rule.match.covers(v):
		return false, rule.match.whyNot(v)
	case rule.except.first(v) >= 0:
		return false, "excepted: " + selector(rule.except.clauses).why(v, everyValue)
	case rule.match == nil:
		return true, "it covers every request"
	}
	return true, rule.match.why(v, anyValue)
}

// why describes the first clause that holds.
func (s selector) why(v *Attributes, q quantifier) string {
	var reasons []string
	if i := slices.IndexFunc(s, func(c clause) bool { return c.holds(v, q) }); i >= 0 {
		for j := range s[i] {
			reasons = append(reasons, s[i][j].describe(v, true))
		}
	}
	return strings.Join(reasons, ", and ")
}

// whyNot describes the first condition of each clause that fails.
func (s selector) whyNot(v *Attributes) string {
	var reasons []string
	for _, c := range s[:min(len(s), mostDescribed)] {
		if i := slices.IndexFunc(c, func(one condition) bool { return !one.holds(v, anyValue) }); i >= 0 {
			reasons = append(reasons, c[i].describe(v, false))
		}
	}
	return strings.Join(slices.Compact(reasons), "; ")
}

const mostDescribed = 4

func (c *condition) describe(v *Attributes, holds bool) string {
	name, verb := c.attribute.text, " is not "
	if holds {
		verb = " is "
	}
	var listed []string
	switch kind := c.attribute.kind; {
	case v.get(c.attribute).first == "" && !holds:
		return "the request has no " + name
	case kind == attrPath:
		verb = " does not match "
		if holds {
			verb = " matches "
		}
		for _, p := range c.paths {
			if !holds || v.hasPath(p) {
				listed = append(listed, p.String())
			}
		}
	case kind == attrMethod, kind == attrHost:
		listed = slices.Sorted(slices.Values(c.exact.list))
		for _, id := range c.globs {
			listed = append(listed, c.attribute.globs.Pattern(id).String())
		}
	default:
		return name + verb + "among those listed"
	}
	if len(listed) > mostDescribed {
		listed = append(listed[:mostDescribed], "others")
	}
	return name + verb + yamlfile.Printable(strings.Join(listed, " or "))
}

func (v *Attributes) hasPath(p *pathPattern) bool {
	for i := range v.readings() {
		if v.firstPathMatch([]*pathPattern{p}, i) != nil {
			return true
		}
	}
	return false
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
