package rules

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
)

// A rule may have any valid name, even one that Headgate uses itself. Responses,
// metrics and the decision API always use the rule's own name. Where that would be
// taken for something else, the store and operators get another.

// The names under which the shedders appear in verdicts, and to operators.
const (
	FleetShedder  = "fleet_shedder"
	WorkerShedder = "worker_shedder"
)

// The names of limits that are not a rule's.
const (
	// EnvoyLimit counts every descriptor of Envoy's service.
	EnvoyLimit = "envoy:descriptor"
	// tokenLimit holds a slot for each reservation that is handed off.
	tokenLimit = "headgate:tickets"
	// renamedPrefix starts the name of a limit whose rule has one of the names above.
	renamedPrefix = "headgate:rule:"
)

// limitName is the name under which a rule counts. It is the rule's own, unless
// that would share counters with something of Headgate's.
func (s *Set) limitName(rule, algorithm string) string {
	taken := rule == EnvoyLimit || strings.HasPrefix(rule, renamedPrefix)
	if algorithm == limits.Concurrency {
		taken = taken || rule == tokenLimit
		if s.Fleet != nil {
			fleet := cmp.Or(s.Fleet.Name, "fleet")
			taken = taken || rule == fleet+":total" || rule == fleet+":unreserved"
		}
	}
	if !taken {
		return rule
	}
	sum := sha256.Sum256([]byte(rule))
	return renamedPrefix + hex.EncodeToString(sum[:16])
}

// addNames makes a rule known by the names that stand in for its own.
func (s *Set) addNames(r *Rule) {
	if name := r.Limit.Name(); name != r.Name {
		if s.byLimitName == nil {
			s.byLimitName = map[string]*Rule{}
		}
		s.byLimitName[name] = r
	}
	if (r.Name == FleetShedder && s.Fleet != nil) || (r.Name == WorkerShedder && s.Worker != nil) {
		r.operatorName = r.Name + "#rule" // no rule's name has a #
		s.byName[r.operatorName] = r
	}
}

// OperatorName is what operators' changes, traffic and refused keys call the rule.
// It is the rule's name or, beside a shedder of that name, "NAME#rule". [Set.Rule]
// takes either.
func (r *Rule) OperatorName() string {
	if r.operatorName != "" {
		return r.operatorName
	}
	return r.Name
}

// RuleOf returns the rule that counts under limit. It is nil for a shedder's limit,
// and for that of a rule which has since been removed or given another algorithm.
func (s *Set) RuleOf(limit headgate.Limit) *Rule {
	name := limit.Name()
	rule := s.byLimitName[name]
	if rule == nil {
		rule = s.byName[name]
	}
	if rule != nil && (rule.Limit == limit || rule.Limit.Name() == name && rule.Limit.Algorithm() == limit.Algorithm()) {
		return rule
	}
	return nil
}

// HoldsSlot reports whether limit is a concurrency limit.
func HoldsSlot(limit headgate.Limit) bool { return limit.Algorithm() == limits.Concurrency }
