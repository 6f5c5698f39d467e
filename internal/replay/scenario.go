package replay

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate"
)

// A Scenario is built-in traffic from one client, scaled to the rate under test.
type Scenario struct {
	Name  string `json:"name"`
	Title string `json:"title"`
	// About says what is sent. An allowance is the rate's number.
	About   string `json:"about"`
	volleys []volley
}

// A volley sends the rate's number of requests, times share, evenly from one
// time up to another. Times are in periods from the start of a window.
type volley struct{ share, from, to float64 }

const lastSecond = 59.0 / 60 // of a minute

// Scenarios lists the built-in traffic.
var Scenarios = []Scenario{
	{"boundary", "The window boundary", "A full allowance just before a window ends, and another as the next one begins.",
		[]volley{{1, lastSecond, lastSecond}, {1, 1, 1}}},
	{"idle-burst", "A burst after idling", "A trickle, a pause, then one and a half allowances at once, followed by traffic at the rate.",
		[]volley{{0.1, 0, 0.25}, {1.5, 1.5, 1.5}, {1, 1.5, 2.5}}},
	{"late-burst", "A late burst", "A full allowance just before a window ends, then twice the rate through the next window.",
		[]volley{{1, lastSecond, lastSecond}, {2, 1, 2}}},
	{"overload", "Steady overload", "Twice the rate, evenly spread, for three periods.",
		[]volley{{6, 0, 3}}},
}

// maxScenarioRate keeps a scenario to a few seconds' work.
const maxScenarioRate = 1_000_000

// FindScenario returns the scenario of that name.
func FindScenario(name string) (*Scenario, error) {
	var names []string
	for i, s := range Scenarios {
		if strings.EqualFold(strings.ReplaceAll(name, "_", "-"), s.Name) {
			return &Scenarios[i], nil
		}
		names = append(names, s.Name)
	}
	return nil, fmt.Errorf("there is no scenario %q; choose one of %s", name, strings.Join(names, ", "))
}

// times returns when each request is sent, in order, in microseconds.
func (s *Scenario) times(rate headgate.Rate) ([]int64, error) {
	if rate.Units() < 1 || rate.Units() > maxScenarioRate {
		return nil, fmt.Errorf("a scenario needs a rate of 1 to 1,000,000 a period, found %s", rate)
	}
	period := rate.Period().Microseconds()
	start := time.Date(2025, time.January, 6, 11, 0, 0, 0, time.UTC).UnixMicro() / period * period
	if unit, _ := rate.Calendar(); unit == headgate.Week {
		start = time.Date(2025, time.January, 6, 0, 0, 0, 0, time.UTC).UnixMicro() // a Monday
	}
	var times []int64
	for _, v := range s.volleys {
		count := int(v.share*float64(rate.Units()) + 0.5)
		for i := range count {
			periods := v.from + (v.to-v.from)*float64(i)/float64(count)
			times = append(times, start+int64(periods*float64(period)+0.5))
		}
	}
	slices.Sort(times)
	return times, nil
}
