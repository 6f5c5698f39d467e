package ops

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// A history of traffic has TrafficSteps steps, each a TrafficStep long.
const (
	TrafficStep  = 5 * time.Second
	TrafficSteps = 60

	maxReportedSeries = 64
)

var trafficList = store.List{Name: "traffic", Most: maxNodes, Evict: true}

// Outcome is what became of a request.
type Outcome uint8

// The outcomes.
const (
	Admitted Outcome = iota
	Delayed
	Refused
	ShadowRefused
	Shed
	Overage // admitted past a soft limit
	// Outcomes is how many there are.
	Outcomes
)

var outcomeNames = [Outcomes]string{"admitted", "delayed", "refused", "shadow_refused", "shed", "overage"}

// String names the outcome in metrics and in the console.
func (o Outcome) String() string { return outcomeNames[o] }

// Series holds, by the name of an outcome, a count for each step, oldest first.
// It leaves out the outcomes that did not occur.
type Series map[string][]int64

// History is recent traffic by rule. Under [Everything] each request counts once.
type History struct {
	// Last is the number of the last step, which is still going on, from the Unix epoch.
	Last  int64             `json:"last"`
	Rules map[string]Series `json:"rules"`
}

type traffic struct {
	// settled is a copy of byRule that requests read without the lock.
	settled atomic.Pointer[map[string]*tally]

	mu     sync.Mutex
	byRule map[string]*tally
	// idle holds the tallies that the last sample dropped, as a request may have been about to add to one.
	idle map[string]*tally
}

type tally struct {
	fresh [Outcomes]atomic.Int64 // since the last sample
	steps map[int64][Outcomes]int64
}

// Count counts a request under a rule, a shedder or [Everything], with one atomic addition.
func (a *Agent) Count(rule string, outcome Outcome) {
	if a != nil {
		a.traffic.of(rule).fresh[outcome].Add(1)
	}
}

func (t *traffic) of(rule string) *tally {
	if settled := t.settled.Load(); settled != nil {
		if known := (*settled)[rule]; known != nil {
			return known
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.tallyOf(rule)
}

func (t *traffic) tallyOf(rule string) *tally {
	if t.byRule == nil {
		t.byRule = map[string]*tally{}
	}
	if t.byRule[rule] == nil {
		t.byRule[rule] = &tally{steps: map[int64][Outcomes]int64{}}
	}
	return t.byRule[rule]
}

func stepOf(t time.Time) int64 { return t.UnixMilli() / TrafficStep.Milliseconds() }

// sample moves the latest counts into the current step, and drops the steps that are too old.
func (a *Agent) sample() {
	now := a.Now()
	a.top.expire(now)
	t, step := &a.traffic, stepOf(now)
	t.mu.Lock()
	defer t.mu.Unlock()
	for rule, idle := range t.idle {
		for outcome := range idle.fresh {
			if late := idle.fresh[outcome].Load(); late > 0 {
				t.tallyOf(rule).fresh[outcome].Add(late)
			}
		}
	}
	t.idle = map[string]*tally{}
	for rule, tally := range t.byRule {
		counts := tally.steps[step]
		for outcome := range counts {
			counts[outcome] += tally.fresh[outcome].Swap(0)
		}
		if counts != [Outcomes]int64{} {
			tally.steps[step] = counts
		}
		maps.DeleteFunc(tally.steps, func(old int64, _ [Outcomes]int64) bool { return old <= step-TrafficSteps })
		if len(tally.steps) == 0 {
			t.idle[rule] = tally
			delete(t.byRule, rule)
		}
	}
	if settled := t.settled.Load(); settled == nil || len(*settled) != len(t.byRule) || len(t.idle) > 0 {
		t.settled.Store(new(maps.Clone(t.byRule)))
	}
}

// history returns the traffic of no more than most rules. It prefers those with most refusals,
// then those with most traffic.
func (t *traffic) history(now time.Time, most int) History {
	h := History{Last: stepOf(now), Rules: map[string]Series{}}
	type weight struct{ troubled, admitted int64 }
	weights := map[string]weight{}
	t.mu.Lock()
	for rule, tally := range t.byRule {
		var w weight
		for step, counts := range tally.steps {
			for outcome, count := range counts {
				h.add(rule, outcomeNames[outcome], step, count)
			}
			w.admitted += counts[Admitted] + counts[Delayed] + counts[Overage]
			w.troubled += counts[Refused] + counts[ShadowRefused] + counts[Shed]
		}
		weights[rule] = w
	}
	t.mu.Unlock()
	ranked := slices.SortedFunc(maps.Keys(h.Rules), func(a, b string) int {
		return cmp.Or(cmp.Compare(weights[b].troubled, weights[a].troubled), cmp.Compare(weights[b].admitted, weights[a].admitted))
	})
	for _, rule := range ranked[min(len(ranked), most):] {
		if rule != Everything {
			delete(h.Rules, rule)
		}
	}
	return h
}

func (h History) add(rule, outcome string, step, count int64) {
	place := TrafficSteps - 1 - max(h.Last-step, 0)
	if count == 0 || place < 0 {
		return
	}
	if h.Rules[rule] == nil {
		h.Rules[rule] = Series{}
	}
	if h.Rules[rule][outcome] == nil {
		h.Rules[rule][outcome] = make([]int64, TrafficSteps)
	}
	h.Rules[rule][outcome][place] += count
}

// Traffic returns the fleet's history. With an error, which is the store's, it
// is this node's alone.
func (a *Agent) Traffic(ctx context.Context) (History, error) {
	others, err := readOthers[History](ctx, a, trafficList)
	a.sample()
	sum := a.traffic.history(a.Now(), maxReportedSeries)
	for _, other := range others {
		for rule, series := range other.Rules {
			for outcome, counts := range series {
				for i, count := range counts {
					sum.add(rule, outcome, other.Last-int64(len(counts)-1-i), count)
				}
			}
		}
	}
	return sum, err
}
