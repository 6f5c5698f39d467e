package envoy

import (
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// Locate finds the rule and the counter of a descriptor that is written as its
// key is: "shop,tenant=a,plan=30", with a backslash before any , = or \ in a value.
func (s *Service) Locate(descriptor string) (ops.Counter, bool) {
	name, entries := splitKey(descriptor, len(descriptor))
	domain := s.Config().domains[name]
	if domain == nil {
		return ops.Counter{}, false
	}
	rule, key := domain.find(entries, appendEscaped(nil, name))
	if rule == nil || rule.Unlimited {
		return ops.Counter{}, false
	}
	return ops.Counter{Rule: s.operatorName(rule), Keyspace: keyspace{}, Key: string(key), Limit: rule.Limit}, true
}

// clientOf returns the client's address or, failing that, its network, as Envoy's
// actions put them in a call, and the position of that descriptor.
func clientOf(request *rls.RateLimitRequest) (client string, at int) {
	for i, descriptor := range request.Descriptors {
		for _, entry := range descriptor.GetEntries() {
			switch entry.GetKey() {
			case "remote_address":
				return entry.Value, i
			case "masked_remote_address":
				client, at = entry.Value, i
			}
		}
	}
	return client, at
}

func (s *Service) operatorName(r *DescriptorRule) string {
	return s.engine.OperatorName(r.Name, ops.EnvoyRule)
}

// describe lists the config's rules for operators.
func (s *Service) describe() ops.Source {
	config := s.Config()
	source := ops.Source{Kind: ops.EnvoyRule, Version: config.version}
	add := func(r *DescriptorRule) {
		mode := r.common.Mode
		if s.options.Shadow {
			mode = rules.Shadow
		}
		source.Rules = append(source.Rules, ops.RuleInfo{Name: s.operatorName(r), Kind: ops.EnvoyRule, Mode: mode.String(), ShadowOnly: s.options.Shadow, Limit: ops.LimitOf(r.Limit)})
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
