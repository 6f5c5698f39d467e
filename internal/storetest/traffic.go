package storetest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// traffic makes random operations, with numbers up to the stated limits.
type traffic struct {
	*rand.Rand
	limits      []*store.Limit
	charged     []store.Item // with Time set to when
	now, latest int64
	pace        int64
	stepsBack   bool
	steps       int
	oneCheck    bool // most batches are one check, on a few keys
}

const longSteps = 400

// upTo is spread over magnitudes, and often the bound itself.
func (r *traffic) upTo(bound int64) int64 {
	switch r.IntN(10) {
	case 0:
		return bound
	case 1, 2, 3:
		return r.Int64N(min(bound, 12) + 1)
	}
	return r.Int64N(min(bound, 1<<r.IntN(55)) + 1)
}

func newTraffic(seed uint64) *traffic {
	const year = 366 * 24 * 3600 * 1_000_000
	r := &traffic{Rand: rand.New(rand.NewPCG(seed, 0)), now: 1_800_000_000_000_000, stepsBack: seed%4 == 0}
	r.pace = 1000 + r.upTo(year-1000)
	// A lease that has expired stays so in memory, and in a shared store only once written.
	kinds := algorithm.Concurrency
	if r.stepsBack {
		kinds--
	}
	r.steps, r.oneCheck = 40, seed%3 == 2
	if seed%10 == 1 { // one long log, with refunds far back in it
		limit := store.NewLimit(fmt.Sprint(seed), algorithm.Limit{Kind: algorithm.SlidingLog, Rate: 3000, Period: r.pace, Capacity: 3000})
		r.limits, r.steps = append(r.limits, &limit), longSteps
		return r
	}
	for i := range 3 {
		numbers := algorithm.Limit{Kind: 1 + algorithm.Kind(r.IntN(int(kinds))), Period: r.pace}
		if numbers.Kind == algorithm.FixedWindow && r.IntN(2) == 0 {
			numbers.Calendar = &algorithm.Calendar{Unit: algorithm.CalendarUnit(1 + r.IntN(3)), Zone: time.FixedZone("west", -12600)}
		}
		for plan := range uint64(2) { // plans of one limit
			numbers.Soft = (seed+plan)%7 == 0 && !numbers.Kind.Queues() && numbers.Kind != algorithm.Concurrency
			if c := numbers.Calendar; c != nil && c.Unit != algorithm.Day && seed%2 == 0 {
				numbers.Calendar = &algorithm.Calendar{Unit: c.Unit, Zone: c.Zone, Anchor: algorithm.Anchor{Days: int32(seed+3*plan) % 7, Seconds: int32(seed)}}
			}
			numbers.Rate = r.upTo(1e15)
			if numbers.Capacity = numbers.Rate; numbers.Kind.IsBucket() && numbers.Rate > 0 {
				for numbers.Capacity = 1 + r.upTo(1e15); numbers.DrainTime(numbers.Capacity) > 100*year; {
					numbers.Capacity /= 2
				}
			}
			limit := store.NewLimit(fmt.Sprint(seed, "/", i), numbers)
			r.limits = append(r.limits, &limit)
		}
	}
	return r
}

func (r *traffic) tick() {
	r.latest = max(r.latest, r.now)
	if r.steps == longSteps {
		r.now += r.Int64N(r.pace / 50)
		return
	}
	switch r.IntN(8) {
	case 0:
	case 1:
		if r.stepsBack {
			r.now = r.latest - r.Int64N(min(2*r.pace, 900_000))
		}
	case 2:
		r.now += r.Int64N(2 * r.pace)
	default:
		r.now += r.upTo(r.pace / 16)
	}
}

func (r *traffic) item() store.Item {
	one := store.Item{Limit: r.limits[r.IntN(len(r.limits))], Key: fmt.Sprint(r.IntN(2)), Time: store.NoMaxDelay}
	one.ID, one.Cost = one.Limit.Counter(one.Key), r.upTo(min(one.Limit.Capacity/int64(1+r.IntN(20))+1, 1e15))
	switch choice := r.IntN(100); {
	case r.steps == longSteps && choice >= 75 && choice < 81: // no debt, reset or block cuts it short
	case choice < 50:
	case choice < 60:
		one.Time = r.upTo(2 * r.pace)
	case choice < 75:
		one.Op = store.Op(1 + r.IntN(3))
	case choice < 77:
		one.Op, one.Cost = store.Force, r.upTo(1e15)
	case choice < 79:
		one.Op = store.Reset
	case choice < 81:
		one.Op, one.Time = store.Block, r.upTo(r.pace)
	case choice < 86 && one.Limit.Kind != algorithm.Concurrency:
		one.Op, one.Time = store.ChargeLate, r.now+r.pace/8-r.Int64N(r.pace<<r.IntN(3)/2+1)
	case len(r.charged) > 0:
		one = r.charged[max(len(r.charged)-1-r.IntN(3*r.steps/2), 0)]
		if one.Op = store.Refund; one.Limit.Kind != algorithm.Concurrency {
			one.Cost = r.upTo(min(one.Cost+1, 1e15))
		} else if r.IntN(2) == 0 {
			one.Op = []store.Op{store.Renew, store.Retake}[r.IntN(2)]
		} else if r.IntN(2) == 0 {
			one.Op, one.Time = store.Claim, r.now+r.Int64N(8) // of a lease that may have ended
		}
	}
	if one.Limit.Kind == algorithm.Concurrency && one.Op.Decides() {
		one.Cost, one.Lease.Life = min(one.Cost, 1e11), 1000+r.upTo(r.pace)
		copy(one.Lease.ID[:], fmt.Sprintf("%016x", r.Uint64()))
	}
	return one
}

func (r *traffic) group() (g store.Group) {
	for range max(r.IntN(6)-2, 1) {
		if one := r.item(); !slices.ContainsFunc(g.Items, func(other store.Item) bool { return other.ID == one.ID }) {
			g.Items = append(g.Items, one)
		}
	}
	g.Refused, g.Guarded = r.IntN(30) == 0, (g.Items[0].Op == store.Refund || g.Items[0].Op == store.Claim) && r.IntN(2) == 0
	return g
}
