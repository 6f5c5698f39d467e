package storetest

import (
	"strconv"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/store"
)

// checkTolerance has a node spend more keys than one report holds, the first of
// them whole. The store must have every unit.
func checkTolerance(t *testing.T, newStore NewStore) {
	const capacity, keys = 200, 70
	shared := newStore(t)
	clock := new(Clock)
	node := headgate.New(headgate.Config{Store: shared, Clock: clock.Now, Timeout: time.Minute})
	defer node.Close()
	fleet := store.SharedOf(node)
	if fleet == nil {
		return
	}
	fleet.AwaitJoined(t.Context())
	tolerant := func(algorithm string) headgate.Limit {
		return Limit(algorithm, "tolerant", capacity, 24*time.Hour).WithTolerance(0.2)
	}
	admitted := map[string]*[keys]int64{limits.TokenBucket: {}, limits.FixedWindow: {}, limits.SlidingLog: {}, limits.SlidingCounter: {}}
	for algorithm, counts := range admitted {
		for i := range 3*keys + capacity {
			key := max(i-capacity, 0) % keys
			if d := node.AllowN(t.Context(), tolerant(algorithm), strconv.Itoa(key), 2); d.Allowed {
				counts[key] += 2
			}
		}
		if counts[0] < capacity || counts[0] > capacity*1.2 {
			t.Errorf("%s admitted %d of %d", algorithm, counts[0], capacity)
		}
	}
	if node.Stats().Tolerated == 0 {
		t.Error("every call asked the store")
	}
	for node.Stats().Unreported > 0 && t.Context().Err() == nil && !fleet.Degraded() {
		time.Sleep(10 * time.Millisecond)
	}
	for algorithm, counts := range admitted {
		roomy := Limit(algorithm, "tolerant", 2*capacity, 24*time.Hour)
		for key, want := range counts {
			if d := node.Peek(t.Context(), roomy, strconv.Itoa(key), 0); d.Err != nil || 2*capacity-d.Remaining != want {
				t.Fatalf("%s admitted %d for key %d, and the store has %d (%v)", algorithm, want, key, 2*capacity-d.Remaining, d.Err)
			}
		}
	}
}
