package replay

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/rules"
)

// A Selection says which requests a single limit would cover, and by what it would count them.
type Selection struct {
	// Key lists attributes, as a rule's key does. Any other word is a column's
	// name, and "none" is one counter for everybody.
	Key []string
	// Paths lists patterns, as a rule's match does. Without any, all requests are covered.
	Paths          []string
	TrustedProxies []string
}

// KeyAttributes returns Key as a policy spells it.
func (s Selection) KeyAttributes() []string {
	attributes := []string{}
	for _, name := range s.Key {
		family, _, _ := strings.Cut(strings.ToLower(name), ".")
		switch {
		case family == "none":
		case slices.Contains([]string{"ip", "method", "host", "path", "header", "query", "cookie", "attr"}, family):
			attributes = append(attributes, name)
		default:
			attributes = append(attributes, "attr."+name)
		}
	}
	return attributes
}

// Validate returns the policy's objections to the selection, in terms of flags.
func (s Selection) Validate() error {
	_, err := s.policy()
	return err
}

// policy has one rule, which is never charged: it is there to match requests and build their keys.
func (s Selection) policy() (*rules.Set, error) {
	rule := map[string]any{"name": "selected", "rate": "1/s"}
	document := map[string]any{"version": 1, "rules": []any{rule}}
	if key := s.KeyAttributes(); len(key) > 0 {
		rule["key"] = key
	}
	if len(s.Paths) > 0 {
		rule["match"] = map[string]any{"path": s.Paths}
	}
	if len(s.TrustedProxies) > 0 {
		document["trusted_proxies"] = s.TrustedProxies
	}
	text, err := json.Marshal(document)
	if err != nil {
		return nil, err
	}
	policy, err := rules.Parse("flags", text)
	if problems, ok := errors.AsType[*rules.Error](err); ok {
		first, flag := problems.Problems[0], "--key"
		if strings.Contains(first.Field, ".match") {
			flag = "--path"
		} else if strings.HasPrefix(first.Field, "trusted_proxies") {
			flag = "--trusted-proxies"
		}
		return nil, errors.New(flag + ": " + first.Message)
	}
	return policy, err
}

// A Hit is a selected request. Its Key shares memory with the log: clone it to keep it.
type Hit struct {
	Micros int64
	Key    string
	Cost   int64
}

// Traffic describes the requests that a selection took from some logs.
type Traffic struct {
	Input
	// Matched is how many of the requests were selected.
	Matched int64 `json:"matched"`
	// Key says what they were counted by.
	Key string `json:"key"`

	rule    *rules.Rule
	summary *accesslog.Summary
}

// Each calls visit for every selected request, in time order.
func (s Selection) Each(ctx context.Context, logs Logs, visit func(Hit) error) (*Traffic, error) {
	policy, err := s.policy()
	if err != nil {
		return nil, err
	}
	traffic := &Traffic{rule: policy.Rules[0]}
	d := newDescriber(logs.Options.Fields, policy)
	var matches []rules.Match
	var gaps keyGaps
	var malformed int64
	traffic.summary, err = d.read(ctx, logs, func(record *accesslog.Record) error {
		if matches = policy.Match(d.describe(record, policy), matches[:0]); len(matches) == 0 {
			return nil
		}
		m := &matches[0]
		if m.Standing == rules.Malformed {
			malformed++
			return nil
		}
		traffic.Matched++
		gaps.add(m)
		return visit(Hit{record.Micros, m.Key, m.Cost})
	})
	if err != nil {
		return nil, err
	}
	if traffic.Matched == 0 {
		return nil, errors.New("none of the " + Count(traffic.summary.Requests, "request") + " is covered by --path and has a usable key")
	}

	traffic.Input = newInput(traffic.summary, logs.Options.Fields)
	traffic.Key = printable(strings.Join(traffic.rule.KeyAttributes(), ", "))
	if traffic.Key == "ip" && traffic.summary.Present["key"] && (d.keyIsClient || !traffic.summary.Present["ip"]) {
		traffic.Key = "the key column"
	}
	traffic.noteKey("The key", traffic.rule, gaps, traffic.Matched, traffic.summary)
	if malformed > 0 {
		traffic.notef("%s left out, for a key that is repeated with different values.", Count(malformed, "request"))
	}
	return traffic, nil
}

// Caveat adds the notes that hold for any result drawn from this traffic under these limits.
func (t *Traffic) Caveat(limits ...headgate.Limit) {
	t.noteResolution("this limit", t.summary, limits...)
	t.notef(noRetries)
}
