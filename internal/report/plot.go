package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/replay"
)

// A plot's heights are in pixels. Its widths are percentages, so it fits any screen or sheet while its text keeps its size.
const (
	scaleHeight = 16.0
	axisHeight  = 20.0
	minBar      = 1.5 // so that a single request shows
	minSlots    = 16
)

// A plot draws the lanes of one chart, each as the content of an SVG element.
type plot struct {
	*chart
	out           *strings.Builder
	margin, slots int   // empty slots before the first bin, and slots in all
	top           int64 // of the shared scale
	barHeight     float64
}

func newPlot(c *chart, out *strings.Builder) *plot {
	p := &plot{chart: c, out: out, barHeight: 64}
	if len(c.lanes) <= 2 {
		p.barHeight = 130
	}
	bins := 0
	for i := range c.lanes {
		bins = max(bins, len(c.data.Series[c.lanes[i].series]))
		p.top = max(p.top, p.scale(&c.lanes[i]))
	}
	p.margin = max(bins/40, (minSlots-bins)/2, 1)
	p.slots = bins + 2*p.margin
	return p
}

func (p *plot) printf(format string, args ...any) { fmt.Fprintf(p.out, format+"\n", args...) }

func (p *plot) baseline() float64 { return scaleHeight + p.barHeight }

func (p *plot) height() float64 { return p.baseline() + axisHeight }

// scale returns a round number that no bar of the lane exceeds.
func (p *plot) scale(l *lane) int64 {
	var most int64
	for _, bin := range p.data.Series[l.series] {
		most = max(most, bin.Total())
	}
	return roundUp(most)
}

// x returns the place of a time that is some bins after the first.
func (p *plot) x(bins float64) float64 { return 100 * (bins + float64(p.margin)) / float64(p.slots) }

func (p *plot) draw(l *lane) {
	top := p.top
	if p.ownScales {
		top = p.scale(l)
	}
	p.printf(`<text y="%.0f">%s in %s</text><line x2="100%%" y1="%.1f" y2="%.1[4]f"/>`, scaleHeight-4, replay.Count(top, l.measure), duration(p.data.Step), scaleHeight-0.5)
	p.drawTimeAxis()
	for i, bin := range p.data.Series[l.series] {
		if bin.Total() > 0 {
			p.drawBar(l, i, bin, top)
		}
	}
	p.printf(`<line class="base" x2="100%%" y1="%.1f" y2="%.1[1]f"/>`, p.baseline()+0.5)
}

// drawTimeAxis marks as minor the labels that a narrow page must hide: those near an end and, of many, every second one.
func (p *plot) drawTimeAxis() {
	const edge, few = 4.0, 4 // in percent: nearer to an end, a label would stick out
	length := time.Duration(p.slots) * p.data.Step
	every, layout := tickStep(length)
	from := p.data.Start.Add(-time.Duration(p.margin) * p.data.Step)
	drawn := 0
	for at := from.Truncate(every); at.Sub(from) < length; at = at.Add(every) {
		x := p.x(float64(at.Sub(p.data.Start)) / float64(p.data.Step))
		if x < edge || x > 100-edge {
			continue
		}
		label := at.Format(layout)
		if every >= time.Hour && at.Hour() == 0 && every < 24*time.Hour {
			label = at.Format("2 Jan")
		}
		minor := x < 3*edge || x > 100-3*edge
		if !minor {
			minor, drawn = length/every > few && drawn%2 > 0, drawn+1
		}
		p.printf(`<line x1="%.2f%%" x2="%.2[1]f%%" y1="%.0f" y2="%.0f"/><text%s x="%.2[1]f%%" y="%.0[5]f" text-anchor="middle">%s</text>`,
			x, scaleHeight, p.baseline()+4, when(minor, ` class="minor"`), p.baseline()+16, label)
	}
}

func (p *plot) drawBar(l *lane, index int, bin replay.Bin, top int64) {
	var amounts []string
	var rects strings.Builder
	slot, y := p.x(1)-p.x(0), p.baseline()
	for _, part := range l.parts(bin) {
		if part.amount > 0 {
			height := max(p.barHeight*float64(part.amount)/float64(top), minBar)
			y, amounts = y-height, append(amounts, replay.Count(part.amount, l.measure)+" "+part.label)
			fmt.Fprintf(&rects, `<rect class="%s" x="%.2f%%" y="%.1f" width="%.2f%%" height="%.1f"/>`, part.class, p.x(float64(index))+slot*0.08, y, slot*0.84, height)
		}
	}
	at := p.data.Start.Add(time.Duration(index) * p.data.Step)
	p.printf(`<g class="bar"><title>%s: %s</title>%s</g>`, at.Format(time.DateTime+".999"), strings.Join(amounts, ", "), &rects)
}

// roundUp returns a round number that is at least n and not much more.
func roundUp(n int64) int64 {
	for unit := int64(1); ; unit *= 10 {
		for _, round := range []int64{2, 3, 4, 5, 6, 8, 10, 12, 15} {
			if round*unit >= n {
				return round * unit
			}
		}
	}
}

// tickStep returns a round interval that marks a length at most nine times, and the layout of its labels.
func tickStep(length time.Duration) (time.Duration, string) {
	const mostTicks, day = 9, 24 * time.Hour
	for _, scale := range []struct {
		unit      time.Duration
		multiples []int
		layout    string
	}{
		{time.Millisecond, []int{10, 20, 50, 100, 200, 500}, "15:04:05.00"},
		{time.Second, []int{1, 2, 5, 10, 15, 30}, time.TimeOnly},
		{time.Minute, []int{1, 2, 5, 10, 15, 30}, "15:04"},
		{time.Hour, []int{1, 2, 3, 6, 12}, "15:04"},
		{day, []int{1, 2, 7, 14, 28}, "2 Jan"},
	} {
		for _, multiple := range scale.multiples {
			if every := time.Duration(multiple) * scale.unit; length/every < mostTicks {
				return every, scale.layout
			}
		}
	}
	return (length / mostTicks).Truncate(day) + day, time.DateOnly
}
