package admin

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/spelling"
)

func bad(field, format string, args ...any) error {
	return &rules.RequestError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

func (f *survey) rule(name string) (ops.RuleInfo, error) {
	names := make([]string, len(f.rules))
	for i, rule := range f.rules {
		if names[i] = rule.Name; rule.Name == name {
			return rule, nil
		}
	}
	return ops.RuleInfo{}, bad("rule", "no node has the rule %.130q%s", name, spelling.DidYouMean(name, names))
}

// listed returns the keys that were refused or have a change, in that order.
func (f *survey) listed() []ops.Subject {
	var subjects []ops.Subject
	for _, key := range f.top {
		subjects = append(subjects, key.Subject)
	}
	for _, c := range f.Agent.Snapshot().Changes() {
		if c.Kind != ops.Mode {
			subjects = append(subjects, c.Subject)
		}
	}
	return subjects
}

// one resolves a target to a key under a single rule.
func (f *survey) one(t Target, alternative string) (ops.Subject, error) {
	subjects, err := f.resolve(t, false)
	if err != nil {
		return ops.Subject{}, err
	}
	if len(subjects) > 1 {
		var names []string
		for _, s := range subjects[:min(len(subjects), 10)] {
			names = append(names, s.Rule)
		}
		return ops.Subject{}, bad("rule", "is required, as several count by such a key: give one of %s%s", strings.Join(names, ", "), alternative)
	}
	return subjects[0], nil
}

// some is one, unless every rule that counts by the key is asked for.
func (f *survey) some(t Target, allRules bool) ([]ops.Subject, error) {
	switch {
	case allRules && t.Rule != "":
		return nil, bad("all_rules", "cannot be given with rule")
	case allRules:
		return f.resolve(t, true)
	}
	subject, err := f.one(t, ", or all_rules")
	return []ops.Subject{subject}, err
}

// resolve returns at least one subject. Without a rule, a key stands for itself
// under every rule that counts by such a key. So does a listed one, if wide.
func (f *survey) resolve(t Target, wide bool) ([]ops.Subject, error) {
	switch {
	case t.ID != "" && len(t.Key) > 0:
		return nil, bad("id", "cannot be given with key")
	case slices.Contains(t.Key, ""):
		return nil, bad("key", "must not be empty")
	case t.ID != "":
		return f.fromList(t, wide, "id", func(s ops.Subject) bool { return strings.EqualFold(s.ID(), strings.TrimSpace(t.ID)) })
	case len(t.Key) == 1 && rules.LooksMasked(t.Key[0]):
		// Taken as a key of its own, it would seem to work and change nothing.
		return f.fromList(t, wide, "key", func(s ops.Subject) bool { return s.Masked == t.Key[0] })
	case t.Rule != "":
		rule, err := f.rule(t.Rule)
		if err != nil {
			return nil, err
		}
		subject, err := f.locate(rule, t.Key)
		return f.refresh(subject), err
	case len(t.Key) == 0:
		return nil, bad("key", "is required, or else the id under which it is listed")
	}
	var subjects []ops.Subject
	for _, rule := range f.rules {
		if subject, err := f.locate(rule, t.Key); err == nil && suits(rule, t.Key) {
			subjects = append(subjects, subject)
		}
	}
	if len(subjects) == 0 {
		return nil, bad("key", "no rule counts by such a key; give a value for each attribute of the rule's key")
	}
	return f.refresh(subjects...), nil
}

// suits keeps what is no address from the rules that count by address.
func suits(rule ops.RuleInfo, key []string) bool {
	i := slices.Index(rule.Key, "ip")
	if i < 0 {
		return true
	}
	_, err := netip.ParsePrefix(key[i])
	return err == nil || rules.ParseAddr(key[i]).IsValid()
}

func (f *survey) fromList(t Target, wide bool, field string, is func(ops.Subject) bool) ([]ops.Subject, error) {
	found := slices.DeleteFunc(f.listed(), func(s ops.Subject) bool { return !is(s) })
	if len(found) == 0 {
		return nil, bad(field, "is not among the keys that were refused in the last 15 minutes or have a change; give the key itself")
	}
	first := found[0]
	if slices.ContainsFunc(found, func(s ops.Subject) bool { return s.Digests[0] != first.Digests[0] }) {
		return nil, bad(field, "stands for several keys; give the id of one")
	}
	if t.Rule == first.Rule || t.Rule == "" && !wide && field == "id" {
		return f.refresh(first), nil
	}
	var subjects []ops.Subject
	if t.Rule == "" {
		subjects = append(subjects, first)
	} else if _, err := f.rule(t.Rule); err != nil {
		return nil, err
	}
	// A rule that no node has any more has no key, and so no like.
	home, _ := f.rule(first.Rule)
	for _, rule := range f.rules {
		alike := rule.Name != home.Name && len(home.Key) > 0 && slices.Equal(rule.Key, home.Key)
		if alike && (t.Rule == "" || t.Rule == rule.Name) {
			subjects = append(subjects, first.Under(rule))
		}
	}
	if len(subjects) == 0 {
		return nil, bad("rule", "%s does not count by the same key as %s, under which this one is listed", t.Rule, first.Rule)
	}
	return f.refresh(subjects...), nil
}

// refresh gives each subject the rule's present numbers, unless the key was last
// refused under others: a plan that depends on the request cannot be told from the key.
func (f *survey) refresh(subjects ...ops.Subject) []ops.Subject {
	for i := range subjects {
		s := &subjects[i]
		if last := f.refusalsOf(*s); last != nil && last.Special {
			s.Limit, s.Special = last.Limit, true
		}
		if rule, err := f.rule(s.Rule); err == nil && rule.Limit.Name != "" && (!s.Special || !s.Limit.SharesCounters(rule.Limit)) {
			s.Limit, s.Special = rule.Limit, false
		}
	}
	return subjects
}

func (f *survey) refusalsOf(s ops.Subject) *ops.TopKey {
	for i := range f.top {
		if f.top[i].Is(s) {
			return &f.top[i]
		}
	}
	return nil
}

// locate finds the counter of a key that is given outright.
func (f *survey) locate(rule ops.RuleInfo, key []string) (ops.Subject, error) {
	switch {
	case rule.Kind == ops.Shedder:
		return ops.Subject{}, bad("rule", "%s is a shedder, which has a mode and no keys", rule.Name)
	case rule.Kind == ops.EnvoyRule:
		return f.locateDescriptor(rule, strings.Join(key, ","))
	case len(rule.Key) == 0 && len(key) > 0:
		return ops.Subject{}, bad("key", "the rule %s has one counter for everybody; leave the key out to act on that", rule.Name)
	case len(rule.Key) != len(key):
		return ops.Subject{}, bad("key", "the rule %s takes a value for each of [%s], found %d", rule.Name, strings.Join(rule.Key, ", "), len(key))
	}
	set := f.Engine.Policy()
	if set.Rule(rule.Name) == nil {
		var err error
		if set, err = standIn(rule); err != nil {
			return ops.Subject{}, bad("key", "only other nodes have the rule %s; give the id under which the key is listed", rule.Name)
		}
	}
	m, err := set.MatchKey(rule.Name, key, &rules.Request{})
	if err != nil {
		return ops.Subject{}, err
	}
	if m.KeyMissing {
		return ops.Subject{}, bad("key", "must not be blank")
	}
	return f.Agent.Subject(ops.Counter{
		Rule: rule.Name, Keyspace: m.Rule, Key: m.Key, Limit: m.Limit, Special: m.Override > 0, Exempt: m.Standing == rules.Unlimited,
	}), nil
}

// standIn is a policy that builds keys as a rule of another node does.
func standIn(rule ops.RuleInfo) (*rules.Set, error) {
	stated := map[string]any{"name": rule.Name, "rate": "1/s"}
	if len(rule.Key) > 0 {
		stated["key"] = rule.Key
	}
	text, _ := json.Marshal(map[string]any{"version": 1, "rules": []any{stated}}) // of strings alone
	return rules.Parse(rule.Name, text)
}

func (f *survey) locateDescriptor(rule ops.RuleInfo, descriptor string) (ops.Subject, error) {
	if f.LocateEnvoy != nil {
		if counter, ok := f.LocateEnvoy(descriptor); ok && counter.Rule == rule.Name {
			return f.Agent.Subject(counter), nil
		}
	}
	return ops.Subject{}, bad("key", "must be a descriptor of the rule %s in this node's Envoy config, written DOMAIN,KEY=VALUE,KEY=VALUE; "+
		"or give the id under which it is listed", rule.Name)
}
