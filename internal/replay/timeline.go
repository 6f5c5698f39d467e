package replay

import (
	"maps"
	"time"
)

// A Bin adds up the requests, or their units, of one stretch of time.
type Bin struct{ Admitted, Refused, RefusedByOthers int64 }

// Total is all that was sent.
func (b Bin) Total() int64 { return addUnits(b.Admitted+b.Refused, b.RefusedByOthers) }

func (b *Bin) count(o outcome, units int64) {
	switch o {
	case admitted:
		b.Admitted = addUnits(b.Admitted, units)
	case refused:
		b.Refused = addUnits(b.Refused, units)
	case refusedByOthers:
		b.RefusedByOthers = addUnits(b.RefusedByOthers, units)
	}
}

// Add adds another bin to b.
func (b *Bin) Add(other Bin) {
	b.count(admitted, other.Admitted)
	b.count(refused, other.Refused)
	b.count(refusedByOthers, other.RefusedByOthers)
}

// A Chart holds timelines that share their bins.
type Chart struct {
	Start  time.Time
	Step   time.Duration
	Series [][]Bin
}

// The most bars in a chart. A scenario has few, so that a trickle still shows beside a burst.
const (
	logBins      = 240
	scenarioBins = 50
)

// roundSteps are the widths that a bin may have. Each is a multiple of the one
// before, so bins merge exactly; past the last, they double.
var roundSteps = []time.Duration{
	time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute, 5 * time.Minute, 10 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 6 * time.Hour, 12 * time.Hour, 24 * time.Hour,
}

func stepAfter(step int64) int64 {
	for _, round := range roundSteps {
		if round.Microseconds() > step {
			return round.Microseconds()
		}
	}
	return 2 * step
}

// timelines count requests over a span that is not known beforehand, in
// bounded memory: when the bins run out, they widen. Nil timelines count nothing.
type timelines struct {
	step, first  int64 // first is the number of the first bin, from the epoch
	length, most int64
	series       [][]Bin
}

func newTimelines(series int, most int64) *timelines {
	return &timelines{step: stepAfter(0), most: most, series: make([][]Bin, series)}
}

// add counts at a time that is not before the first one added.
func (t *timelines) add(series int, at int64, o outcome, units int64) {
	if t == nil {
		return
	}
	if t.length == 0 {
		t.first = at / t.step
	}
	for at/t.step-t.first >= t.most {
		t.widen()
	}
	index := at/t.step - t.first
	t.length = max(t.length, index+1)
	if t.series[series] == nil {
		t.series[series] = make([]Bin, t.most)
	}
	t.series[series][index].count(o, units)
}

func (t *timelines) widen() {
	factor := stepAfter(t.step) / t.step
	first := t.first / factor
	for _, bins := range t.series {
		for i, bin := range bins {
			bins[i] = Bin{}
			bins[(t.first+int64(i))/factor-first].Add(bin)
		}
	}
	t.length = (t.first+t.length-1)/factor - first + 1
	t.step, t.first = t.step*factor, first
}

func (t *timelines) chart() *Chart {
	if t == nil || t.length == 0 {
		return nil
	}
	chart := &Chart{Start: time.UnixMicro(t.first * t.step).UTC(), Step: time.Duration(t.step) * time.Microsecond}
	for _, bins := range t.series {
		chart.Series = append(chart.Series, bins[:min(t.length, int64(len(bins)))])
	}
	return chart
}

// A closeUp finds, in one pass, the few periods in which most was refused.
// Over a whole log the algorithms look alike; this is where they differ.
type closeUp struct {
	step    int64
	current int64
	recent  map[int64]algorithmBins

	best      map[int64]algorithmBins
	bestEnd   int64
	bestScore int64
}

type algorithmBins [algorithms]Bin

// A close-up scores one period, and shows it with half a period before and one after.
const (
	binsPerPeriod = 30
	binsScored    = binsPerPeriod
	binsBefore    = binsPerPeriod / 2
	binsAfter     = binsPerPeriod
)

func newCloseUp(period time.Duration) *closeUp {
	return &closeUp{step: period.Microseconds() / binsPerPeriod, recent: map[int64]algorithmBins{}}
}

// advance moves to a request's time. The counts that follow may lie later, after a queue.
func (c *closeUp) advance(now int64) {
	if c != nil && now/c.step != c.current {
		c.score()
		c.current = now / c.step
	}
}

func (c *closeUp) score() {
	var score int64
	for index, bins := range c.recent {
		switch age := c.current - index; {
		case age >= binsScored+binsBefore:
			delete(c.recent, index)
		case age < binsScored:
			for _, bin := range bins {
				score = addUnits(score, bin.Refused)
			}
		}
	}
	if score > c.bestScore {
		c.best, c.bestEnd, c.bestScore = maps.Clone(c.recent), c.current+binsAfter, score
	}
}

func (c *closeUp) add(algorithm int, at int64, o outcome, units int64) {
	if c == nil {
		return
	}
	index := at / c.step
	addTo := func(to map[int64]algorithmBins) {
		bins := to[index]
		bins[algorithm].count(o, units)
		to[index] = bins
	}
	if index <= c.current+binsScored+binsAfter {
		addTo(c.recent)
	}
	if c.best != nil && index <= c.bestEnd {
		addTo(c.best)
	}
}

func (c *closeUp) chart() *Chart {
	if c == nil {
		return nil
	}
	if c.score(); c.best == nil {
		return nil
	}
	const length = binsBefore + binsScored + binsAfter
	first := c.bestEnd - length + 1
	chart := &Chart{Start: time.UnixMicro(first * c.step).UTC(), Step: time.Duration(c.step) * time.Microsecond}
	for algorithm := range algorithms {
		series := make([]Bin, length)
		for i := range series {
			series[i] = c.best[first+int64(i)][algorithm]
		}
		chart.Series = append(chart.Series, series)
	}
	return chart
}
