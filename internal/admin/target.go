package admin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/spelling"
)

func bad(field, format string, args ...any) error {
	return &rules.RequestError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// A counter is a key under a rule, and what can be told of it without a request.
type counter struct {
	ops.Subject
	// otherPlans are the numbers that the key may have in place of Subject.Limit. Nil is unlimited.
	otherPlans []*ops.Numbers
	// numbersFrom names the attributes, unknown here, that may give the key any numbers.
	numbersFrom []string
	// source says where Subject.Limit's numbers came from, if that is known and is not the rule.
	source string
	// neverCounted says why the rule counts no request with this key, if that is known.
	neverCounted string
	// partial reports that an address was asked for, and that the counter has only
	// some of its requests: those without a key, or with certain other values.
	partial bool
}

func (f *survey) rule(name string) (ops.RuleInfo, error) {
	names := make([]string, len(f.rules))
	for i, rule := range f.rules {
		if rule.Name == name {
			return rule, nil
		}
		names[i] = rule.Name
	}
	return ops.RuleInfo{}, bad("rule", "no node has the rule %.130q%s", name, spelling.DidYouMean(name, names))
}

// listed returns the keys for which is returns true: first those that were refused, then those
// that have a live change.
func (f *survey) listed(is func(ops.Subject) bool) (subjects []ops.Subject) {
	for _, key := range f.top {
		if is(key.Subject) {
			subjects = append(subjects, key.Subject)
		}
	}
	for _, c := range f.Agent.Changes() {
		if c.IsOfKey() && is(c.Subject) {
			subjects = append(subjects, c.Subject)
		}
	}
	return subjects
}

// withID is listed for one ID, and does not go through the changes.
func (f *survey) withID(id string) []ops.Subject {
	id = strings.ToLower(strings.TrimSpace(id))
	if i := slices.IndexFunc(f.top, func(key ops.TopKey) bool { return key.ID() == id }); i >= 0 {
		return []ops.Subject{f.top[i].Subject}
	}
	if s, ok := f.Agent.ChangedSubject(id); ok {
		return []ops.Subject{s}
	}
	return nil
}

func (f *survey) isListed(s ops.Subject) bool {
	_, changed := f.Agent.ChangedSubject(s.ID())
	return changed || f.refusalsOf(s) != nil
}

func (f *survey) refusalsOf(s ops.Subject) *ops.TopKey {
	for i := range f.top {
		if f.top[i].Is(s) {
			return &f.top[i]
		}
	}
	return nil
}

// inUse reports whether anybody is known to have sent the key.
func (f *survey) inUse(c counter) bool {
	limit, err := c.Limit.Build()
	if listed := f.isListed(c.Subject); listed || err != nil {
		return listed
	}
	d := c.Peek(f.ctx, f.Engine.Limiter(), limit)
	return d.Err == nil && d.ResetAfter > 0
}

// resolve finds a target's counters: at least one, unless the target is an address. A key with no
// rule is looked up under every rule that counts by such a key. With wide, so is a key from a
// list.
func (f *survey) resolve(t Target, wide bool) ([]counter, error) {
	switch {
	case t.ID != "" && len(t.Key) > 0:
		return nil, bad("id", "cannot be given with key")
	case slices.Contains(t.Key, ""):
		return nil, bad("key", "must not be empty")
	case t.ID != "":
		return f.fromList(t, wide, "id", f.withID(t.ID))
	case len(t.Key) == 1 && rules.LooksMasked(t.Key[0]):
		// This is a masked key, copied from a list. Taken literally, it would name an unused counter,
		// and the action would report success and change nothing.
		return f.fromList(t, wide, "key", f.listed(func(s ops.Subject) bool { return s.Masked == t.Key[0] }))
	case t.Rule == "" && len(t.Key) == 0:
		return nil, bad("key", "is required, or else the id under which it is listed")
	}
	among := f.rules
	if t.Rule != "" {
		rule, err := f.rule(t.Rule)
		if err != nil {
			return nil, err
		}
		among = []ops.RuleInfo{rule}
	}
	if len(t.Key) == 1 && looksLikeAddress(t.Key[0]) {
		return f.ofAddress(t.Key[0], among)
	}
	var found []counter
	for _, rule := range among {
		c, err := f.locate(rule, t.Key)
		if t.Rule != "" {
			return []counter{c}, err
		}
		if err == nil && suits(rule, t.Key) {
			found = append(found, c)
		}
	}
	if len(found) == 0 {
		return nil, bad("key", "no rule counts by such a key; give a value for each attribute of the rule's key")
	}
	return found, nil
}

// suits is false if the rule counts by address and that part of the key is not an address.
func suits(rule ops.RuleInfo, key []string) bool {
	i := slices.Index(rule.Key, "ip")
	if i < 0 {
		return true
	}
	_, ok := rules.ParseNetwork(key[i])
	return ok
}

func (f *survey) fromList(t Target, wide bool, field string, listed []ops.Subject) ([]counter, error) {
	if len(listed) == 0 {
		return nil, bad(field, "is not among the keys that were refused in the last 15 minutes or have a change; give the key itself")
	}
	first := listed[0]
	if slices.ContainsFunc(listed, func(s ops.Subject) bool { return s.Digests[0] != first.Digests[0] }) {
		return nil, bad(field, "stands for several keys; give the id of one")
	}
	if t.Rule == first.Rule || t.Rule == "" && !wide && field == "id" {
		return []counter{f.counterOf(first)}, nil
	}
	var found []counter
	if t.Rule == "" {
		found = append(found, f.counterOf(first))
	} else if _, err := f.rule(t.Rule); err != nil {
		return nil, err
	}
	// If no node has the rule any more, its key's attributes are unknown, and no other rule matches.
	listedUnder, _ := f.rule(first.Rule)
	for _, rule := range f.rules {
		alike := !first.Tenant && rule.Name != first.Rule && len(listedUnder.Key) > 0 && slices.Equal(rule.Key, listedUnder.Key) && rule.KeyForm == listedUnder.KeyForm
		if alike && (t.Rule == "" || t.Rule == rule.Name) {
			found = append(found, f.counterOf(first.Under(rule)))
		}
	}
	if len(found) == 0 {
		return nil, bad("rule", "%s does not count by the same key as %s, under which this one is listed", t.Rule, first.Rule)
	}
	return found, nil
}

// counterOf gives a subject the rule's present numbers, unless the key has its own
// or was last refused under others.
func (f *survey) counterOf(s ops.Subject) counter {
	if last := f.refusalsOf(s); last != nil && last.Special {
		s.Limit, s.Special = last.Limit, true
	}
	if last := f.refusalsOf(s); last != nil && !s.KnowsKey() && len(last.Digests) > len(s.Digests) {
		s.Digests = last.Digests // those of another rule lack this one's twins
	}
	rule, err := f.rule(s.Rule)
	if err != nil || rule.Limit.Name == "" {
		return counter{Subject: s}
	}
	if !s.Special || !s.Limit.SharesCounters(rule.Limit) {
		s.Limit, s.Special = rule.Limit, false
	}
	c := counter{Subject: s, numbersFrom: rule.NumbersFrom}
	if len(rule.Plans) > 0 {
		c.setOtherPlans(append([]*ops.Numbers{&rule.Limit.Numbers}, rule.Plans...))
	}
	return c
}
