package engine

import (
	"context"
	"math"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/fair"
	"github.com/headgate/headgate/internal/rules"
)

const (
	// slotChecks is the most that a tenant adds to a group: its own slots, the
	// largest holding, and whether a slot is wanted.
	slotChecks = 3
	// The largest holding is written to the store again only when it exceeds the stored one by this
	// factor.
	worthTelling = 1.02
)

// openTo sets how many of the shared slots this request may take.
func (r *Result) openTo(slots int64) {
	slots = max(slots, r.Cost)
	if r.share.limit = r.Limit; slots < r.Limit.Capacity() {
		r.share.limit, _ = tenantLimit(r.Limit, headgate.Per(slots, r.Limit.Rate().Period()), 0) // fewer slots are valid too
	}
}

// appendSlotChecks first asks for a slot that is not kept. The answer says whether
// the tenant may ask again, for one that is.
func (r *Result) appendSlotChecks(checks []headgate.Check, mode headgate.Mode) []headgate.Check {
	slots, pool := r.Limit.Capacity(), r.share.pool
	if !r.share.asked {
		pool.Lock()
		wanted := pool.wanted
		pool.Unlock()
		r.openTo(slots - fair.Kept(slots, wanted))
	}
	read := func(key string) headgate.Check { return r.Limit.For(key).WithCost(0).WithMode(headgate.DryRun) }
	largest, wanted := rules.FairKeys(r.Key)
	checks = append(checks, r.Limit.For(r.Tenant.Key).WithCost(r.Cost).WithMode(mode), read(largest))
	if fair.IsSmall(slots) {
		checks = append(checks, read(wanted))
	}
	return checks
}

// judgeSlots opens the kept slots to a tenant that has a claim on them, and tells the other nodes what it has seen.
func (v *Verdict) judgeSlots(ctx context.Context, r *Result, each []headgate.Decision) (retry bool) {
	slots, open := r.Limit.Capacity(), r.share.limit.Capacity()
	if len(each) > 0 && r.Allowed && !each[0].Allowed {
		r.Answer = AnswerOf(&each[0], 0) // it has refused the group
	}
	switch {
	case len(each) == 0, r.Reason != "" && r.Reason != OverLimit && r.Reason != StoreDown:
		return false
	case r.Degraded || each[0].Err != nil: // a node's share does not tell what a tenant holds
		r.share.uncounted = !r.Allowed && (open < slots || !each[0].Allowed)
		return r.share.uncounted
	}
	held, largest := slots-each[0].Remaining, fair.FromBlock(each[1].RetryAfter)
	var wantedFor time.Duration
	if fair.IsSmall(slots) {
		wantedFor = each[2].RetryAfter
		r.share.pool.Lock()
		r.share.pool.wanted = wantedFor > 0
		r.share.pool.Unlock()
	}
	largestKey, wantedKey := rules.FairKeys(r.Key)
	if holding := float64(held) / r.Tenant.Weight; r.Remaining <= r.Cost && holding > largest*worthTelling {
		v.tellNodes(ctx, r.Limit, largestKey, fair.AsBlock(holding))
	}
	if r.Allowed {
		return false
	}
	claim, kept := fair.Claim(held, r.Cost, r.Tenant.Weight, largest), fair.Kept(slots, wantedFor > 0)
	if claim > 0 && fair.IsSmall(slots) && wantedFor < fair.WantedFor/2 {
		v.tellNodes(ctx, r.Limit, wantedKey, fair.WantedFor)
	}
	r.OverShare = claim == 0 && kept > 0
	r.openTo(slots - kept + int64(math.Ceil(claim*float64(kept))))
	return r.share.limit.Capacity() > open
}

// tellNodes shares a number with the other nodes, encoded as a block in the store. No request waits for it.
func (v *Verdict) tellNodes(ctx context.Context, limit headgate.Limit, key string, length time.Duration) {
	if limiter := v.engine.config.Limiter; v.intent != Peek {
		startFollowUp(ctx, v.engine, func(ctx context.Context) error { return limiter.Block(ctx, limit, key, length) })
	}
}
