package storetest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
)

type scenario func(s *stage)

// stage is a limiter on an empty store, and the means to check its answers.
type stage struct {
	*testing.T
	*headgate.Limiter
	ctx      context.Context
	clock    *Clock
	newStore NewStore
}

func newStage(t *testing.T, newStore NewStore) *stage {
	limiter, clock := NewLimiter(t, newStore(t))
	return &stage{T: t, Limiter: limiter, ctx: t.Context(), clock: clock, newStore: newStore}
}

// forEach plays a scenario on a new stage for each of the five algorithms.
func forEach(play func(s *stage, algorithm string)) scenario {
	return func(s *stage) {
		for _, algorithm := range limits.Algorithms {
			s.Run(algorithm, func(t *testing.T) { play(newStage(t, s.newStore), algorithm) })
		}
	}
}

// admitted counts how many of n calls for the key "k" are admitted.
func (s *stage) admitted(limit headgate.Limit, n int) (count int) {
	for range n {
		d := s.Allow(s.ctx, limit, "k")
		must(s, d.Err)
		if d.Allowed {
			count++
		}
	}
	return count
}

// admittedAt is admitted for one call at each of the times.
func (s *stage) admittedAt(limit headgate.Limit, times ...time.Duration) (count int) {
	for _, at := range times {
		s.clock.Set(at)
		count += s.admitted(limit, 1)
	}
	return count
}

func (s *stage) remaining(limit headgate.Limit, key string) int64 {
	d := s.Peek(s.ctx, limit, key, 0)
	must(s, d.Err)
	return d.Remaining
}

func every(step, until time.Duration) (times []time.Duration) {
	for at := time.Duration(0); at < until; at += step {
		times = append(times, at)
	}
	return times
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func failsWith(t testing.TB, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got error %v, want %v", what, err, want)
	}
}
