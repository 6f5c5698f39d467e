package envoy

import (
	"fmt"
	"strings"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// barrier stands in for the limit of a blocked key. Nothing fits it under any
// failure mode, and the key's own counter is left alone.
var barrier = headgate.FixedWindow("envoy:blocked", headgate.Per(0, time.Millisecond))

// obey applies operators' changes to a call's hits.
func obey(changes *ops.Snapshot, hits []hit) {
	if changes == nil {
		return
	}
	for i := range hits {
		if h := &hits[i]; h.limited() {
			h.obey(changes)
		}
	}
}

func (h *hit) obey(changes *ops.Snapshot) {
	mode := changes.Mode(h.rule.Name, h.rule.mode())
	effect := changes.OnKey(h.rule.Name, h.check.Key(), h.check.Limit())
	if mode == rules.Off {
		*h = hit{}
		return
	}
	if mode == h.rule.mode() && effect == (ops.Effect{Limit: h.check.Limit()}) {
		return
	}
	changed := *h.rule
	changed.Shadow, changed.Unlimited = mode == rules.Shadow, effect.Unlimited
	h.rule, h.stated = &changed, h.check
	if effect.Renumbered {
		name := h.reported.Name
		h.check, h.reported = effect.Limit.For(h.check.Key()).WithCost(h.check.Cost()), reportedLimit(effect.Limit.Rate())
		h.reported.Name = name
	}
	if effect.BlockedFor > 0 && !h.refund {
		changed.quota, changed.overdraft = false, false
		h.check, h.barredFor = barrier.For(h.check.Key()), effect.BlockedFor
	}
}

func (r *Rule) mode() rules.Mode {
	if r.Shadow {
		return rules.Shadow
	}
	return rules.Enforce
}

// conclude gives blocked hits their answer, and tells the agent of the call.
func (s *Service) conclude(hits []hit, v verdict) {
	agent := s.options.Agent
	if agent == nil {
		return
	}
	refused := v.refused && !s.options.Shadow
	agent.Count(ops.Everything, outcomeOf(refused, v.delay > 0 && !s.options.Shadow))
	for i := range hits {
		h := &hits[i]
		if h.barredFor > 0 {
			h.decision.Reason, h.decision.RetryAfter = headgate.Blocked, h.barredFor
		}
		switch {
		case h.over():
			agent.Refuse(h.counter(), h.decision.Reason.String(), h.rule.Shadow || s.options.Shadow)
		case h.counted() && !refused:
			agent.Count(h.rule.Name, outcomeOf(false, h.decision.Delay > 0 && !h.rule.Shadow && !s.options.Shadow))
		}
	}
}

func outcomeOf(refused, delayed bool) ops.Outcome {
	switch {
	case refused:
		return ops.Refused
	case delayed:
		return ops.Delayed
	}
	return ops.Admitted
}

func (h *hit) counter() ops.Counter {
	limit := h.check.Limit()
	if h.stated != (headgate.Check{}) {
		limit = h.stated.Limit()
	}
	return ops.Counter{Rule: h.rule.Name, Keyspace: keyspace{}, Key: h.check.Key(), Limit: limit, Special: limit != h.rule.Limit}
}

// Locate finds the rule and the counter of a descriptor that is written as its
// key is: "shop,tenant=a,plan=30", with a backslash before any , = or \ in a value.
func (s *Service) Locate(descriptor string) (ops.Counter, bool) {
	name, entries := splitKey(descriptor)
	domain := s.Config().domains[name]
	if domain == nil {
		return ops.Counter{}, false
	}
	rule, key := domain.find(entries, appendEscaped(nil, name))
	if rule == nil || rule.Unlimited {
		return ops.Counter{}, false
	}
	return ops.Counter{Rule: rule.Name, Keyspace: keyspace{}, Key: string(key), Limit: rule.Limit}, true
}

// splitKey undoes appendEntry.
func splitKey(key string) (domain string, entries []*common.RateLimitDescriptor_Entry) {
	into, text := &domain, []byte(nil)
	for i := 0; i < len(key); i++ {
		switch c := key[i]; {
		case c == '\\' && i+1 < len(key):
			i++
			text = append(text, key[i])
		case c == ',':
			entries = append(entries, &common.RateLimitDescriptor_Entry{})
			*into, into, text = string(text), &entries[len(entries)-1].Key, nil
		case c == '=' && len(entries) > 0 && into == &entries[len(entries)-1].Key:
			*into, into, text = string(text), &entries[len(entries)-1].Value, nil
		default:
			text = append(text, c)
		}
	}
	*into = string(text)
	return domain, entries
}

// keyspace knows the keys of every rule.
type keyspace struct{}

func (keyspace) Counters(key string) []string { return []string{key} }

// MaskKey leaves out the domain, which is in the rule's name. The client
// addresses that Envoy supplies are plain, and other values are masked.
func (keyspace) MaskKey(key string) string {
	_, entries := splitKey(key)
	parts := make([]string, len(entries))
	for i, entry := range entries {
		value := rules.Mask(entry.Value)
		if address := rules.ParseAddr(entry.Value); entry.Key == "remote_address" && address.IsValid() {
			value = address.WithZone("").String()
		}
		quoted := fmt.Sprintf("%q", entry.Key)
		parts[i] = quoted[1:len(quoted)-1] + "=" + value
	}
	return strings.Join(parts, ", ")
}

func (s *Service) describe() ops.Source {
	config := s.Config()
	source := ops.Source{Kind: ops.EnvoyRule, Version: config.version}
	add := func(r *Rule) {
		mode := r.mode()
		if s.options.Shadow {
			mode = rules.Shadow
		}
		source.Rules = append(source.Rules, ops.RuleInfo{Name: r.Name, Kind: ops.EnvoyRule, Mode: mode.String(), Limit: ops.LimitOf(r.Limit)})
	}
	for _, rule := range config.rules {
		if !rule.Unlimited {
			add(rule)
		}
	}
	for _, name := range config.Domains() {
		add(config.domains[name].override)
	}
	return source
}
