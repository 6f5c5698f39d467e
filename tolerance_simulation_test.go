package headgate_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

const simulatedCapacity, simulatedTolerance, simulatedPeriod = 200, 0.2, 4 * time.Second

type simulatedNode struct {
	*headgate.Limiter
	link *remotetest.Node
}

// A simulation is a fleet on virtual time, whose load and faults follow from a seed.
type simulation struct {
	*testing.T
	random *rand.Rand
	db     remotetest.Database
	nodes  []simulatedNode
}

func simulate(t *testing.T, seeds int, play func(s *simulation, limit headgate.Limit)) {
	for _, algorithm := range tolerantAlgorithms {
		for seed := range uint64(seeds) {
			t.Run(fmt.Sprint(algorithm, " seed ", seed), func(t *testing.T) {
				testenv.OnVirtualTime(t, func(t *testing.T) {
					t.Cleanup(func() { time.Sleep(time.Minute) }) // for calls that outlast their store
					s := &simulation{T: t, random: rand.New(rand.NewPCG(seed, 0))}
					s.db.ByKey = seed%2 == 1
					for range 1 + seed%5 {
						s.join()
					}
					time.Sleep(time.Second)
					play(s, storetest.Limit(algorithm, "limit", simulatedCapacity, simulatedPeriod).WithTolerance(simulatedTolerance))
				})
			})
		}
	}
}

func (s *simulation) join() {
	link := s.db.NewNode(s, nil)
	s.nodes = append(s.nodes, simulatedNode{newLimiter(s.T, headgate.Config{Store: link, Timeout: 300 * time.Millisecond}), link})
}

func (s *simulation) anyNode() simulatedNode { return s.nodes[s.random.IntN(len(s.nodes))] }

// disturb gives a node another delay, and sometimes a fault.
func (s *simulation) disturb() {
	fault := s.random.IntN(12)
	s.anyNode().link.Set(remotetest.Faults{RoundTrip: time.Duration(s.random.IntN(100)) * time.Millisecond, LoseReplies: fault == 0, LoseRequests: fault == 1})
}

type admission struct {
	at   time.Time
	cost int64
}

// peak is the most units that an exact counter of the limit would ever have held.
func peak(limit headgate.Limit, admitted []admission) (most float64) {
	slices.SortFunc(admitted, func(a, b admission) int { return a.at.Compare(b.at) })
	held, oldest := 0.0, 0
	for i, a := range admitted {
		switch limit.Algorithm() {
		case limits.TokenBucket:
			held = max(held-simulatedCapacity*a.at.Sub(admitted[max(i-1, 0)].at).Seconds()/simulatedPeriod.Seconds(), 0)
		case limits.SlidingLog:
			for ; a.at.Sub(admitted[oldest].at) >= simulatedPeriod; oldest++ {
				held -= float64(admitted[oldest].cost)
			}
		default:
			if period := simulatedPeriod.Microseconds(); i > 0 && a.at.UnixMicro()/period != admitted[i-1].at.UnixMicro()/period {
				held = 0
			}
		}
		held += float64(a.cost)
		most = max(most, held)
	}
	return most
}

// What the failure mode admits has a bound of its own, and is left out.
func TestTheFleetStaysWithinItsTolerance(t *testing.T) {
	passed := map[string]bool{}
	simulate(t, 10, func(s *simulation, limit headgate.Limit) {
		var (
			calls    sync.WaitGroup
			mu       sync.Mutex
			admitted = map[string][]admission{}
		)
		bound, churns := simulatedCapacity*(1+simulatedTolerance), s.random.IntN(2) == 0
		for step := range 120 {
			switch allowance := simulatedCapacity * simulatedTolerance / float64(len(s.nodes)); {
			case churns && step == 40:
				s.join()
				bound += allowance
			case churns && step == 80:
				s.nodes[0].link.Set(remotetest.Faults{Down: true})
				s.nodes, bound = s.nodes[1:], bound+allowance
			case step%4 == 0:
				s.disturb()
			}
			// One key is always flooded. The other is new every few steps, and is flooded at once.
			key, size := "hot", s.random.IntN(30)
			if step%20 == 10 {
				key, size = fmt.Sprint("cold ", step), 200
			}
			for range size {
				node, cost := s.anyNode(), 1+s.random.Int64N(3)
				calls.Go(func() {
					if d := node.AllowN(s.Context(), limit, key, cost); d.Allowed && !d.Degraded() {
						mu.Lock()
						defer mu.Unlock()
						admitted[key] = append(admitted[key], admission{d.At, cost})
					}
				})
			}
			time.Sleep(time.Duration(s.random.IntN(200)) * time.Millisecond)
		}
		calls.Wait()
		for key, list := range admitted {
			most := peak(limit, list)
			if most > bound {
				s.Errorf("%s reached %v, and its bound is %v", key, most, bound)
			}
			passed[limit.Algorithm()] = passed[limit.Algorithm()] || most > simulatedCapacity
		}
	})
	for _, algorithm := range tolerantAlgorithms {
		if !passed[algorithm] {
			t.Errorf("no run of %s passed the exact limit, so the bound was not tried", algorithm)
		}
	}
}

// The traffic is all that an exact limiter admits of bursts and pauses.
func TestToleranceRefusesNothingThatAnExactLimitAdmits(t *testing.T) {
	simulate(t, 5, func(s *simulation, limit headgate.Limit) {
		exact, tolerated := newLimiter(s.T, headgate.Config{}), int64(0)
		for range 60 {
			for range []int{1, 2, 5, 300}[s.random.IntN(4)] {
				if !exact.Allow(s.Context(), limit, "k").Allowed {
					break
				}
				if d := s.anyNode().Allow(s.Context(), limit, "k"); !d.Allowed {
					s.Fatalf("refused: %+v", d)
				}
			}
			time.Sleep(time.Duration(s.random.IntN([]int{300, 300, 6000}[s.random.IntN(3)])) * time.Millisecond)
		}
		for _, node := range s.nodes {
			tolerated += node.Stats().Tolerated
		}
		if tolerated == 0 {
			s.Error("every call asked the store")
		}
	})
}

func TestEveryToleratedUnitReachesTheStoreOnce(t *testing.T) {
	simulate(t, 5, func(s *simulation, limit headgate.Limit) {
		const capacity, allowances, keys = 1_000_000, 200_000, 100
		limit = storetest.Limit(limit.Algorithm(), "quota", capacity, 300*24*time.Hour).WithTolerance(simulatedTolerance)
		var admitted [keys]int64
		for range 100 {
			s.disturb()
			for range 20 {
				key, cost := s.random.IntN(keys), 1+s.random.Int64N(3)
				if d := s.anyNode().AllowN(s.Context(), limit, fmt.Sprint(key), cost); !d.Allowed || d.Err != nil {
					s.Fatalf("within an allowance of %d: %+v", allowances/len(s.nodes), d)
				}
				admitted[key] += cost
			}
			time.Sleep(time.Duration(s.random.IntN(200)) * time.Millisecond)
		}
		for _, node := range s.nodes {
			node.link.Set(remotetest.Faults{})
			node.Close()
		}
		for key, want := range admitted {
			// A bucket has drained by a unit at most.
			used := capacity - s.nodes[0].Peek(s.Context(), limit, fmt.Sprint(key), 0).Remaining
			if used != want && (limit.Algorithm() != limits.TokenBucket || used != want-1) {
				s.Errorf("key %d: the store has %d of %d", key, used, want)
			}
		}
	})
}
