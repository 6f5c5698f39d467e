package storetest

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
)

// passage is units that went through, in microseconds since [Start].
type passage struct{ at, units int64 }

// checkProperties plays seeded random timelines. Every wait must be exact, and
// what went through must keep the algorithm's bound.
func checkProperties(t *testing.T, newStore NewStore, algorithm string) {
	s := newStage(t, newStore)
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		n, size, period := 1+random.Int64N(12), 1+random.Int64N(12), 1000+random.Int64N(10_000_000)
		limit, err := limits.Build(algorithm, fmt.Sprint("seed", seed), headgate.Per(n, time.Duration(period)*time.Microsecond), size, size-1)
		must(t, err)
		var passed []passage
		refusals := 0
		for range 60 {
			if random.IntN(2) == 0 {
				s.clock.Advance(time.Duration(random.Int64N(period/2)) * time.Microsecond)
			}
			cost := 1 + random.Int64N(limit.Capacity())
			d := s.AllowN(s.ctx, limit, "k", cost)
			s.checkWaits(d, cost)
			if d.Allowed {
				passed = append(passed, passage{d.At.Add(d.Delay).Sub(Start).Microseconds(), cost})
			} else {
				refusals++
			}
		}
		if refusals == 0 || len(passed) < 2 {
			t.Fatalf("%v: the timeline proves nothing: %d refused, %d admitted", limit, refusals, len(passed))
		}
		checkBound(t, limit, passed)
	}
}

// checkWaits looks ahead to the times that a decision promised.
func (s *stage) checkWaits(d headgate.Decision, cost int64) {
	now := d.At.Sub(Start)
	defer s.clock.Set(now)
	fitsAt := func(wait time.Duration, cost int64) bool {
		s.clock.Set(now + wait)
		return s.Peek(s.ctx, d.Limit, "k", cost).Allowed
	}
	if !fitsAt(0, d.Remaining) || fitsAt(0, d.Remaining+1) {
		s.Fatalf("Remaining is not the most that fits: %+v", d)
	}
	if !d.Allowed && (fitsAt(d.RetryAfter-time.Microsecond, cost) || !fitsAt(d.RetryAfter, cost)) {
		s.Fatalf("RetryAfter is not exact for cost %d: %+v", cost, d)
	}
	if all := d.Limit.Capacity(); fitsAt(d.ResetAfter-time.Microsecond, all) || !fitsAt(d.ResetAfter, all) {
		s.Fatalf("ResetAfter is not exact: %+v", d)
	}
}

func checkBound(t *testing.T, limit headgate.Limit, passed []passage) {
	n, period := limit.Rate().Units(), limit.Rate().Period().Microseconds()
	window := func(p passage) int64 { return (Start.UnixMicro() + p.at) / period }
	for i, first := range passed {
		units := int64(0)
		for _, last := range passed[i:] {
			units += last.units
			span, holds := last.at-first.at, false
			switch limit.Algorithm() {
			case "token_bucket":
				holds = (units-limit.Capacity())*period <= span*n
			case "leaky_bucket": // delays are rounded up to a microsecond
				holds = (units-last.units)*period <= (span+1)*n
			case "sliding_log":
				holds = span >= period || units <= n
			case "fixed_window":
				holds = window(first) != window(last) || units <= n
			case "sliding_counter":
				holds = (window(first) != window(last) || units <= n) && (span >= period || units < 2*n)
			}
			if !holds {
				t.Fatalf("%v let %d units through from %d to %d µs", limit, units, first.at, last.at)
			}
		}
	}
}
