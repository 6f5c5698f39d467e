// Package fair is the arithmetic that divides a shared limit between tenants. It
// reads no clock and calls no store: the engine keeps a counter for each tenant
// beside the shared one, and this package says what numbers those counters get.
//
// Nothing here needs a list of tenants, and nothing here can let more through than
// the shared limit, which the store still enforces exactly. So the figures are floats.
package fair

import (
	"math"
	"time"
)

// Under a token bucket, each tenant has a bucket of its own, whose rate and burst
// follow the shared bucket's level: the fuller that is, the more each tenant may take.
// The level settles where the tenants together take what flows in. Those who want
// more than that rate all get the same for their weight, and the others get all
// that they ask for, which is the weighted max-min share. Every node reads the level
// in the same counter, so they agree without talking to each other.
const (
	// aloneLevel is where a tenant of weight 1 may take the whole rate. What lies
	// below it stays in the bucket for other tenants' bursts.
	aloneLevel = 0.55
	// steepness gives a total weight of 1,000 a level of 0.17. Below lowLevel it
	// doubles, so that a weight of 100,000 still has a level.
	steepness = 18
	lowLevel  = 0.15
	// mostRate is the largest multiple of the shared rate that a tenant's bucket has.
	mostRate = 20
	// A tenant may be up to spareRequests ahead of its rate, so that one whose
	// requests come unevenly loses few. It has fewer below spareLevel.
	spareRequests = 8
	spareLevel    = 0.3
	// mostLag is how far the steady level may trail the last one.
	mostLag = 0.15
	// leastZone is the fewest requests over which the level is measured, if the burst has so many.
	leastZone = 100
)

// The level keeps about half of the burst for tenants that may come. A tenant that is
// alone should have nearly all of it. So until there is a sign of another, a tenant's
// bucket is simply a slightly smaller copy of the shared one.
const (
	aloneBurst = 0.95
	// othersRemembered is the least time after such a sign until a tenant can be alone again.
	othersRemembered = 10 * time.Second
)

// Bucket is a shared token bucket's numbers.
type Bucket struct {
	PerSecond, Burst float64
}

// Level is what one node knows of a shared bucket. The zero value takes it to be full.
type Level struct {
	at time.Time
	// last is the level as it was last seen, from 0 to 1, and steady is the same
	// without the steps that requests and bursts make.
	last, steady float64
	// costs reports that requests cost more than one unit.
	costs bool

	// divided is set from a sign of other tenants, at othersAt, until the bucket is full again.
	divided  bool
	othersAt time.Time
	tenant   uint64 // of the last request
}

// A Sighting is what the store answered to one request.
type Sighting struct {
	At time.Time
	// Tenant is a hash of the tenant's key.
	Tenant uint64
	Cost   int64
	// UntilFull is how long the shared bucket would take to fill. Unlike the units that
	// are left, it is the same for a node's share in an outage.
	UntilFull time.Duration
	// Counted reports that the tenant's own bucket was asked too. OwnUntilFull is then its time.
	Counted      bool
	OwnUntilFull time.Duration
}

// zone is the bottom part of the bucket, in units, that the level measures. While the
// bucket holds more, tenants are not limited. A small zone makes shares settle in seconds,
// even if the whole bucket takes minutes to fill.
func (l *Level) zone(b Bucket) float64 {
	if l.costs {
		return b.Burst
	}
	return min(b.Burst, max(b.PerSecond, leastZone))
}

// settling is about how long shares take to follow a change, in seconds.
func (l *Level) settling(b Bucket) float64 { return l.zone(b) / b.PerSecond }

// Observe takes a sighting, and reports whether what was known before it was out of date.
func (l *Level) Observe(b Bucket, s Sighting) (wasStale bool) {
	l.costs = l.costs || s.Cost > 1
	zone, elapsed := l.zone(b), s.At.Sub(l.at).Seconds()
	if elapsed < 0 && elapsed > -l.settling(b) {
		return false // answers can overtake each other
	}
	level := min(max(b.Burst-s.UntilFull.Seconds()*b.PerSecond, 0)/zone, 1)
	l.lookForOthers(b, s, level)
	wasStale = l.at.IsZero() || math.Abs(elapsed) > l.settling(b)/4
	steady := level + (l.steady-level)*math.Exp(-2*math.Abs(elapsed)/l.settling(b))
	lag := max(2*float64(s.Cost)/zone, mostLag)
	l.at, l.last, l.steady = s.At, level, min(max(steady, level-lag), level+lag)
	return wasStale
}

// lookForOthers finds the tenants of other nodes by what is missing from the shared
// bucket, and not from the copy that this request's tenant has of it.
func (l *Level) lookForOthers(b Bucket, s Sighting, level float64) {
	zone := l.zone(b)
	used, remembered := (1-level)*zone, s.At.Sub(l.othersAt).Seconds() < max(othersRemembered.Seconds(), 2*l.settling(b))
	switch {
	case s.Tenant != l.tenant && !l.at.IsZero() && (level < 1 || remembered),
		s.Counted && !l.divided && used-s.OwnUntilFull.Seconds()*b.PerSecond > max(zone*(1-aloneBurst)/2, float64(s.Cost)/2):
		l.divided, l.othersAt = true, s.At
	case used < float64(s.Cost+1) && !remembered:
		l.divided = false
	}
	l.tenant = s.Tenant
}

// IsShort reports whether tenants must be counted. They need not be while the bucket holds more than its zone.
func (l *Level) IsShort(b Bucket) bool { return l.zone(b) == b.Burst || !l.at.IsZero() && l.last < 1 }

// Tenant returns the numbers of a tenant's own bucket, for a request of that cost.
func (l *Level) Tenant(b Bucket, weight float64, cost int64) Bucket {
	if !l.divided {
		return Bucket{PerSecond: b.PerSecond, Burst: math.Ceil(aloneBurst*l.zone(b)/float64(cost)) * float64(cost)}
	}
	rate := func(level float64) float64 {
		below := aloneLevel - level + max(lowLevel-level, 0)
		return b.PerSecond * min(weight*math.Exp(-steepness*below), mostRate)
	}
	requests := 1 + spareRequests*min(l.last/spareLevel, 1)
	// The burst follows each step, which holds the level still. The rate must not: a
	// tenant that retries hardest would always meet it at its highest.
	return Bucket{PerSecond: rate(l.steady), Burst: rate(l.last)*l.settling(b) + requests*float64(cost)}
}

// LongestAdvice bounds the wait that a tenant is told. Its bucket's own answer
// holds only while the level stays as it is.
func (l *Level) LongestAdvice(b Bucket) time.Duration {
	return time.Duration(min(max(l.settling(b), time.Minute.Seconds()), math.MaxInt32) * float64(time.Second))
}
