//go:build linux

package soak

import (
	"slices"
	"testing"
	"time"
)

const clock = "15:04:05.000"

// A span is a stretch of time. An admission's is from its request to its
// answer, so a slow machine widens the bounds and cannot fail them.
type span struct{ from, to time.Time }

func (s span) overlaps(other span) bool { return !s.to.Before(other.from) && !other.to.Before(s.from) }
func (s span) String() string           { return s.from.Format(clock) + " to " + s.to.Format(clock) }

// A crowd is some admissions, and the most that their span allows.
type crowd struct {
	span
	count int
	bound float64
}

func (c crowd) fullness() float64 {
	if c.count == 0 {
		return 0
	}
	return float64(c.count) / c.bound
}

func fuller(a, b crowd) crowd {
	if b.fullness() > a.fullness() {
		return b
	}
	return a
}

// fullest tries every span from one admission's start to another's end. It gives
// the one nearest to its bound among those with no failover, and among those with.
func fullest(admissions []span, most ceiling, rate float64, outages []outage) (steady, failedOver crowd) {
	byEnd := slices.SortedFunc(slices.Values(admissions), func(a, b span) int { return a.to.Compare(b.to) })
	failovers := slices.DeleteFunc(slices.Clone(outages), func(o outage) bool { return !o.failover })
	slices.SortFunc(failovers, func(a, b outage) int { return a.from.Compare(b.from) })
	for _, first := range byEnd {
		ahead, count, extra := failovers, 0, 0.0
		start, _ := slices.BinarySearchFunc(byEnd, first.from, func(s span, t time.Time) int { return s.to.Compare(t) })
		for _, last := range byEnd[start:] {
			if last.from.Before(first.from) {
				continue
			}
			for ; len(ahead) > 0 && !ahead[0].from.After(last.to); ahead = ahead[1:] {
				if !ahead[0].to.Before(first.from) {
					// A leaky bucket's turns are up to a second after its charges.
					extra += max(most(rate, ahead[0].twoPrimaries.Seconds()), bucket(rate, ahead[0].twoPrimaries.Seconds()))
				}
			}
			count++
			c := crowd{span{first.from, last.to}, count, most(rate, last.to.Sub(first.from).Seconds()) + extra}
			if extra == 0 {
				steady = fuller(steady, c)
			} else {
				failedOver = fuller(failedOver, c)
			}
		}
	}
	return steady, failedOver
}

// fullestShare looks at the first second of each outage. No write-back can land in
// it, and so give the node a new share of what is left.
func (l *load) fullestShare(admissions []span, most ceiling, n *node) (share crowd) {
	for _, o := range l.outages {
		within := slices.DeleteFunc(slices.Clone(admissions), func(s span) bool { return s.from.Before(o.from) || s.to.After(o.from.Add(time.Second)) })
		a, _ := fullest(within, most, perSecond/float64(min(n.fewestNodes.Load(), fleetSize)), nil)
		share = fuller(share, a)
	}
	return share
}

// checkRates holds every counter, in the store and in each node, to its bound over every span.
func (l *load) checkRates() {
	t := l.t
	t.Log("admissions, and how near the fullest span came to its bound:")
	t.Logf("  %-16s %8s %8s %10s %8s %8s", "rule", "shared", "steady", "failover", "degraded", "share")
	degradedInAll := 0
	for _, rule := range slices.Concat(keyedRules, pairedRules) {
		var shared, degraded int
		var steady, failedOver, share crowd
		for c, admissions := range l.admissions {
			switch {
			case c.rule != rule.name:
			case c.local == nil:
				shared += len(admissions)
				a, b := fullest(admissions, rule.most, perSecond, l.outages)
				steady, failedOver = fuller(steady, a), fuller(failedOver, b)
			default:
				degraded += len(admissions)
				if rule.onFailure == "local" {
					share = fuller(share, l.fullestShare(admissions, rule.most, c.local))
				}
			}
		}
		t.Logf("  %-16s %8d %7.0f%% %9.0f%% %8d %7.0f%%", rule.name, shared, 100*steady.fullness(), 100*failedOver.fullness(), degraded, 100*share.fullness())
		for condition, c := range map[string]crowd{"in the store": steady, "across a failover": failedOver, "from one node's share": share} {
			if c.fullness() > 1 {
				t.Errorf("%s admitted %d %s from %v; the bound is %.2f", rule.name, c.count, condition, c.span, c.bound)
			}
		}
		if rule.onFailure == "deny" && degraded > 0 {
			t.Errorf("%s admitted %d without the store", rule.name, degraded)
		}
		// Refusing everything would meet every bound.
		if asked := l.asked[rule.name]; shared <= asked/10 {
			t.Errorf("%s admitted only %d of %d", rule.name, shared, asked)
		}
		degradedInAll += degraded
	}
	if degradedInAll == 0 && l.isShared() {
		t.Error("no fault reached a failure mode")
	}

	spent := 0
	for c, admissions := range l.admissions {
		if c.rule == "quota" {
			spent += len(admissions)
		}
	}
	t.Logf("a quota of %d, asked for throughout, admitted %d", quota, spent)
	if spent == 0 || spent > quota {
		t.Errorf("the quota of %d admitted %d", quota, spent)
	}
}

// mostAtOnce is the largest number of spans that share an instant.
func mostAtOnce(spans []span) (most int) {
	var open []span
	for _, s := range slices.SortedFunc(slices.Values(spans), func(a, b span) int { return a.from.Compare(b.from) }) {
		open = append(slices.DeleteFunc(open, func(o span) bool { return !o.to.After(s.from) }), s)
		most = max(most, len(open))
	}
	return most
}

// checkHolders counts the requests that the upstream had in hand at once.
func (l *load) checkHolders() {
	for _, rule := range []string{"strict", "work"} {
		bound, all := maxSlots, l.holders[rule]
		if slotRules[rule] == "local" && l.isShared() {
			bound += fleetSize * (maxSlots / fleetSize)
		}
		undisturbed := slices.DeleteFunc(slices.Clone(all), func(s span) bool {
			return slices.ContainsFunc(l.outages, func(o outage) bool { return o.overlaps(s) })
		})
		// Those who lost their leases go on, and an old primary may grant its own.
		steady, worst, worstBound := mostAtOnce(undisturbed), mostAtOnce(all), bound+2*maxSlots
		l.t.Logf("max %d, on_failure %s: %d served; at once %d (bound %d), or %d with those that met an outage (bound %d)",
			maxSlots, slotRules[rule], len(all), steady, bound, worst, worstBound)
		if steady > bound || worst > worstBound || worst < 2 {
			l.t.Errorf("%s: the requests in flight were out of bounds", rule)
		}
	}
}

func (l *load) checkSettlements() {
	var acted [3]int
	for _, s := range l.settlements {
		acted[s.acted]++
		if s.acted > 1 && !l.failedOverDuring(s.span) {
			l.t.Errorf("a reservation was settled twice from %v", s.span)
		}
	}
	l.t.Logf("reservations that two calls raced to settle: %d settled once, %d twice, %d unconfirmed", acted[1], acted[2], acted[0])
	if acted[1] == 0 {
		l.t.Error("no reservation was settled")
	}
}

func TestTheBoundsCatchOneAdmissionTooMany(t *testing.T) {
	at := func(seconds float64, count int) []span {
		instant := epoch.Add(time.Duration(seconds * float64(time.Second)))
		return slices.Repeat([]span{{instant, instant}}, count)
	}
	failover := []outage{{span: span{at(10, 1)[0].from, at(11, 1)[0].to}, failover: true}}
	for name, test := range map[string]struct {
		admissions []span
		over       bool
	}{
		"a burst, then the rate":    {slices.Concat(at(0, 6), at(1, 6)), false},
		"one more, after a lull":    {slices.Concat(at(0, 1), at(5, 6), at(5.5, 4)), true},
		"a burst lost in failover":  {slices.Concat(at(9.9, 6), at(10, 6)), false},
		"more than a burst lost":    {slices.Concat(at(9.9, 6), at(10, 7)), true},
		"one more, after failover":  {at(12, 7), true},
		"one more, before failover": {at(9, 7), true},
	} {
		if worst := fuller(fullest(test.admissions, bucket, 6, failover)); (worst.fullness() > 1) != test.over {
			t.Errorf("%s: the fullest span has %d of %.2f", name, worst.count, worst.bound)
		}
	}
}
