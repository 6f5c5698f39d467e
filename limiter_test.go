package headgate_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

func newLimiter(t *testing.T, config headgate.Config) *headgate.Limiter {
	limiter := headgate.New(config)
	t.Cleanup(func() { limiter.Close() })
	return limiter
}

func TestNodesSplitABudget(t *testing.T) {
	for _, algorithm := range limits.Algorithms {
		clock := new(storetest.Clock)
		limiter := newLimiter(t, headgate.Config{Nodes: 12, Clock: clock.Now})
		admitted := func(limit headgate.Limit) (n int) {
			for limiter.Allow(t.Context(), limit, "k").Allowed {
				n++
			}
			return n
		}
		limit := storetest.Limit(algorithm, "a", 1000, time.Second)
		if got := []int{admitted(limit), admitted(storetest.Limit(algorithm, "small", 5, time.Second)), admitted(storetest.Limit(algorithm, "none", 0, time.Second))}; !slices.Equal(got, []int{83, 1, 0}) {
			t.Errorf("%s: shares of 1000, 5 and 0 are %v", algorithm, got)
		}
		if d := limiter.AllowN(t.Context(), limit, "other", 84); d.Reason != headgate.StoreDown || d.Err == nil {
			t.Errorf("%s: above the share: %+v", algorithm, d)
		}
		if d := limiter.AllowN(t.Context(), limit, "other", 1001); d.Reason != headgate.NeverFits {
			t.Errorf("%s: above the limit: %+v", algorithm, d)
		}
		if d := limiter.Allow(t.Context(), limit, "k"); algorithm == "token_bucket" && d.RetryAfter != 12*time.Millisecond {
			t.Errorf("a twelfth of 1000/s regains a unit in %v", d.RetryAfter)
		}
	}
}

func TestCallsThatAreRefusedUncharged(t *testing.T) {
	limit := storetest.Limit("fixed_window", "a", 100, time.Hour)
	limiter := newLimiter(t, headgate.Config{})
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if d := limiter.Allow(ended, limit, "k"); d.Reason != headgate.Canceled || !errors.Is(d.Err, context.Canceled) || d.Degraded() {
		t.Errorf("an ended context: %+v", d)
	}
	if d, each := limiter.AllowAll(t.Context(), slices.Repeat([]headgate.Check{limit.For("k")}, 65)...); d.Reason != headgate.Invalid || len(each) != 65 {
		t.Errorf("65 checks: %+v", d)
	}
	if d, _ := limiter.AllowAll(t.Context(), limit.For("k"), headgate.Check{}); d.Reason != headgate.Invalid {
		t.Errorf("a zero Check: %+v", d)
	}
	if d := limiter.Peek(t.Context(), limit, "k", 100); !d.Allowed {
		t.Errorf("something was charged: %+v", d)
	}
	if d := newLimiter(t, headgate.Config{Nodes: -1}).Allow(t.Context(), limit, "k"); !errors.Is(d.Err, headgate.ErrInvalid) || d.Allowed {
		t.Errorf("an invalid Config: %+v", d)
	}
}

func TestAllowDoesNotAllocate(t *testing.T) {
	clock := new(storetest.Clock)
	limiter := newLimiter(t, headgate.Config{Clock: clock.Now})
	for _, algorithm := range limits.Algorithms {
		limit := storetest.Limit(algorithm, "a", 100, time.Second)
		if allocations := testing.AllocsPerRun(2000, func() {
			clock.Advance(5 * time.Millisecond)
			limiter.Allow(context.Background(), limit, "k")
		}); allocations != 0 {
			t.Errorf("%s: %v allocations", algorithm, allocations)
		}
	}
}

func TestSlotsAreRenewedWhileTheirHolderLives(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		limiter, slots := newLimiter(t, headgate.Config{}), headgate.Concurrency("a", 1)
		free := func() bool { return limiter.Peek(t.Context(), slots, "k", 1).Allowed }
		limiter.Reserve(t.Context(), slots.For("k"))
		if time.Sleep(time.Hour); free() {
			t.Error("the slot expired under a live holder")
		}
		limiter.Close()
		if time.Sleep(15 * time.Second); !free() {
			t.Error("the slot outlived its holder by a lease")
		}
	})
}

func TestClocksBeforeTheEpochWork(t *testing.T) {
	for _, algorithm := range limits.Algorithms {
		var now time.Time
		limiter, limit := newLimiter(t, headgate.Config{Clock: func() time.Time { return now }}), storetest.Limit(algorithm, "a", 1, time.Minute)
		limiter.Allow(t.Context(), limit, "k")
		d := limiter.Allow(t.Context(), limit, "k")
		if now = now.Add(d.RetryAfter); d.Allowed || d.RetryAfter < time.Minute || !limiter.Allow(t.Context(), limit, "k").Allowed {
			t.Errorf("%s: %+v", algorithm, d)
		}
	}
}
