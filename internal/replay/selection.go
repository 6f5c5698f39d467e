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

// A Hit is a request as one limit sees it. Its strings share memory with the log: clone one to keep it.
type Hit struct {
	Micros int64
	Key    string
	// Sender is who sent it. A selection sets it only if the key does not say.
	Sender string
	Cost   int64
}

// Traffic describes the requests that a selection took from some logs.
type Traffic struct {
	Input
	// Matched is how many of the requests were selected, by Paths.
	Matched        int64    `json:"matched"`
	Paths          []string `json:"paths,omitempty"`
	TrustedProxies []string `json:"trusted_proxies,omitempty"`
	// Key says what they were counted by.
	Key string `json:"key"`
	// Measured is how a rule would count them in the same way.
	Measured Measured `json:"-"`

	rule                  *rules.Rule
	summary               *accesslog.Summary
	sendersBy, costSource string
}

// Measured is the key and cost of a rule. A column of the log is attr.COLUMN.
type Measured struct{ Key, Cost []string }

// each calls visit for every selected request, in time order.
func (s Selection) each(ctx context.Context, logs Logs, visit func(*Hit) error) (*Traffic, error) {
	policy, err := s.policy()
	if err != nil {
		return nil, err
	}
	traffic := &Traffic{rule: policy.Rules[0], Paths: allPrintable(s.Paths), TrustedProxies: s.TrustedProxies}
	d := newDescriber(logs.Options.Fields, policy)
	var matches []rules.Match
	var gaps keyGaps
	var malformed int64
	var hit Hit
	shared := traffic.rule.SharesCounters()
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
		if hit = (Hit{Micros: record.Micros, Key: m.Key, Cost: m.Cost}); shared {
			hit.Sender = d.sender(record, policy)
		}
		return visit(&hit)
	})
	if err != nil {
		return nil, err
	}
	if traffic.Matched == 0 {
		return nil, errors.New("none of the " + Count(traffic.summary.Requests, "request") + " is covered by --path and has a usable key")
	}

	traffic.Input = newInput(traffic.summary, logs.Options.Fields)
	traffic.measure(d, gaps)
	traffic.noteKey("The key", traffic.rule.KeyAttributes(), traffic.rule, gaps, traffic.Matched, traffic.summary)
	if malformed > 0 {
		traffic.notef("%s left out, for a key that is repeated with different values.", Count(malformed, "request"))
	}
	return traffic, nil
}

// measure records what the requests were in fact counted by, which may not be what was asked for.
func (t *Traffic) measure(d *describer, gaps keyGaps) {
	present, key := t.summary.Present, t.rule.KeyAttributes()
	if gaps.missing == t.Matched { // the address stood in, if there is one
		if key = nil; present["ip"] || present["key"] {
			key = []string{"ip"}
		}
	}
	t.Key = Printable(strings.Join(key, ", "))
	if i := slices.Index(key, "ip"); i >= 0 && present["key"] && (d.keyIsClient || !present["ip"]) {
		key[i] = "the key column"
		t.Key = Printable(strings.Join(key, ", "))
		key = slices.Replace(key, i, i+1, asAttributes(columnsOf("key", d.fields))...)
	}
	costs := costColumns(d.fields, t.summary)
	t.Measured, t.sendersBy, t.costSource = Measured{key, asAttributes(costs)}, d.sendersBy(), describeColumns(costs)
}

// asAttributes names columns as a rule does. A name may hold no space or comma, which columns are compared without.
func asAttributes(columns []string) []string {
	var attributes []string
	for _, column := range columns {
		attributes = append(attributes, "attr."+strings.NewReplacer(" ", "_", ",", "_").Replace(strings.TrimSpace(column)))
	}
	return attributes
}

func (t *Traffic) naming(options *Options) *naming {
	return options.naming(t.rule, t.sendersBy, t.costSource)
}

// Caveat adds the notes that hold for any result drawn from this traffic under these limits.
func (t *Traffic) Caveat(limits ...headgate.Limit) {
	t.noteResolution("this limit", t.summary, limits...)
	if t.rule.SharesCounters() && t.sendersBy == "" {
		t.notef(noSenders)
	}
	t.notef(noRetries)
}
