package algorithm

import (
	"math/rand/v2"
	"testing"
)

func TestAdmitIsAdvanceThenCharge(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	number := func(bits int) int64 { return 1 + random.Int64N(1<<random.IntN(bits)) }
	for range 2000 {
		kind := []Kind{TokenBucket, LeakyBucket, FixedWindow, SlidingCounter}[random.IntN(4)]
		period, now := 1000+number(44), number(50)
		state := Fresh(now)
		for range 50 {
			limit := Limit{Kind: kind, Rate: number(49), Period: period, Capacity: number(49)}
			cost := 1 + random.Int64N(limit.Capacity)>>random.IntN(8)
			now += random.Int64N(period)>>random.IntN(12) - period/64

			want := Counter{State: state}
			limit.Advance(&want, now)
			wantDelay := int64(0)
			if limit.Wait(&want, cost) > 0 {
				want = Counter{State: state}
			} else {
				if kind.Queues() {
					wantDelay = limit.UntilEmpty(&want)
				}
				limit.Charge(&want, cost, Lease{})
			}
			after, used, delay := limit.Admit(state, now, cost)
			if used > 0 {
				state = after
			}
			if state != want.State || used != want.Used || delay != wantDelay {
				t.Fatalf("%+v, cost %d: %+v, used %d, delay %d; want %+v, delay %d", limit, cost, state, used, delay, want, wantDelay)
			}
		}
	}
}
