package admin

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// locate finds the counter of a key that is given outright.
func (f *survey) locate(rule ops.RuleInfo, key []string) (counter, error) {
	switch {
	case rule.Kind == ops.Shedder:
		return counter{}, bad("rule", "%s is a shedder, which has a mode and no keys", rule.Name)
	case rule.Kind == ops.EnvoyRule:
		return f.locateDescriptor(rule, strings.Join(key, ","))
	case len(rule.Key) == 0 && len(key) > 0:
		return counter{}, bad("key", "the rule %s has one counter for everybody; leave the key out to act on that", rule.Name)
	case len(rule.Key) != len(key):
		return counter{}, bad("key", "the rule %s takes a value for each of [%s], found %d", rule.Name, strings.Join(rule.Key, ", "), len(key))
	}
	set, err := f.policyWith(rule)
	if err != nil {
		return counter{}, err
	}
	m, err := set.MatchKey(rule.Name, key, &rules.Request{})
	if err != nil {
		return counter{}, err
	}
	if m.KeyMissing {
		return counter{}, bad("key", "must not be blank")
	}
	c := f.counterOfMatch(set, &m, key, &rules.Request{})
	c.neverCounted = set.NeverCounts(m.Rule, key)
	if i := slices.Index(rule.Key, "ip"); i >= 0 {
		network, ok := rules.ParseNetwork(key[i])
		switch {
		case ok && network.Bits() < set.NetworkUnder(rule.KeyForm, network.Addr()).Bits():
			return counter{}, errNetworkAsKey
		case !ok && looksLikeAddress(key[i]) && !f.inUse(c):
			return counter{}, errBrokenAddress
		}
	}
	return c, nil
}

// locateKeyless finds the counter of the requests from addr that lack the rule's key.
func (f *survey) locateKeyless(rule ops.RuleInfo, addr netip.Addr) (c counter, ok bool) {
	if rule.Kind != ops.PolicyRule || len(rule.Key) == 0 {
		return counter{}, false
	}
	set, err := f.policyWith(rule)
	if err != nil {
		return counter{}, false
	}
	request := &rules.Request{IP: addr}
	m, err := set.MatchKey(rule.Name, nil, request)
	if err != nil || !m.KeyMissing || m.Standing == rules.Skipped || m.Standing == rules.Keyless {
		return counter{}, false
	}
	c = f.counterOfMatch(set, &m, make([]string, len(rule.Key)), request)
	// What another node's rule does without a key shows only in its counter.
	return c, set == f.policy || f.inUse(c)
}

func (f *survey) counterOfMatch(set *rules.Set, m *rules.Match, key []string, request *rules.Request) counter {
	c := f.counterOf(f.Agent.Subject(ops.Counter{
		Rule: m.Rule.OperatorName(), Keyspace: m.Rule, Key: m.Key, Limit: m.Limit, Special: m.Override > 0 || m.FromAttributes != 0, Exempt: m.Standing == rules.Unlimited,
	}))
	if set == f.policy {
		c.setOtherPlans(append(ops.NumbersOf(set.OtherPlans(m, key, request)), new(ops.LimitOf(m.Limit).Numbers)))
		if !set.LacksNumbers(m, key, request) && len(c.numbersFrom) > 0 {
			// The key itself gives the numbers, so those of its last refusal do not matter.
			c.Limit, c.numbersFrom, c.source = ops.LimitOf(m.Limit), nil, m.WhyNumbers()
			if m.FromAttributes&^rules.BurstNumber != 0 {
				c.otherPlans = nil
			}
		}
	}
	return c
}

// policyWith returns this node's policy if it has the rule, and else one that
// builds keys as that rule of another node does.
func (f *survey) policyWith(rule ops.RuleInfo) (*rules.Set, error) {
	if f.policy.Rule(rule.Name) != nil {
		return f.policy, nil
	}
	stated := map[string]any{"name": rule.Name, "rate": "1/s"}
	if len(rule.Key) > 0 {
		stated["key"] = rule.Key
		form, _ := json.Marshal(rule.KeyForm) // its names are the policy's
		_ = json.Unmarshal(form, &stated)
	}
	text, _ := json.Marshal(map[string]any{"version": 1, "rules": []any{stated}}) // of strings alone
	set, err := rules.Parse(rule.Name, text)
	if err != nil {
		return nil, bad("key", "only other nodes have the rule %s; give the id under which the key is listed", rule.Name)
	}
	return set, nil
}

func (f *survey) locateDescriptor(rule ops.RuleInfo, descriptor string) (counter, error) {
	if f.LocateEnvoy != nil {
		if found, ok := f.LocateEnvoy(descriptor); ok && found.Rule == rule.Name {
			return f.counterOf(f.Agent.Subject(found)), nil
		}
	}
	return counter{}, bad("key", "must be a descriptor of the rule %s in this node's Envoy config, written DOMAIN,KEY=VALUE,KEY=VALUE; "+
		"or give the id under which it is listed", rule.Name)
}
