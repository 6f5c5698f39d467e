package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate/headgate"
)

// A Description is the parts of a rule that have no exported field, as text for a report.
type Description struct {
	// Match and Except read like "path /api/* and method GET, HEAD". Each is empty if the rule has none.
	Match, Except string
	// Cost is the stated cost, such as "attr.tokens + 5", or empty.
	Cost      string
	Overrides []DescribedOverride
	// Anchor is the attribute that starts each window, or empty.
	Anchor string
}

// A DescribedOverride is other numbers, and the requests that get them.
type DescribedOverride struct {
	Match     string
	Limit     headgate.Limit
	Unlimited bool
}

// Describe passes each value that may be a secret through show, such as [Mask].
func (r *Rule) Describe(show func(string) string) Description {
	d := Description{Match: r.match.text(show), Except: selector(r.except.clauses).text(show)}
	d.Anchor = r.AnchorAttribute()
	parts := r.CostAttributes()
	if r.cost.stated && (r.cost.fixed > 0 || len(parts) == 0) {
		parts = append(parts, strconv.FormatInt(r.cost.fixed, 10))
	}
	if d.Cost = strings.Join(parts, " + "); r.cost.weighted != nil {
		d.Cost = strings.Join(r.cost.weighted.terms(), " + ")
	}
	for i, match := range r.overridden.split() {
		o := r.overrides[i]
		d.Overrides = append(d.Overrides, DescribedOverride{match.text(show), o.limit, o.unlimited})
	}
	return d
}

func (s selector) text(show func(string) string) string {
	clauses := make([]string, len(s))
	for i, c := range s {
		conditions := make([]string, len(c))
		for j := range c {
			conditions[j] = c[j].attribute.text + " " + joinSome(c[j].listed(show), ", ")
		}
		clauses[i] = strings.Join(conditions, " and ")
	}
	return joinSome(clauses, "; or ")
}

// listed returns the values that the condition accepts, as they are compared.
func (c *condition) listed(show func(string) string) []string {
	values := slices.Sorted(slices.Values(c.exact.list))
	for _, id := range c.globs {
		values = append(values, c.attribute.globs.Pattern(id).String())
	}
	for i, value := range values {
		switch kind := c.attribute.kind; {
		case value == "":
			values[i] = `""`
		case value != "*" && kind != attrMethod && kind != attrHost:
			values[i] = show(value)
		}
	}
	for _, p := range c.paths {
		values = append(values, p.String())
	}
	for _, network := range c.addresses {
		values = append(values, network.String())
	}
	return slices.Compact(values)
}

// joinSome joins the start of a long list, and counts the rest.
func joinSome(items []string, separator string) string {
	const most = 12
	if len(items) <= most {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%s%d more", strings.Join(items[:most], separator), separator, len(items)-most)
}

// FormatKey is [Rule.MaskKey] with show in place of [Mask].
func (r *Rule) FormatKey(key string, show func(string) string) string { return r.showKey(key, show) }

// SharesCounters reports whether nothing in the rule's key, nor a fair_by, tells one client from another.
func (r *Rule) SharesCounters() bool {
	return r.fair == nil && !slices.ContainsFunc(r.key, func(a *attribute) bool {
		return a.kind != attrPath && a.kind != attrMethod && a.kind != attrHost
	})
}

// AddressKey returns the key that a rule with "key: ip" would count the request under.
func (s *Set) AddressKey(r *Request) string {
	v := s.Attributes(r)
	return v.addressKey()
}

// CostUnder returns what the request costs under a rule that covers it. A
// [Match] has no cost if its standing was settled before the cost was read.
func (s *Set) CostUnder(rule *Rule, r *Request) int64 {
	v, m := s.Attributes(r), Match{Rule: rule}
	rule.match.covers(&v) // for path.NAME
	if m.readCost(&v); m.Standing == Malformed {
		return 1
	}
	return m.Cost
}
