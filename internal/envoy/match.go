package envoy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/headgate/headgate"
)

const (
	// maxDescriptors is as many rules as one policy of Envoy Gateway may have.
	maxDescriptors = 256
	// maxCost is far above any limit of 32 bits, and leaves room to add up a group.
	maxCost = 1 << 40
	// maxPeriod is the longest that a Limit may have.
	maxPeriod = 366 * day
)

// hasLimit says whether the config or the call gives the hit a limit.
func (h *hit) hasLimit() bool { return h.rule != nil && !h.rule.Unlimited }

func validate(request *rls.RateLimitRequest) error {
	switch n := len(request.GetDescriptors()); {
	case request.GetDomain() == "":
		return errors.New("domain: must not be empty")
	case n == 0:
		return errors.New("descriptors: must not be empty")
	case n > maxDescriptors:
		return fmt.Errorf("descriptors: at most %d are allowed, not %d", maxDescriptors, n)
	}
	return nil
}

// match appends a hit for each descriptor. It is the one place where descriptors
// become checks. A nil domain has no limits.
func (d *domain) match(hits []hit, request *rls.RateLimitRequest) ([]hit, error) {
	for i, descriptor := range request.Descriptors {
		h, err := d.matchOne(request, descriptor)
		if err != nil {
			return nil, fmt.Errorf("descriptors[%d].limit.%w", i, err)
		}
		hits = append(hits, h)
	}
	dropReplaced(hits)
	return hits, nil
}

func (d *domain) matchOne(request *rls.RateLimitRequest, descriptor *common.RateLimitDescriptor) (hit, error) {
	if d == nil {
		return hit{}, nil
	}
	var (
		h     hit
		limit headgate.Limit
		space [128]byte
	)
	key := appendEscaped(space[:0], request.Domain)
	if override := descriptor.GetLimit(); override != nil {
		var err error
		if limit, h.reported, err = overrideLimit(override); err != nil {
			return hit{}, err
		}
		h.rule = d.override
		for _, entry := range descriptor.Entries {
			key = appendEntry(key, entry.GetKey(), entry.GetValue())
		}
	} else {
		if h.rule, key = d.find(descriptor.GetEntries(), key); !h.hasLimit() {
			return h, nil
		}
		limit, h.reported = h.rule.Limit, h.rule.reported
	}

	cost := uint64(max(request.HitsAddend, 1))
	if descriptor.HitsAddend != nil {
		cost = descriptor.HitsAddend.Value
	}
	h.check, h.refund = limit.For(string(key)).WithCost(int64(min(cost, maxCost))), descriptor.IsNegativeHits
	return h, nil
}

// find walks down from n, never back, to the rule on the node of the last entry.
// It appends the entries to key.
func (n *node) find(entries []*common.RateLimitDescriptor_Entry, key []byte) (*DescriptorRule, []byte) {
	for _, entry := range entries {
		name, value := entry.GetKey(), entry.GetValue()
		if n = n.child(name, value); n == nil {
			return nil, nil
		}
		if n.shared {
			value = strings.TrimPrefix(n.id, name+"_")
		}
		key = appendEntry(key, name, value)
	}
	return n.rule, key
}

// child prefers the exact value, then the first wildcard that fits, then the key alone.
func (n *node) child(key, value string) *node {
	var space [128]byte
	if exact := n.children[string(append(append(append(space[:0], key...), '_'), value...))]; exact != nil {
		return exact
	}
	if len(n.wildcards) > 0 {
		if i := n.patterns.First(key + "_" + value); i >= 0 {
			return n.wildcards[i]
		}
	}
	return n.children[key]
}

// overrideLimit returns the limit that a descriptor brings with it.
func overrideLimit(override *common.RateLimitDescriptor_RateLimitOverride) (headgate.Limit, *rls.RateLimitResponse_RateLimit, error) {
	reported := &rls.RateLimitResponse_RateLimit{
		RequestsPerUnit: override.RequestsPerUnit,
		Unit:            rls.RateLimitResponse_RateLimit_Unit(override.Unit),
		UnitMultiplier:  override.UnitMultiplier,
	}
	index := slices.Index(unitCodes, reported.Unit)
	if index < 0 {
		return headgate.Limit{}, nil, fmt.Errorf("unit: must be SECOND, MINUTE, HOUR, DAY, MONTH or YEAR, not %v", override.Unit)
	}
	period := unitLengths[index]
	if multiplier := override.UnitMultiplier; multiplier != nil {
		if most := uint32(maxPeriod / period); multiplier.Value < 1 || multiplier.Value > most {
			return headgate.Limit{}, nil, fmt.Errorf("unit_multiplier: must be from 1 to %d for %v, not %d", most, reported.Unit, multiplier.Value)
		}
		period *= time.Duration(multiplier.Value)
	}
	return headgate.FixedWindow(limitName, headgate.Per(int64(override.RequestsPerUnit), period)), reported, nil
}

// dropReplaced unmatches each limit that another matched limit replaces, even one
// that is replaced itself.
func dropReplaced(hits []hit) {
	var replaced []string
	for i := range hits {
		if rule := hits[i].rule; rule != nil {
			replaced = append(replaced, rule.replaces...)
		}
	}
	for i := range hits {
		if hits[i].hasLimit() && slices.Contains(replaced, hits[i].reported.Name) {
			hits[i] = hit{}
		}
	}
}
