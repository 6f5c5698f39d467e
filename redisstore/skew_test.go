package redisstore

import (
	"testing"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/store"
)

// askFrom sends one call as a node whose system clock is off by skew would.
func askFrom(t *testing.T, s *Store, skew time.Duration, limit *store.Limit) store.Result {
	request := store.Request{Deadline: time.Now().Add(time.Minute), Timeout: time.Minute - skew} // so it began at the skewed time
	request.GiveUp, request.Results = request.Deadline, make([]store.Result, 1)
	request.Items = []store.Item{{Limit: limit, ID: limit.Counter(""), Cost: 1, Time: store.NoMaxDelay}}
	if err := s.remote.ApplyBatch(&request); err != nil {
		t.Fatal(err)
	}
	return request.Results[0]
}

func TestANodesOwnClockDecidesNothing(t *testing.T) {
	t.Parallel()
	s, err := Open(redistest.Start(t).URL(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for _, numbers := range []algorithm.Limit{
		{Kind: algorithm.TokenBucket, Rate: 2, Period: time.Hour.Microseconds(), Capacity: 4},
		{Kind: algorithm.FixedWindow, Rate: 4, Capacity: 4, Calendar: &algorithm.Calendar{Unit: algorithm.Month, Zone: time.UTC}},
	} {
		limit, admitted := store.NewLimit("a", numbers), 0
		const year = 366 * 24 * time.Hour
		for _, skew := range []time.Duration{0, 0, 0, -year, -10 * time.Second, 0, year, 0, 0} {
			result := askFrom(t, s, skew, &limit)
			if result.Verdict == store.Fits {
				admitted++
			}
			if off := time.Since(time.UnixMicro(result.At)); off.Abs() > time.Minute {
				t.Errorf("%v: decided %v ago", numbers.Kind, off)
			}
		}
		if admitted != 4 {
			t.Errorf("%v: %d admitted, want 4", numbers.Kind, admitted)
		}
	}
}
