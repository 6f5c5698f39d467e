package engine

import (
	"cmp"
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
)

// A sender is a tenant that sends requests at random times or, with workers, keeps so many going.
type sender struct {
	weight float64 // 0 is absent
	// demand is in requests a second, or in workers.
	demand float64
	// joins is when it starts.
	joins time.Duration
	// retry is how long a worker waits after a refusal.
	retry time.Duration

	request rules.Request
	got     float64 // in the same unit as demand, while the test measures
}

func times(n int, like sender) []sender { return slices.Repeat([]sender{like}, n) }

// maxMin gives each tenant's weighted max-min share of a capacity.
func maxMin(tenants []sender, capacity float64) []float64 {
	weight := func(i int) float64 { return cmp.Or(tenants[i].weight, 1) }
	order, shares, weights := make([]int, len(tenants)), make([]float64, len(tenants)), 0.0
	for i := range tenants {
		order[i], weights = i, weights+weight(i)
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(tenants[a].demand/weight(a), tenants[b].demand/weight(b)) })
	for _, i := range order {
		shares[i] = min(tenants[i].demand, capacity*weight(i)/weights)
		capacity, weights = capacity-shares[i], weights-weight(i)
	}
	return shares
}

// A simulation runs events in order of time, on one goroutine of a synctest bubble.
type simulation struct {
	*testing.T
	nodes  []*Engine
	link   *remotetest.Node // the first node's
	random *rand.Rand
	start  time.Time
	events []event
}

type event struct {
	at time.Duration
	do func()
}

func (s *simulation) Len() int           { return len(s.events) }
func (s *simulation) Less(i, j int) bool { return s.events[i].at < s.events[j].at }
func (s *simulation) Swap(i, j int)      { s.events[i], s.events[j] = s.events[j], s.events[i] }
func (s *simulation) Push(e any)         { s.events = append(s.events, e.(event)) }
func (s *simulation) Pop() (e any) {
	e, s.events = s.events[len(s.events)-1], s.events[:len(s.events)-1]
	return e
}

func (s *simulation) now() time.Duration               { return time.Since(s.start) }
func (s *simulation) after(d time.Duration, do func()) { heap.Push(s, event{s.now() + d, do}) }

// about is from half of d to one and a half.
func (s *simulation) about(d time.Duration) time.Duration {
	return time.Duration(float64(d) * (0.5 + s.random.Float64()))
}

func (s *simulation) runUntil(end time.Duration) {
	for len(s.events) > 0 && s.events[0].at < end {
		next := heap.Pop(s).(event)
		time.Sleep(next.at - s.now())
		next.do()
	}
}

// simulate counts in memory if there is one node.
func simulate(t *testing.T, fields string, nodes int, tenants []sender, test func(*simulation)) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for calls that outlast the store
		s, db := &simulation{T: t, random: rand.New(rand.NewPCG(1, 2))}, new(remotetest.Database)
		for i := range nodes {
			config := headgate.Config{Nodes: nodes}
			if nodes > 1 {
				link := db.NewNode(t, nil)
				if config.Store = link; i == 0 {
					s.link = link
				}
			}
			s.nodes = append(s.nodes, engineOn(newLimiter(t, config), "rules: [{name: shared, fair_by: attr.tenant, weight_from: attr.weight, "+fields+"}]"))
		}
		for i := range tenants {
			tenants[i].got, tenants[i].request.Attrs = 0, map[string]string{"tenant": fmt.Sprint(i)}
			if weight := tenants[i].weight; weight > 0 {
				tenants[i].request.Attrs["weight"] = fmt.Sprint(weight)
			}
		}
		synctest.Wait()
		s.start = time.Now()
		test(s)
	})
}

// send keeps each tenant to one node, so that no node sees them all.
func (s *simulation) send(tenants []sender, i int) *Verdict {
	return must(s.nodes[i%len(s.nodes)].Decide(s.Context(), &tenants[i].request, Track))
}

// wantShares holds every tenant to 90% of its share, and all of them to the limit.
func (s *simulation) wantShares(tenants []sender, capacity, atMost float64) {
	s.Helper()
	total, worst, who := 0.0, 2.0, 0
	for i, share := range maxMin(tenants, capacity) {
		if total += tenants[i].got; tenants[i].got/share < worst {
			worst, who = tenants[i].got/share, i
		}
	}
	s.Logf("tenant %d got %.1f%% of its share, and all %.1f%% of the limit", who, 100*worst, 100*total/capacity)
	if worst < 0.9 || total < 0.945*capacity || total > atMost {
		s.Fail()
	}
}

// sendAtRates has each tenant send at its rate, and measures from one time to another.
func (s *simulation) sendAtRates(tenants []sender, from, to time.Duration) {
	for i := range tenants {
		gap := time.Duration(float64(time.Second) / tenants[i].demand)
		tenants[i].demand = 0 // it becomes what was really sent
		var send func()
		send = func() {
			if v := s.send(tenants, i); s.now() >= from {
				if tenants[i].demand += 1 / (to - from).Seconds(); v.Allowed {
					tenants[i].got += 1 / (to - from).Seconds()
				}
			}
			s.after(time.Duration(s.random.ExpFloat64()*float64(gap)), send)
		}
		s.after(tenants[i].joins+time.Duration(s.random.Float64()*float64(min(gap, time.Second))), send)
	}
	s.runUntil(to)
}

func TestATokenBucketIsSharedFairly(t *testing.T) {
	const second = time.Second
	flood, late := []sender{{demand: 1000}}, 4*second
	for _, c := range []struct {
		name, fields     string
		perSecond, burst float64
		tenants          []sender
		from, to         time.Duration
		onAFleetToo      bool
	}{
		{"one", "rate: 100/s", 100, 100, flood, 0, 5 * second, true},
		{"two", "rate: 100/s", 100, 100, append(flood, sender{demand: 80, joins: late}), late + 3*second, late + 13*second, true},
		{"two with weights", "rate: 100/s", 100, 100, append(flood, sender{demand: 150, weight: 3}), 3 * second, 13 * second, false},
		{"ten, nine of them small", "rate: 100/s", 100, 100, append(flood, times(9, sender{demand: 5, joins: late})...), late + 2*second, late + 8*second, true},
		{"ten of every size", "rate: 100/s", 100, 100,
			slices.Concat(flood, times(3, sender{demand: 25}), times(3, sender{demand: 60, weight: 2}), times(3, sender{demand: 2})), 3 * second, 18 * second, false},
		{"ten with large weights", "rate: 100/s", 100, 100,
			slices.Concat([]sender{{demand: 500, weight: 1000}}, times(9, sender{demand: 25, weight: 500})), 3 * second, 18 * second, false},
		{"ten by the minute", "rate: 3000/min", 50, 3000, append(flood, times(9, sender{demand: 12, joins: late})...), late + 5*second, late + 25*second, false},
		{"ten with a small burst", "rate: 20/s", 20, 20, append([]sender{{demand: 200}}, times(9, sender{demand: 5})...), 5 * second, 55 * second, false},
		{"ten with costs", "rate: 50000/s, cost: 500", 100, 100, append(flood, times(9, sender{demand: 25})...), 3 * second, 18 * second, false},
		{"a thousand", "rate: 2000/s", 2000, 2000, append(times(5, sender{demand: 1000}), times(995, sender{demand: 1})...), 0, 8 * second, true},
		{"a thousand, all over their share", "rate: 100/s", 100, 100, append(times(5, sender{demand: 20}), times(995, sender{demand: 0.3})...), 60 * second, 460 * second, false},
	} {
		for _, nodes := range []int{1, 3} {
			if nodes == 1 || c.onAFleetToo {
				t.Run(fmt.Sprintf("%s on %d", c.name, nodes), func(t *testing.T) {
					t.Parallel()
					tenants := slices.Clone(c.tenants)
					simulate(t, c.fields, nodes, tenants, func(s *simulation) {
						s.sendAtRates(tenants, c.from, c.to)
						s.wantShares(tenants, c.perSecond, c.perSecond+c.burst/(c.to-c.from).Seconds())
					})
				})
			}
		}
	}
}

func TestATenantThatIsAloneMaySendInBatches(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		tenants := make([]sender, 2)
		simulate(t, "rate: 100/s", nodes, tenants, func(s *simulation) {
			batch := func() (admitted int) {
				for i := range 150 {
					if must(s.nodes[i%nodes].Decide(s.Context(), &tenants[0].request, Once)).Allowed {
						admitted++
					}
				}
				return admitted
			}
			for second := range 15 {
				got := batch()
				// Another tenant comes once, and is remembered for 10 seconds.
				if other := second == 2; (second <= 2 || second > 13) && got < 95 || other && !s.send(tenants, 1).Allowed {
					t.Errorf("on %d nodes, %d were admitted in second %d", nodes, got, second)
				}
				time.Sleep(time.Second)
			}
		})
	}
}

func TestATenantThatObeysRetryAfterGetsItsShare(t *testing.T) {
	tenants := append([]sender{{demand: 1000}}, times(4, sender{demand: 1000})...)
	simulate(t, "rate: 100/s", 1, tenants, func(s *simulation) {
		var retries, inVain float64
		for i := 1; i < len(tenants); i++ {
			var send func(isRetry bool)
			send = func(isRetry bool) {
				v := s.send(tenants, i)
				if s.now() >= 3*time.Second {
					if isRetry {
						retries++
					}
					if v.Allowed {
						tenants[i].got += 0.1
					} else if isRetry {
						inVain++
					}
				}
				s.after(max(v.RetryAfter, time.Millisecond), func() { send(!v.Allowed) })
			}
			s.after(0, func() { send(false) })
		}
		s.sendAtRates(tenants[:1], 3*time.Second, 13*time.Second)
		s.wantShares(tenants, 100, 110)
		if t.Logf("%.0f of %.0f retries were refused", inVain, retries); retries == 0 || inVain > retries/4 {
			t.Fail()
		}
	})
}

func TestSharesHoldWithinANodesPartOfAnOutage(t *testing.T) {
	// Tenants 0 and 2 reach the first node.
	tenants := []sender{{demand: 1000}, {demand: 1}, {demand: 20}}
	simulate(t, "rate: 200/s", 2, tenants, func(s *simulation) {
		s.after(time.Second, func() { s.link.Set(remotetest.Faults{Down: true}) })
		s.sendAtRates(tenants, 4*time.Second, 12*time.Second)
		s.wantShares([]sender{tenants[0], tenants[2]}, 100, 115)
	})
}

// work runs each tenant's workers, whose requests last about a second, and measures the slots that they hold.
func (s *simulation) work(tenants []sender, slots int, from, to time.Duration) {
	inFlight := 0
	for i := range tenants {
		var send func()
		send = func() {
			v := s.send(tenants, i)
			if !v.Allowed {
				s.after(s.about(tenants[i].retry), send)
				return
			}
			if inFlight++; inFlight > slots {
				s.Fatalf("%d requests are in flight", inFlight)
			}
			lasts := s.about(time.Second)
			tenants[i].got += float64(max(min(s.now()+lasts, to)-max(s.now(), from), 0)) / float64(to-from)
			s.after(lasts, func() {
				inFlight--
				must(0, v.Finish(s.Context(), Ending{}))
				s.after(time.Millisecond, send)
			})
		}
		for range int(tenants[i].demand) {
			s.after(tenants[i].joins+s.about(time.Second/2), send)
		}
	}
	s.runUntil(to)
}

func TestSlotsAreSharedFairly(t *testing.T) {
	const ms, late = time.Millisecond, 2 * time.Second
	for _, c := range []struct {
		name        string
		slots       int
		tenants     []sender
		onAFleetToo bool
	}{
		{"one", 100, []sender{{demand: 110, retry: 10 * ms}}, false},
		{"one in a small limit", 10, []sender{{demand: 12, retry: 5 * ms}}, false},
		{"two", 100, []sender{{demand: 110, retry: 50 * ms}, {demand: 60, retry: 300 * ms, joins: late}}, true},
		{"two with weights", 100, []sender{{demand: 110, retry: 50 * ms}, {demand: 90, weight: 3, retry: 300 * ms, joins: late}}, false},
		{"ten, nine of them small", 100, append([]sender{{demand: 110, retry: 50 * ms}}, times(9, sender{demand: 3, retry: 300 * ms, joins: late})...), true},
		{"ten, all over their share", 300, append(times(2, sender{demand: 150, retry: 100 * ms}), times(8, sender{demand: 45, retry: 400 * ms, joins: late})...), false},
		{"a thousand", 2000, append(times(2, sender{demand: 1200, retry: 300 * ms}), times(998, sender{demand: 1, retry: 300 * ms, joins: late})...), false},
	} {
		for _, nodes := range []int{1, 3} {
			if nodes == 1 || c.onAFleetToo {
				t.Run(fmt.Sprintf("%s on %d", c.name, nodes), func(t *testing.T) {
					t.Parallel()
					tenants := slices.Clone(c.tenants)
					simulate(t, fmt.Sprint("algorithm: concurrency, lease: 1h, max: ", c.slots), nodes, tenants, func(s *simulation) {
						s.work(tenants, c.slots, late+4*time.Second, late+10*time.Second)
						s.wantShares(tenants, float64(c.slots), float64(c.slots))
					})
				})
			}
		}
	}
}

func TestASmallLimitKeepsASlotOnceItIsWanted(t *testing.T) {
	tenants := make([]sender, 2)
	simulate(t, "algorithm: concurrency, lease: 1h, max: 4", 2, tenants, func(s *simulation) {
		first := s.send(tenants, 0)
		for range 3 {
			s.send(tenants, 0)
		}
		refused := s.send(tenants, 1)
		synctest.Wait()
		s.send(tenants, 0) // its node learns that a slot is wanted
		must(0, first.Finish(s.Context(), Ending{}))
		if large, small := s.send(tenants, 0), s.send(tenants, 1); refused.Allowed || large.Allowed || !large.Deciding.OverShare || !small.Allowed {
			t.Errorf("got %+v, then %+v and %+v", refused.Answer, large.Answer, small.Answer)
		}
	})
}

func TestKeptSlotsAreKeptAtTheTurnOfAQueue(t *testing.T) {
	tenants := make([]sender, 2)
	simulate(t, "algorithm: concurrency, lease: 1h, max: 20}, {name: pace, algorithm: leaky_bucket, rate: 10/s, queue: 99", 1, tenants, func(s *simulation) {
		admitted := [2]int{}
		for _, i := range append(make([]int, 25), 1, 1) {
			if must(s.nodes[0].Decide(s.Context(), &tenants[i].request, Track|Wait)).Allowed {
				admitted[i]++
			}
		}
		if admitted != [2]int{19, 1} {
			t.Errorf("admitted %v", admitted)
		}
	})
}

func TestARefundReturnsToTheTenantsShareToo(t *testing.T) {
	tenants := make([]sender, 1)
	simulate(t, "rate: 100/day, count_status: 200", 1, tenants, func(s *simulation) {
		for i := range 300 {
			v := s.send(tenants, 0)
			if must(0, v.Finish(s.Context(), Ending{Status: []int{200, 500}[min(i/20, 1)]})); !v.Allowed {
				t.Fatalf("request %d: %+v", i, v.Answer)
			}
		}
	})
}

func TestAskingForAKeptSlotFitsInOneTimeout(t *testing.T) {
	tenants := make([]sender, 3) // 0 and 2 reach the first node
	simulate(t, "algorithm: concurrency, lease: 1h, max: 20", 2, tenants, func(s *simulation) {
		for range 19 {
			s.send(tenants, 0)
		}
		s.link.Set(remotetest.Faults{RoundTrip: 40 * time.Millisecond})
		time.AfterFunc(30*time.Millisecond, func() { s.link.Set(stalled) })
		withinOneTimeout(s.T, func() {
			if v := s.send(tenants, 2); !v.Degraded {
				t.Errorf("the second call was answered, or never made: %+v", v.Answer)
			}
		})
	})
}
