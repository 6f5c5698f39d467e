package engine

import (
	"hash/maphash"
	"math"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/fair"
	"github.com/headgate/headgate/internal/rules"
)

const (
	// tenantPeriods is how many of the rule's periods a tenant's rate is stated over,
	// so that a small share is still a whole number. It is part of the stored format.
	tenantPeriods = 10_000
	longestPeriod = 366 * 24 * time.Hour
)

func bucketOf(limit headgate.Limit) fair.Bucket {
	return fair.Bucket{PerSecond: float64(limit.Rate().Units()) / limit.Rate().Period().Seconds(), Burst: float64(limit.Capacity())}
}

// appendBucketCheck adds nothing while the shared bucket is not short.
func (r *Result) appendBucketCheck(checks []headgate.Check, mode headgate.Mode) []headgate.Check {
	s, shared := r.share, bucketOf(r.Limit)
	if !s.asked {
		s.pool.Lock()
		s.level = s.pool.level
		s.pool.Unlock()
	}
	if !s.level.IsShort(shared) {
		return checks
	}
	own := s.level.Tenant(shared, r.Tenant.Weight, r.Cost)
	period := min(r.Limit.Rate().Period(), longestPeriod/tenantPeriods) * tenantPeriods
	burst := min(own.Burst, rules.MaxCost)
	least := burst * period.Seconds() / (50 * longestPeriod.Seconds()) // a bucket must drain within 100 years
	units := min(math.Ceil(max(own.PerSecond*period.Seconds(), least)), rules.MaxCost)
	limit, err := tenantLimit(r.Limit, headgate.Per(int64(units), period), int64(burst))
	if err != nil {
		return checks // the numbers above are within bounds
	}
	return append(checks, limit.For(r.Tenant.Key).WithCost(r.Cost).WithMode(mode))
}

// judgeBucket notes the shared bucket's level, and refuses a tenant that is over its share.
func (v *Verdict) judgeBucket(r *Result, own []headgate.Decision) (retry bool) {
	if r.Reason != "" && r.Reason != OverLimit {
		return false // the level was not read
	}
	s, shared := r.share, bucketOf(r.Limit)
	sighting := fair.Sighting{At: v.At, Tenant: maphash.String(keySeed, r.Tenant.Key), Cost: r.Cost, UntilFull: r.ResetAfter}
	if len(own) > 0 && own[0].Reason != headgate.StoreDown {
		sighting.Counted, sighting.OwnUntilFull = true, own[0].ResetAfter
	}
	s.pool.Lock()
	s.level = s.pool.level
	wasStale := s.level.Observe(shared, sighting)
	if v.intent != Peek {
		s.pool.level = s.level
	}
	s.pool.Unlock()
	fits := r.Allowed
	switch {
	case len(own) == 0:
	case own[0].Allowed:
		r.Remaining = min(r.Remaining, own[0].Remaining)
	default:
		r.Allowed, r.Reason, r.Remaining, r.OverShare = false, OverLimit, 0, fits
		r.RetryAfter = max(r.RetryAfter, min(own[0].RetryAfter, s.level.LongestAdvice(shared)))
		// In an outage, a node's part of a tenant's burst may be too small for any request.
		s.uncounted = own[0].Reason == headgate.StoreDown
		return fits && (wasStale || s.uncounted)
	}
	return fits && wasStale && v.intent == Peek
}
