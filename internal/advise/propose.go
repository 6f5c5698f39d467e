package advise

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/rules"
)

// A Goal says what a proposal must achieve. Both numbers are percentages.
type Goal struct {
	// Share of the clients must never be refused.
	Share float64 `json:"share"`
	// Headroom is added to the lowest numbers that manage that.
	Headroom float64 `json:"headroom"`
}

// A Proposal is a limit drawn from logs.
type Proposal struct {
	replay.Traffic
	Goal
	// Rate, Burst, KeysSpared and Refused are those of Lowest. Burst is its capacity.
	Rate       string `json:"rate"`
	Burst      int64  `json:"burst"`
	Keys       int64  `json:"keys"`
	KeysSpared int64  `json:"keys_spared"`
	Refused    int64  `json:"refused"`
	// Recommended is Lowest with headroom. Stated is the rate that was given, if one was.
	Recommended *replay.Trial `json:"recommended"`
	Lowest      *replay.Trial `json:"lowest"`
	Stated      *replay.Trial `json:"stated,omitempty"`
	// Policy holds the recommended numbers, in shadow mode.
	Policy string `json:"policy"`
	// Chart has a series for each trial, in the order above.
	Chart *replay.Chart `json:"-"`
}

// A search tries limits on the logged requests, each on the real limiter.
type search struct {
	*replay.Recording
	goal Goal
	// like is a rate whose period every trial uses.
	like headgate.Rate
}

// A fit is the outcome of a search.
type fit struct{ lowest, recommended headgate.Limit }

// A logTooLarge is the error of a search that reached a rate that a sliding log cannot hold.
type logTooLarge struct{ rate headgate.Rate }

func (e logTooLarge) Error() string { return fmt.Sprintf("a sliding log cannot hold %s", e.rate) }

// mayRefuse returns how many of some clients may be refused while the share is spared.
func (g Goal) mayRefuse(clients int) int {
	const slack = 1e-9 // 99% of 100 is 99, whatever floating point makes of it
	return clients - int(max(math.Ceil(float64(clients)*g.Share/100-slack), 1))
}

// pad adds the headroom, and rounds up to two significant digits.
func (g Goal) pad(n int64) int64 {
	if g.Headroom == 0 {
		return n
	}
	padded, step := int64(min(math.Ceil(float64(n)*(100+g.Headroom)/100), rules.MaxCost)), int64(1)
	for padded/step >= 100 {
		step *= 10
	}
	return (padded + step - 1) / step * step
}

func (s *search) build(algorithm string, units, burst int64) (headgate.Limit, error) {
	rate := headgate.Per(units, s.like.Period())
	if unit, zone := s.like.Calendar(); unit != 0 && algorithm == fixedWindow {
		rate = headgate.PerCalendar(units, unit, zone)
	}
	if algorithm == slidingLog && !logHolds(rate) {
		return headgate.Limit{}, logTooLarge{rate}
	}
	return build(algorithm, rate, burst)
}

// fit finds the lowest rate that spares the share, with a bucket of one
// period's worth, and then the lowest burst at that rate.
func (s *search) fit(ctx context.Context, algorithm string) (f fit, err error) {
	totals := s.Totals()
	allowed := s.goal.mayRefuse(len(totals))
	spares := func(units, burst int64) (bool, error) {
		limit, err := s.build(algorithm, units, burst)
		if err != nil {
			return false, err
		}
		return s.RefusesAtMost(ctx, limit, allowed)
	}

	// No limit refuses a client whose whole traffic fits at once.
	enough := min(max(totals[len(totals)-allowed-1], 1), rules.MaxCost)
	units, err := least(enough, func(n int64) (bool, error) { return spares(n, n) })
	burst := units
	if err == nil && hasBucket(algorithm) {
		burst, err = least(units, func(n int64) (bool, error) { return spares(units, n) })
	}
	if err == nil {
		f.lowest, err = s.build(algorithm, units, burst)
	}
	if err == nil {
		f.recommended, err = s.build(algorithm, s.goal.pad(units), s.goal.pad(burst))
	}
	return f, err
}

// least returns the least number from 1 to enough that works, given that all
// above it do. It starts low, where a trial fails early and so costs little.
func least(enough int64, works func(int64) (bool, error)) (int64, error) {
	for fails := int64(0); enough-fails > 1; {
		n := min(2*fails+1, (fails+enough)/2)
		switch ok, err := works(n); {
		case err != nil:
			return 0, err
		case ok:
			enough = n
		default:
			fails = n
		}
	}
	return enough, nil
}

// propose reports whom the fit refuses, and whom a stated limit does, if one is given.
func (s *search) propose(ctx context.Context, f fit, stated ...headgate.Limit) (*Proposal, error) {
	trials, chart, err := s.Try(ctx, slices.Concat([]headgate.Limit{f.recommended, f.lowest}, stated)...)
	if err != nil {
		return nil, err
	}
	lowest := trials[1]
	s.warn(lowest)
	s.Caveat(f.lowest)
	p := &Proposal{
		Traffic: *s.Traffic, Goal: s.goal, Rate: lowest.Rate, Burst: f.lowest.Capacity(), Refused: lowest.Refused,
		Keys: int64(lowest.Keys), KeysSpared: int64(lowest.Keys - lowest.KeysRefused), Recommended: trials[0], Lowest: lowest, Chart: chart,
	}
	if len(stated) > 0 {
		p.Stated = trials[2]
	}
	return p, nil
}

// warn notes what makes the numbers a poor guide.
func (s *search) warn(lowest *replay.Trial) {
	if s.Last.Sub(s.First) < s.like.Period()*9/10 {
		s.Notes = append(s.Notes, fmt.Sprintf("The logs cover less than one period of %s, so a whole period will need more than is proposed. Use longer logs.", lowest.Rate))
	}
	if lowest.Keys == 1 {
		s.Notes = append(s.Notes, "All requests share one counter, so --spare has no effect: the lowest numbers refuse nothing.")
	} else if n := lowest.Keys; s.goal.Share < 100 && s.goal.mayRefuse(n) == 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("%g%% of %d is all of them, so the busiest sets the numbers, even if it is one that you want to stop. "+
			"--spare %g%% leaves it out.", s.goal.Share, n, spareAllButOne(n)))
	}
}

// spareAllButOne returns a short percentage that lets one of n clients be refused.
func spareAllButOne(n int) float64 {
	for scale := 1.0; ; scale *= 10 {
		if share := math.Floor(100*scale*float64(n-1)/float64(n)) / scale; (Goal{Share: share}).mayRefuse(n) <= 1 {
			return share
		}
	}
}
