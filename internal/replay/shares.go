package replay

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

// Shares compares what each tenant gets under a rule with fair_by, and without it.
type Shares struct {
	// Tenants counts them all. Gain and Lose count those that get more requests, and fewer.
	Tenants int `json:"tenants"`
	Gain    int `json:"gain"`
	Lose    int `json:"lose"`
	// Changed lists the tenants that gain or lose most.
	Changed []TenantShare `json:"changed"`
}

// A TenantShare is one tenant's requests. Its key is shown as a [Client]'s is.
type TenantShare struct {
	Key      string `json:"key"`
	Requests int64  `json:"requests"`
	Admitted int64  `json:"admitted"`
	// AdmittedWithout is how many the policy admits first come, first served.
	AdmittedWithout int64 `json:"admitted_without"`
}

func (s *TenantShare) gain() int64 { return s.Admitted - s.AdmittedWithout }

// tenantTallies has each tenant's requests under one rule, by the tenant's key.
type tenantTallies map[string]*TenantShare

// newUndivided returns an engine that ignores fair_by, or nil if the policy has no rule that a replay can divide.
func (r *run) newUndivided(policy *rules.Set) *engine.Engine {
	if !slices.ContainsFunc(policy.Rules, func(rule *rules.Rule) bool { return rule.FairBy() != "" && !rule.HoldsSlot() }) {
		return nil
	}
	return engine.New(engine.Config{Limiter: r.clock.NewLimiter(), Policy: rules.Fixed(policy), NoSlots: true, Undivided: true})
}

// countTenants takes one request's verdicts, with fair_by and without.
func (r *run) countTenants(divided, undivided *engine.Verdict) {
	for i := range divided.Rules {
		part := &divided.Rules[i]
		if part.Tenant == nil {
			continue
		}
		t := r.tallies[part.Rule]
		share := t.tenants[part.Tenant.Key]
		if share == nil {
			if share = new(TenantShare); t.tenants == nil {
				t.tenants = tenantTallies{}
			}
			share.Key = strings.Clone(part.Tenant.Key)
			t.tenants[share.Key] = share
		}
		if share.Requests++; divided.Allowed {
			share.Admitted++
		}
		if undivided.Allowed {
			share.AdmittedWithout++
		}
	}
}

// shares is nil for a rule that had no tenants.
func (t tenantTallies) shares(keys listing) *Shares {
	if t == nil {
		return nil
	}
	s := &Shares{Tenants: len(t), Changed: []TenantShare{}}
	change := func(one *TenantShare) int64 { return max(one.gain(), -one.gain()) }
	for _, one := range slices.SortedFunc(maps.Values(t), func(a, b *TenantShare) int {
		return cmp.Or(cmp.Compare(change(b), change(a)), cmp.Compare(a.Key, b.Key))
	}) {
		switch {
		case one.gain() > 0:
			s.Gain++
		case one.gain() < 0:
			s.Lose++
		default:
			continue
		}
		if keys.top == 0 || len(s.Changed) < keys.top {
			s.Changed = append(s.Changed, TenantShare{keys.name(one.Key), one.Requests, one.Admitted, one.AdmittedWithout})
		}
	}
	return s
}
