package shed_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/shed"
)

// The simulated service has 50 threads, and a request needs one for 250 ms on
// average: 200 requests a second. Past 50 in flight all of them slow down, and a
// client hangs up after two seconds.
const (
	threads    = 50
	meanWork   = 250 * time.Millisecond
	capacity   = threads * float64(time.Second/meanWork)
	hangUp     = 2 * time.Second
	tick       = 10 * time.Millisecond
	calmLoad   = 0.5
	overload   = 3.0
	beforeEnds = 1 * time.Minute
	onsetEnds  = 4 * time.Minute
	steadyEnds = 7 * time.Minute
	afterEnds  = 10 * time.Minute
	lastEnds   = 11 * time.Minute
)

// mix is 5% critical, 15% high, 50% normal and 30% low.
var mix = slices.Concat(
	slices.Repeat([]shed.Priority{shed.Critical}, 1), slices.Repeat([]shed.Priority{shed.High}, 3),
	slices.Repeat([]shed.Priority{shed.Normal}, 10), slices.Repeat([]shed.Priority{shed.Low}, 6))

type call struct {
	priority shed.Priority
	arrived  time.Duration
	work     time.Duration // what is left to do
	tickets  []*shed.Ticket
	served   bool
}

func (c *call) end() {
	for _, ticket := range c.tickets {
		ticket.Done()
	}
	c.tickets = nil
}

type simulation struct {
	now      time.Duration
	calls    []*call
	inFlight []*call
	levels   []float64 // each second, how many priorities the Worker sheds
}

// simulate offers half the service's capacity, then three times it for six
// minutes, then half again. It runs on virtual time.
func simulate(protected bool) *simulation {
	s := &simulation{}
	clock := func() time.Time { return time.Unix(1_800_000_000, 0).Add(s.now) }
	limiter := headgate.New(headgate.Config{Clock: clock})
	defer limiter.Close()
	worker, err := shed.NewWorker(shed.WorkerConfig{Capacity: threads, Clock: clock})
	if err != nil {
		panic(err)
	}
	fleet, err := shed.NewFleet(limiter, shed.FleetConfig{Capacity: threads, Reserved: 0.2})
	if err != nil {
		panic(err)
	}
	var shedders []shed.Shedder
	if protected {
		shedders = []shed.Shedder{worker, fleet}
	}

	random := rand.New(rand.NewPCG(1, 2))
	for arrival := time.Duration(0); s.now < lastEnds || len(s.inFlight) > 0; s.now += tick {
		load := calmLoad
		if s.now >= beforeEnds && s.now < steadyEnds {
			load = overload
		}
		for ; arrival <= s.now && s.now < lastEnds; arrival += time.Duration(random.ExpFloat64() / (load * capacity) * float64(time.Second)) {
			work := time.Duration((0.5 + random.Float64()) * float64(meanWork))
			s.arrive(&call{priority: mix[random.IntN(len(mix))], arrived: s.now, work: work}, shedders)
		}
		s.work()
		if s.now%time.Second == 0 {
			s.levels = append(s.levels, worker.Shedding(shed.Low)+worker.Shedding(shed.Normal)+worker.Shedding(shed.High))
		}
	}
	return s
}

func (s *simulation) arrive(c *call, shedders []shed.Shedder) {
	s.calls = append(s.calls, c)
	for _, shedder := range shedders {
		ticket := shedder.Admit(context.Background(), c.priority)
		if c.tickets = append(c.tickets, ticket); !ticket.Allowed {
			c.end()
			return
		}
	}
	s.inFlight = append(s.inFlight, c)
}

func (s *simulation) work() {
	progress := tick * threads / time.Duration(max(len(s.inFlight), threads))
	s.inFlight = slices.DeleteFunc(s.inFlight, func(c *call) bool {
		c.work -= progress
		c.served = c.work <= 0
		if !c.served && s.now-c.arrived < hangUp {
			return false
		}
		c.end()
		return true
	})
}

// served returns the percentage served of a priority's calls that arrived in a span.
func (s *simulation) served(priority shed.Priority, from, to time.Duration) float64 {
	var offered, served float64
	for _, c := range s.calls {
		if c.priority == priority && c.arrived >= from && c.arrived < to {
			offered++
			if c.served {
				served++
			}
		}
	}
	return 100 * served / offered
}

// Example_overload puts three times its capacity on a simulated service, with the
// shedders and without, and prints the share of requests served in time.
func Example_overload() {
	with, without := simulations()
	fmt.Println("minutes  load  shedders  critical  high  normal   low")
	for _, phase := range []struct {
		from, to time.Duration
		load     float64
	}{{beforeEnds, onsetEnds, overload}, {onsetEnds, steadyEnds, overload}, {steadyEnds, afterEnds, calmLoad}, {afterEnds, lastEnds, calmLoad}} {
		for i, s := range []*simulation{with, without} {
			served := func(p shed.Priority) float64 { return s.served(p, phase.from, phase.to) }
			fmt.Printf("%2.0f to %-2.0f %3.1fx  %-8s  %7.0f%%  %3.0f%%  %5.0f%%  %3.0f%%\n", phase.from.Minutes(), phase.to.Minutes(), phase.load,
				[]string{"both", "none"}[i], served(shed.Critical), served(shed.High), served(shed.Normal), served(shed.Low))
		}
	}
	// Output:
	// minutes  load  shedders  critical  high  normal   low
	//  1 to 4  3.0x  both          100%   37%     32%   14%
	//  1 to 4  3.0x  none            0%    0%      0%    0%
	//  4 to 7  3.0x  both          100%   95%     14%    0%
	//  4 to 7  3.0x  none            0%    0%      0%    0%
	//  7 to 10 0.5x  both          100%  100%     91%   69%
	//  7 to 10 0.5x  none          100%  100%    100%  100%
	// 10 to 11 0.5x  both          100%  100%    100%  100%
	// 10 to 11 0.5x  none          100%  100%    100%  100%
}

// simulations are the run with shedders and the run without, which a test and an example share.
var simulations = sync.OnceValues(func() (with, without *simulation) { return simulate(true), simulate(false) })

func TestThreeTimesCapacity(t *testing.T) {
	with, without := simulations()

	for from := beforeEnds; from < steadyEnds; from += 10 * time.Second {
		if got := with.served(shed.Critical, from, from+10*time.Second); got < 99 {
			t.Errorf("from %v, %.1f%% of critical requests were served", from, got)
		}
	}
	if got := without.served(shed.Critical, beforeEnds, steadyEnds); got > 50 {
		t.Errorf("without shedders %.1f%% of critical requests were served, so the load proves nothing", got)
	}

	steady := func(p shed.Priority) float64 { return with.served(p, onsetEnds, steadyEnds) }
	if low, normal, high := steady(shed.Low), steady(shed.Normal), steady(shed.High); low > 0 || normal <= low || high <= normal || high < 90 {
		t.Errorf("served %.1f%% of low, %.1f%% of normal and %.1f%% of high", low, normal, high)
	}

	// No flapping: the level climbs, stays, and comes down, and never goes far back.
	var peak float64
	for second, level := range with.levels[:steadyEnds/time.Second] {
		if peak = max(peak, level); peak-level > 0.05 {
			t.Fatalf("at %ds shedding fell from %.2f to %.2f under the same load", second, peak, level)
		}
	}
	recovery := with.levels[steadyEnds/time.Second+2:]
	if !slices.IsSortedFunc(recovery, func(a, b float64) int { return int(1000 * (b - a)) }) {
		t.Errorf("shedding rose again during the recovery: %.2f", recovery)
	}
	if most := slices.Max(slices.Concat(with.levels[:beforeEnds/time.Second], with.levels[afterEnds/time.Second:])); most > 0 {
		t.Errorf("the worker sheds at level %.2f in calm", most)
	}
	for _, priority := range priorities {
		// Even at half load, chance fills the fleet for a moment now and then.
		if got := with.served(priority, afterEnds, lastEnds); got < 99.5 {
			t.Errorf("afterwards %.1f%% of %v requests were served", got, priority)
		}
	}
}

func TestRecipeQuotesTheExamples(t *testing.T) {
	testenv.Quotes(t, "docs/recipes/shedding.md", "go", "shed/example_test.go")
	testenv.Quotes(t, "docs/recipes/shedding.md", "text", "shed/simulation_test.go")
}
