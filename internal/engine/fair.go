package engine

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/fair"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/rules"
)

// Under fair_by, a tenant's own counter joins the group that holds the shared one,
// so a request is charged to both or to neither. Package fair has the arithmetic.
// The tenant's limit has the rule's name and algorithm, so that settling corrects both.

// A share is one request's part in a rule with fair_by.
type share struct {
	pool *pool
	// limit is the shared limit as this request may use it: without the slots that
	// are kept from its tenant.
	limit headgate.Limit
	// level is what is known of a token bucket, with what this request has learned.
	level fair.Level
	// checks is how many were added to the group.
	checks int
	// asked reports that the group has been answered once, and uncounted that it goes on without the tenant's counter.
	asked, uncounted bool
}

// A pool is what this node knows of one shared counter.
type pool struct {
	sync.Mutex
	level  fair.Level // of a token bucket
	wanted bool       // a small concurrency limit keeps a slot
}

// mostPools bounds each generation of pools. One that is forgotten is learned again from the next answer.
const mostPools = 10_000

// A poolID has a hash of the key, which may be long, or a slice of a request.
type poolID struct {
	rule string
	key  uint64
}

var keySeed = maphash.MakeSeed()

// pools holds the pools in use, and forgets any that goes unused for a generation.
type pools struct {
	mu            sync.Mutex
	current, last map[poolID]*pool
}

func (p *pools) of(r *Result) *pool {
	id := poolID{r.Rule.Name, maphash.String(keySeed, r.Key)}
	p.mu.Lock()
	defer p.mu.Unlock()
	found := p.current[id]
	if found != nil {
		return found
	}
	if found = p.last[id]; found == nil {
		found = new(pool)
	}
	if p.current == nil || len(p.current) == mostPools {
		p.last, p.current = p.current, map[poolID]*pool{}
	}
	p.current[id] = found
	return found
}

// appendTenants adds the checks of each rule's tenant to a group that starts with those of the rules.
func (v *Verdict) appendTenants(checks []headgate.Check) []headgate.Check {
	at := 0
	for i := range v.Rules {
		if r := &v.Rules[i]; v.asksAbout(r) {
			checks, at = v.appendTenant(checks, at, r), at+1
		}
	}
	return checks
}

// appendTenantsAtTurn is appendTenants for a group that starts with the checks of asked, and takes only slots.
func (v *Verdict) appendTenantsAtTurn(checks []headgate.Check, asked []*Result) []headgate.Check {
	for at, r := range asked {
		if takesSlot(r) {
			checks = v.appendTenant(checks, at, r)
		}
	}
	return checks
}

func takesSlot(r *Result) bool { return r.Standing == rules.Counted && r.Rule.HoldsSlot() }

// appendTenant takes the place of the rule's own check. A rule for which the group
// has no room is counted first come, first served.
func (v *Verdict) appendTenant(checks []headgate.Check, at int, r *Result) []headgate.Check {
	if !v.divides(r) || len(checks)+slotChecks > rules.MaxApplied {
		r.share = nil
		return checks
	}
	if r.share == nil {
		r.share = &share{pool: v.engine.pools.of(r), limit: r.Limit}
	}
	before, mode := len(checks), checks[at].Mode()
	switch {
	case r.share.uncounted:
	case r.Rule.HoldsSlot():
		checks = r.appendSlotChecks(checks, mode)
		checks[at] = r.share.limit.For(r.Key).WithCost(r.Cost).WithMode(mode)
	default:
		checks = r.appendBucketCheck(checks, mode)
	}
	r.share.checks = len(checks) - before
	return checks
}

// divides reports whether there is anything to divide between tenants. There is not if the
// rule refuses nobody, or everybody.
func (v *Verdict) divides(r *Result) bool {
	return r.Tenant != nil && r.Charge == headgate.Enforce && !r.BlockedByOperator() && r.Cost > 0 && r.Cost <= r.Limit.Capacity() &&
		!r.Limit.IsSoft() && !v.engine.config.Undivided
}

// judgeTenants takes the answers to the checks of appendTenants, once each rule has
// the shared counter's. It reports whether the group should be asked once more, with
// what has been learned.
func (v *Verdict) judgeTenants(ctx context.Context, asked func(*Result) bool, each []headgate.Decision) (again bool) {
	refusedAnyway := false
	for i := range v.Rules {
		r, retry := &v.Rules[i], false
		if s := r.share; s != nil && asked(r) {
			switch {
			case r.unasked, s.uncounted:
			case r.Rule.HoldsSlot():
				retry = v.judgeSlots(ctx, r, each[:s.checks])
			default:
				retry = v.judgeBucket(r, each[:s.checks])
			}
			retry, s.asked, each = retry && !s.asked, true, each[s.checks:]
		}
		again = again || retry
		// Asking again would charge a forced check twice.
		refusedAnyway = refusedAnyway || r.Charge == headgate.Force || !retry && !r.Allowed && r.Mode == rules.Enforce
	}
	return again && !refusedAnyway && (v.engine.timeout == 0 || time.Since(v.started) < v.engine.timeout/2)
}

// tenantLimit is the shared limit with other numbers.
func tenantLimit(shared headgate.Limit, rate headgate.Rate, burst int64) (headgate.Limit, error) {
	return limits.Spec{
		Name: shared.Name(), Algorithm: shared.Algorithm(), Rate: rate, Burst: burst, OnFailure: shared.FailureMode(), PerNode: shared.IsPerNode(),
	}.Build()
}
