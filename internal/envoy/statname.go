package envoy

import (
	"regexp"
	"slices"
	"strings"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
)

// maxStatName bounds a name that holds a call's values.
const maxStatName = 1024

// A statName is what envoyproxy/ratelimit calls a rule in its statistics, such as
// "shop.tenant.plan_30". Where the config asks, a call's values are part of it:
// "shop.tenant_acme.plan_30".
type statName struct {
	plain string
	// levels has an item for each entry of a descriptor, or is nil if none is by value.
	levels []statLevel
	// ofCall marks the limits that calls bring, which are by value at every level.
	ofCall bool
}

type statLevel struct {
	id      string
	byValue bool
}

// statNameOf names the rule of a node. Values that share a counter share a name.
func statNameOf(n *node, path string, detailed bool) statName {
	var levels []statLevel
	for ; n.parent != nil; n = n.parent {
		levels = append(levels, statLevel{n.id, (detailed || n.inMetric) && !n.shared})
	}
	if !slices.ContainsFunc(levels, func(l statLevel) bool { return l.byValue }) {
		return statName{plain: path}
	}
	slices.Reverse(levels)
	return statName{plain: path, levels: levels}
}

func (s *statName) byValue() bool { return s.ofCall || s.levels != nil }

// appendDetailed appends the name for the entries of a descriptor that matched the rule.
func (s *statName) appendDetailed(name []byte, domain string, entries []*common.RateLimitDescriptor_Entry) []byte {
	name = append(name, domain...)
	for i, entry := range entries {
		name = append(name, '.')
		if !s.ofCall && !s.levels[i].byValue {
			name = append(name, s.levels[i].id...)
		} else if name = append(name, entry.GetKey()...); entry.GetValue() != "" {
			name = append(append(name, '_'), entry.GetValue()...)
		}
	}
	return name
}

var (
	statsdSeparators = strings.NewReplacer(":", "_", "|", "_")
	ipv4Address      = regexp.MustCompile(`\d{1,3}(\.\d{1,3}){3}`)
)

// sanitizeStatName makes the replacements that envoyproxy/ratelimit does, so that
// labels have the values that dashboards already filter by.
func sanitizeStatName(name string) string {
	name = statsdSeparators.Replace(strings.ToValidUTF8(name, "_"))
	return ipv4Address.ReplaceAllStringFunc(name, func(address string) string { return strings.ReplaceAll(address, ".", "_") })
}
