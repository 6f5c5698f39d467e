package report

import (
	"fmt"
	"html"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/replay"
)

// A chart draws some of a result's timelines, one under another.
type chart struct {
	heading, caption string
	data             *replay.Chart
	lanes            []lane
	// ownScales is for lanes that show different requests; otherwise all share one scale.
	ownScales bool
}

type lane struct {
	name    string
	details []string
	series  int
}

// The chart's geometry, in pixels.
const (
	chartWidth            = 1000
	plotLeft, plotRight   = 190.0, 984.0
	legendHeight          = 44.0
	axisHeight            = 30.0
	laneGap               = 20.0
	minBar                = 1.5 // so that a single request shows
	minSlots, longestName = 16, 18
)

// The colours can be told apart without seeing red or green.
const chartStyle = `<style>
.hg{--paper:#fff;--ink:#17212b;--soft:#5d6b79;--rule:#e3e8ed;--admitted:#2f7fb8;--refused:#e8590c;font:12px system-ui,sans-serif}
@media (prefers-color-scheme:dark){.hg{--paper:#171e26;--ink:#e6ecf2;--soft:#93a1b0;--rule:#2a3541;--admitted:#4c9fdc;--refused:#ff8a47}}
.hg text{fill:var(--soft)}.hg .name{fill:var(--ink);font-size:14px;font-weight:600}.hg line{stroke:var(--rule)}.hg .base{stroke:var(--soft)}
.hg .paper{fill:var(--paper)}.hg .admitted{fill:var(--admitted)}.hg .refused{fill:var(--refused)}.hg .bar:hover{opacity:.6}
</style>`

// SVG returns the document's first chart as an image of its own, or "" if it has none.
func (d *Document) SVG() string {
	if len(d.charts) == 0 {
		return ""
	}
	return d.charts[0].svg()
}

// A plot is a chart being drawn.
type plot struct {
	strings.Builder
	chart
	margin, slots int   // empty slots before the first bin, and slots in all
	top           int64 // of the scale
	laneHeight    float64
}

func (c chart) svg() string {
	p := &plot{chart: c, laneHeight: 64}
	if len(c.lanes) <= 2 {
		p.laneHeight = 150
	}
	bins := 0
	for _, l := range c.lanes {
		bins = max(bins, len(c.data.Series[l.series]))
		p.top = max(p.top, c.scale(l))
	}
	p.margin = max(bins/40, (minSlots-bins)/2, 1)
	p.slots = bins + 2*p.margin

	bottom := p.baseline(len(c.lanes) - 1)
	height := bottom + axisHeight
	p.printf(`<svg xmlns="http://www.w3.org/2000/svg" class="hg" viewBox="0 0 %d %.0f" role="img" aria-label="%s">%s`,
		chartWidth, height, html.EscapeString(c.heading), chartStyle)
	p.printf(`<rect class="paper" width="%d" height="%.0f" rx="8"/>`, chartWidth, height)
	p.drawLegend()
	p.drawTimeAxis(bottom)
	for i, l := range c.lanes {
		if c.ownScales {
			p.top = c.scale(l)
		}
		p.drawLane(l, p.baseline(i))
	}
	p.printf("</svg>")
	return p.String()
}

// scale returns a round number that no bar of the lane exceeds.
func (c chart) scale(l lane) int64 {
	var most int64
	for _, bin := range c.data.Series[l.series] {
		most = max(most, bin.Admitted+bin.Refused)
	}
	return roundUp(most)
}

func (p *plot) printf(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *plot) baseline(lane int) float64 {
	return legendHeight + float64(lane+1)*(p.laneHeight+laneGap) - laneGap
}

// x returns the place of a time that is some bins after the first.
func (p *plot) x(bins float64) float64 {
	return plotLeft + (bins+float64(p.margin))*(plotRight-plotLeft)/float64(p.slots)
}

func (p *plot) drawLegend() {
	for i, kind := range []string{"admitted", "refused"} {
		x := plotLeft + 92*float64(i)
		p.printf(`<rect class="%s" x="%.0f" y="14" width="10" height="10" rx="2"/><text x="%.0f" y="23">%s</text>`, kind, x, x+15, kind)
	}
	p.printf(`<text x="%.0f" y="23" text-anchor="end">requests in each %s, from %s UTC</text>`,
		plotRight, duration(p.data.Step), p.data.Start.Format(time.DateTime))
}

func (p *plot) drawTimeAxis(bottom float64) {
	length := time.Duration(p.slots) * p.data.Step
	every, layout := tickStep(length)
	from := p.data.Start.Add(-time.Duration(p.margin) * p.data.Step)
	for at := from.Truncate(every); at.Sub(from) < length; at = at.Add(every) {
		x := p.x(float64(at.Sub(p.data.Start)) / float64(p.data.Step))
		if x < plotLeft || x > plotRight-20 {
			continue
		}
		label := at.Format(layout)
		if every >= time.Hour && at.Hour() == 0 && every < 24*time.Hour {
			label = at.Format("2 Jan")
		}
		p.printf(`<line x1="%.1f" x2="%.1f" y1="%.0f" y2="%.0f"/><text x="%.1f" y="%.0f" text-anchor="middle">%s</text>`,
			x, x, legendHeight, bottom+5, x, bottom+19, label)
	}
}

func (p *plot) drawLane(l lane, base float64) {
	top := base - p.laneHeight
	name := l.name
	if len(name) > longestName { // names are ASCII
		name = name[:longestName-1] + "…"
	}
	p.printf(`<text class="name" x="16" y="%.0f">%s</text>`, top+20, html.EscapeString(name))
	for i, detail := range l.details {
		p.printf(`<text x="16" y="%.0f">%s</text>`, top+38+16*float64(i), html.EscapeString(detail))
	}
	p.printf(`<line x1="%.0f" x2="%.0f" y1="%.0f" y2="%.0f"/><text x="%.0f" y="%.0f" text-anchor="end">%s</text>`,
		plotLeft, plotRight, top, top, plotLeft-6, top+4, number(p.top))

	slot := p.x(1) - p.x(0)
	for i, bin := range p.data.Series[l.series] {
		if bin == (replay.Bin{}) {
			continue
		}
		at := p.data.Start.Add(time.Duration(i) * p.data.Step)
		fmt.Fprintf(p, `<g class="bar"><title>%s: %s admitted, %s refused</title>`, at.Format(time.DateTime+".999"), number(bin.Admitted), number(bin.Refused))
		y := base
		for part, count := range []int64{bin.Admitted, bin.Refused} {
			if count > 0 {
				height := max(p.laneHeight*float64(count)/float64(p.top), minBar)
				y -= height
				fmt.Fprintf(p, `<rect class="%s" x="%.1f" y="%.1f" width="%.1f" height="%.1f"/>`,
					[]string{"admitted", "refused"}[part], p.x(float64(i))+slot*0.08, y, slot*0.84, height)
			}
		}
		p.printf("</g>")
	}
	p.printf(`<line class="base" x1="%.0f" x2="%.0f" y1="%.1f" y2="%.1f"/>`, plotLeft, plotRight, base+0.5, base+0.5)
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
