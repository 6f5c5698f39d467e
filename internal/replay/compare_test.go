package replay

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/footprint"
	"github.com/headgate/headgate/internal/testenv"
)

var byAddress = Selection{Key: []string{"ip"}}

func column[T any](c *Comparison, of func(AlgorithmResult) T) (values [algorithms]T) {
	for i, a := range c.Algorithms {
		values[i] = of(a)
	}
	return values
}

func TestCompareOnAPublicLog(t *testing.T) {
	logs := logsAt(t, testenv.Sample(t, "traffic/wordpress.log"))
	c, err := Compare(t.Context(), logs, byAddress, headgate.Per(60, time.Minute), 0, Options{})
	if err != nil {
		t.Fatal(err)
	}
	got := column(c, func(a AlgorithmResult) string { return fmt.Sprintln(a.Algorithm, a.Refused, a.KeysRefused, a.Peak) })
	want := "token_bucket 93 4 111\nleaky_bucket 93 4 60\nfixed_window 198 4 100\nsliding_log 297 6 60\nsliding_counter 235 5 83\n"
	if strings.Join(got[:], "") != want {
		t.Errorf("got %q", got)
	}
}

func TestTheBoundaryScenario(t *testing.T) {
	for _, text := range []string{"100/min", "100/day", "100/week"} {
		rate, err := headgate.ParseRate(text)
		if err != nil {
			t.Fatal(err)
		}
		c, err := Scenarios[0].Compare(t.Context(), rate, 0, Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got := column(c, func(a AlgorithmResult) int64 { return a.Admitted }); got[2] != 200 || got[3] != 100 || c.Algorithms[2].DifferingShare != 0.5 {
			t.Errorf("at %s: admitted %v", text, got)
		}
		if span := c.First.Format(time.TimeOnly) + c.Last.Format(time.TimeOnly); text == "100/min" && span != "11:00:5911:01:00" {
			t.Errorf("sent from %v to %v", c.First, c.Last)
		}
	}
}

func TestCompareMeasuresDelayMemoryAndClients(t *testing.T) {
	// Two clients at 10:00:00; at 10:10:00 they are forgotten, and a third is alone.
	log := requests(4, 0, "203.0.113.1", "GET /a", 200) + requests(1, 0, "203.0.113.2", "GET /a", 200) +
		requests(9, 0, "203.0.113.2", "GET /other", 200) + requests(1, 900, "203.0.113.3", "GET /a", 200)
	selection := Selection{Key: []string{"ip"}, Paths: []string{"/a"}}
	c, err := Compare(t.Context(), logsOf(t, log), selection, headgate.Per(2, time.Minute), 3, Options{Charts: true})
	if err != nil {
		t.Fatal(err)
	}
	if got := column(c, func(a AlgorithmResult) [3]int64 { return [3]int64{a.Refused, a.Peak, a.Differing} }); c.Matched != 6 || c.Keys != 3 ||
		got != [algorithms][3]int64{{1, 3, 1}, {1, 2, 1}, {2, 2, 0}, {2, 2, 0}, {2, 2, 0}} {
		t.Errorf("%d matched of %d keys; refused, peak and differing: %v", c.Matched, c.Keys, got)
	}
	if got := c.Algorithms[1].Delays; got != (Delays{2, 45_000, 60_000}) {
		t.Errorf("delays: %+v", got)
	}
	two, logs := 2*footprint.Process.Key, footprint.Process.Of(slidingLog, 2, 2)
	if got := column(c, func(a AlgorithmResult) int64 { return a.MemoryBytes }); got != [algorithms]int64{two, two, two, logs, two} {
		t.Errorf("memory: %v", got)
	}
	if len(c.Clients) != 1 || c.Clients[0].Key != "203.0.113.1" || c.Clients[0].Requests != 4 || c.Clients[0].Refused["fixed_window"] != 2 {
		t.Errorf("clients: %+v", c.Clients)
	}
	// The queue lets one out at 10:00:30 and one at 10:01:00.
	leaky := c.CloseUp.Series[1]
	at := func(second int) Bin {
		return leaky[time.Date(2025, 3, 4, 10, 0, second, 0, time.UTC).Sub(c.CloseUp.Start)/c.CloseUp.Step]
	}
	if at(0) != (Bin{Admitted: 2, Refused: 1}) || at(30) != (Bin{Admitted: 1}) || at(60) != at(30) {
		t.Errorf("close-up from %v: %v", c.CloseUp.Start, leaky)
	}
}

func TestThePeakMeterEqualsACountOfEveryWindow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const period = 10
		m := peakMeter{period: period, byKey: map[uint64]*passages{}}
		byKey := map[uint64][]passage{}
		var now, want int64
		for range rapid.IntRange(1, 60).Draw(t, "requests") {
			now += rapid.Int64Range(0, 12).Draw(t, "gap")
			key, units := rapid.Uint64Range(0, 2).Draw(t, "key"), rapid.Int64Range(0, 5).Draw(t, "units")
			m.sweepAt = 0
			m.add(key, now, 0, units)
			byKey[key] = append(byKey[key], passage{now, units})
			var within int64
			for _, p := range byKey[key] {
				if now-p.at < period {
					within += p.units
				}
			}
			want = max(want, within)
		}
		if m.peak != want {
			t.Fatalf("peak %d, want %d", m.peak, want)
		}
	})
}

func TestTimelinesKeepEveryRequestInItsBin(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		times := rapid.SliceOfN(rapid.Int64Range(1e15, 1e15+1<<rapid.IntRange(1, 50).Draw(t, "span")), 1, 50).Draw(t, "times")
		slices.Sort(times)
		lines := newTimelines(1, scenarioBins)
		for _, at := range times {
			lines.add(0, at, refused, 1)
		}
		chart := lines.chart()
		want := make([]Bin, len(chart.Series[0]))
		for _, at := range times {
			want[time.UnixMicro(at).Sub(chart.Start)/chart.Step].Refused++
		}
		if len(want) > scenarioBins || !slices.Equal(chart.Series[0], want) {
			t.Fatalf("got %v, want %v", chart.Series[0], want)
		}
	})
}
