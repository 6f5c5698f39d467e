package redisstore

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/remote"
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
	// A lease that has expired stays so in memory, and on Redis only once written.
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
		for range 2 { // plans of one limit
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
	case len(r.charged) > 0:
		one = r.charged[max(len(r.charged)-1-r.IntN(3*r.steps/2), 0)]
		if one.Op = store.Refund; one.Limit.Kind != algorithm.Concurrency {
			one.Cost = r.upTo(min(one.Cost+1, 1e15))
		} else if r.IntN(2) == 0 {
			one.Op = []store.Op{store.Renew, store.Retake}[r.IntN(2)]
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
	g.Refused, g.Guarded = r.IntN(30) == 0, g.Items[0].Op == store.Refund && r.IntN(2) == 0
	return g
}

// plainCounter is a hook that counts the runs of decide_plain.lua.
type plainCounter struct{ atomic.Int64 }

func (*plainCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*plainCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (c *plainCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if slices.Contains(cmd.Args(), decidePlain.byHash[1]) {
			c.Add(1)
		}
		return next(ctx, cmd)
	}
}

// TestRedisAgreesWithMemory sends whole batches, with runs of identical calls,
// and takes answers from the memory of refusals wherever it has one.
func TestRedisAgreesWithMemory(t *testing.T) {
	t.Parallel()
	subject, err := Open(redistest.Start(t).URL(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer subject.Close()
	compared, remembered := 0, 0
	var plain plainCounter
	subject.driver.client.AddHook(&plain)
	for seed := range uint64(180) {
		r := newTraffic(seed)
		reference := memory.New(1<<30, func() time.Time { return time.UnixMicro(r.now) })
		compare := func(step int, request *store.Request) {
			want := request.Group
			want.Results = make([]store.Result, len(want.Items))
			reference.Apply(&want)
			for i, one := range want.Items {
				if compared++; request.Results[i] != want.Results[i] {
					t.Fatalf("seed %d, step %d, item %d of %d: %+v under %+v\n redis %+v\nmemory %+v", seed, step, i, len(want.Items), one, one.Limit.Limit, request.Results[i], want.Results[i])
				}
				if one.Time = want.Results[i].At; want.Results[i].Changed && one.Op.Decides() {
					r.charged = append(r.charged, one)
				}
			}
		}
		var requests []*store.Request
		for step := range r.steps {
			r.tick()
			for _, request := range requests {
				if request.Now = r.now; subject.remote.Recall(request) {
					remembered++
					compare(step, request)
				}
			}
			requests = r.send(t, subject.remote)
			for _, request := range requests {
				compare(step, request)
			}
		}
		reference.Close()
	}
	if remembered < 100 || plain.Load() < 300 {
		t.Errorf("of %d answers only %d were remembered ones, and only %d scripts were plain", compared, remembered, plain.Load())
	}
}

func (r *traffic) send(t *testing.T, to *remote.Store) (requests []*store.Request) {
	deadline := time.Now().Add(time.Minute)
	terms := store.Request{Now: r.now, Clock: 1, Deadline: deadline, GiveUp: deadline}
	shared := r.item()
	oneCheck := r.oneCheck && shared.Limit.Kind != algorithm.Concurrency && r.IntN(4) > 0
	for call := range 1 + r.IntN(10) {
		group, repeats := r.group(), max(r.IntN(10)-5, 1)
		if oneCheck {
			shared.Key = fmt.Sprint(call % 8)
			shared.ID = shared.Limit.Counter(shared.Key)
			group, repeats = store.Group{Items: []store.Item{shared}}, 1+r.IntN(30)/29
		}
		if slices.ContainsFunc(group.Items, func(one store.Item) bool { return one.Limit.Kind == algorithm.Concurrency }) {
			repeats = 1 // a lease is taken once
		}
		for range repeats {
			request := terms
			request.Group = group
			request.Results = make([]store.Result, len(group.Items))
			requests = append(requests, &request)
		}
	}
	if err := to.ApplyBatch(requests...); err != nil {
		t.Fatal(err)
	}
	return requests
}
