package rules

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/headgate/headgate"
)

// maxPlans bounds a list of plans, which people read.
const maxPlans = 8

// A Plan is the numbers that a rule or one of its overrides gives a key.
type Plan struct {
	Limit     headgate.Limit
	Unlimited bool
}

// Plans lists the first few different plans of the rule's overrides.
func (r *Rule) Plans() []Plan { return r.plans().all }

// rulePlans is worked out once for a rule, and only if somebody asks.
type rulePlans struct {
	all []Plan
	// beyondKey holds the positions of the overrides' clauses that read more than the key.
	beyondKey []int
}

func (r *Rule) listPlans() (plans rulePlans) {
	for i := range r.overrides {
		plans.all = appendPlan(plans.all, &r.overrides[i])
	}
	for id, c := range r.overridden.clauses {
		if slices.ContainsFunc(c, func(one condition) bool { return !hasAttribute(r.key, one.attribute) }) {
			plans.beyondKey = append(plans.beyondKey, id)
		}
	}
	return plans
}

func appendPlan(plans []Plan, o *override) []Plan {
	plan := Plan{Limit: o.limit}
	if o.unlimited {
		plan = Plan{Unlimited: true}
	}
	if len(plans) == maxPlans || slices.Contains(plans, plan) {
		return plans
	}
	return append(plans, plan)
}

// OtherPlans returns the plans that a request with this key could be on in place
// of m's, which [Set.MatchKey] found for the same key and r. They are those of
// the overrides that read a part of the request that r does not describe.
func (s *Set) OtherPlans(m *Match, key []string, r *Request) (plans []Plan) {
	v, list := s.attributesOfKey(m.Rule, key, r), &m.Rule.overridden
	for _, id := range m.Rule.plans().beyondKey {
		i := int(list.owners[id].selector)
		if m.Override > 0 && i+1 >= m.Override || len(plans) == maxPlans {
			break
		}
		o := &m.Rule.overrides[i]
		same := o.unlimited == (m.Standing == Unlimited) && (o.unlimited || o.limit == m.Limit)
		if !same && list.clauses[id].mayHold(v, everyValue) {
			plans = appendPlan(plans, o)
		}
	}
	return plans
}

// NeverCounts says why no request with this key comes under the rule, or is
// empty if one can. It quotes nothing of the key.
func (s *Set) NeverCounts(rule *Rule, key []string) (why string) {
	v := s.attributesOfKey(rule, key, &Request{})
	if !ParseAddr(v.request.Client).IsValid() {
		v.request.IP = netip.Addr{} // the addresses of a network may differ in this
	}
	for _, c := range rule.except.clauses {
		if !slices.ContainsFunc(c, func(one condition) bool { return !v.knows(one.attribute) }) && c.holds(v, everyValue) {
			return "its except lists it"
		}
	}
	if rule.match != nil && !slices.ContainsFunc(rule.match, func(c clause) bool { return c.mayHold(v, anyValue) }) {
		return "its match leaves it out"
	}
	return ""
}

func (s *Set) attributesOfKey(rule *Rule, key []string, r *Request) *Attributes {
	v := s.Attributes(new(*r))
	if len(key) == len(rule.key) {
		v.request.pin(rule.key, key)
		v.pinned, v.pinnedValues = rule.key, key
	}
	return &v
}

// mayHold reports whether the clause holds for some request of which v tells a part.
func (c clause) mayHold(v *Attributes, q quantifier) bool {
	return !slices.ContainsFunc(c, func(one condition) bool { return v.knows(one.attribute) && !one.holds(v, q) })
}

// knows tells an attribute that is absent from one that the caller has not described.
func (v *Attributes) knows(a *attribute) bool {
	r, described := v.request, false
	switch a.kind {
	case attrIP:
		return r.IP.IsValid()
	case attrPath, attrQuery:
		described = r.Path != "" || r.Query != ""
	case attrMethod:
		described = r.Method != ""
	case attrHost:
		described = r.Host != ""
	case attrHeader, attrCookie, attrBearer:
		described = r.Header != nil
	case attrJWT:
		described = v.knows(v.set.jwt.from)
	case attrBodyBytes, attrJSON, attrForm:
		described = r.Body != nil
	case attrCaller:
		described = r.Attrs != nil
	case attrTable:
		described = v.knows(a.table.by)
	}
	return described || hasAttribute(v.pinned, a)
}

func hasAttribute(among []*attribute, a *attribute) bool {
	return slices.ContainsFunc(among, func(other *attribute) bool { return other.text == a.text })
}

// ParseNetwork reads a network, or an address in any form that [ParseAddr] takes.
func ParseNetwork(text string) (netip.Prefix, bool) {
	if addr := ParseAddr(text); addr.IsValid() && !strings.Contains(text, "/") {
		return netip.PrefixFrom(addr, addr.BitLen()), true
	}
	return parsePrefix(strings.TrimSpace(text))
}

// CountedNetwork returns the addresses that share a counter with addr.
func (s *Set) CountedNetwork(addr netip.Addr) netip.Prefix { return s.NetworkUnder(KeyForm{}, addr) }
