package admin

import (
	"fmt"
	"slices"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/ops"
)

// A listed key of a rule with fair_by is a tenant. It can be blocked, but has no
// numbers of its own to show, reset or override: they follow the shared limit.

const tenantsHaveNoNumbers = "it is a tenant's share, which follows the shared limit and its weight_from; block the tenant, or act on the rule's own counter"

// judgeTenant is the end of inspect, for a tenant.
func (r *Finding) judgeTenant(limit ops.StoredLimit, effect ops.Effect) {
	r.Why = "it divides one limit between tenants, and this is one of them"
	if effect.BlockedFor > 0 {
		r.judge(limit, engine.Answer{Reason: engine.Blocked, RetryAfter: effect.BlockedFor})
		return
	}
	r.Allowed, r.Verdict = true, "admits this tenant up to its share; describe a request to see whether it has room now"
}

// describeShare adds a request's tenant to a finding that has been judged.
func (r *Finding) describeShare(result *engine.Result) {
	if result.Tenant == nil {
		return
	}
	r.Why += fmt.Sprintf("; it is shared by %s, and this tenant's weight is %g", result.Rule.FairBy(), result.Tenant.Weight)
	if result.OverShare {
		r.Verdict = "refuses: the limit is short and the tenant has had its share, with room again in about " + Span(result.RetryAfter)
	}
}

// sharedChanges lists the block and the override of the counter that a request's tenant shares.
func (f *survey) sharedChanges(v *engine.Verdict, r *engine.Result) []Change {
	if r.Tenant == nil {
		return nil
	}
	shared := v.Counter(r)
	shared.Key = r.Key
	return slices.DeleteFunc(f.finding(f.Agent.Subject(shared), "", r.Mode).Changes, func(c Change) bool { return c.Kind == ops.Mode })
}
