package report

import (
	"fmt"
	"html"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/replay"
)

// A chart draws some of a result's timelines, one under another.
type chart struct {
	data  *replay.Chart
	lanes []lane
	// ownScales is for lanes that show different requests; otherwise all share one scale.
	ownScales bool
}

type lane struct {
	name    string
	details []string
	series  int
	// measure is "request" or "unit".
	measure string
	// shadow marks refusals that were not enforced.
	shadow bool
}

// A part is one colour of a bar.
type part struct {
	class, label string
	amount       int64
}

// parts splits a bin, from the bottom up.
func (l *lane) parts(bin replay.Bin) []part {
	refused := part{"refused", "refused", bin.Refused}
	if l.shadow {
		refused = part{"shadow", "would be refused (shadow)", bin.Refused}
	}
	return []part{{"admitted", "admitted", bin.Admitted}, {"others", "refused by another rule", bin.RefusedByOthers}, refused}
}

func (l *lane) total(data *replay.Chart) (total replay.Bin) {
	for _, bin := range data.Series[l.series] {
		total.Add(bin)
	}
	return total
}

// chartStyle holds the colours of the page as well. They can be told apart without seeing red or green.
const chartStyle = `:root{--page:#f4f6f8;--paper:#fff;--ink:#17212b;--soft:#5d6b79;--rule:#e3e8ed;--accent:#22699b;--admitted:#2f7fb8;--refused:#e8590c;--others:#a9b3bd;--shadow:#f2c230}
@media screen and (prefers-color-scheme:dark){:root{--page:#0f141a;--paper:#171e26;--ink:#e6ecf2;--soft:#93a1b0;--rule:#2a3541;--accent:#6bb3e6;--admitted:#4c9fdc;--refused:#ff8a47;--others:#66727f;--shadow:#f5e27a}}
text{fill:var(--soft);font:11px system-ui,sans-serif}tspan.name{fill:var(--ink);font-size:14px;font-weight:600}line{stroke:var(--rule)}line.base{stroke:var(--soft)}
rect.paper{fill:var(--paper)}rect.admitted{fill:var(--admitted)}rect.refused{fill:var(--refused)}rect.others{fill:var(--others)}rect.shadow{fill:var(--shadow)}.bar:hover{opacity:.6}`

// legend returns the parts that the chart has.
func (c *chart) legend() []part {
	var legend []part
	for _, l := range c.lanes {
		for _, p := range l.parts(l.total(c.data)) {
			if p.amount > 0 && !slices.ContainsFunc(legend, func(known part) bool { return known.class == p.class }) {
				legend = append(legend, p)
			}
		}
	}
	return legend
}

func (c *chart) start() string { return "from " + c.data.Start.Format(time.DateTime) + " UTC" }

// html draws the chart for a page. Only the plots are SVG, so that the words can wrap.
func (c *chart) html() string {
	var out strings.Builder
	out.WriteString(`<p class="legend">`)
	for _, p := range c.legend() {
		fmt.Fprintf(&out, `<span><svg width="10" height="10"><rect class="%s" width="10" height="10" rx="2"/></svg>%s</span>`, p.class, p.label)
	}
	fmt.Fprintf(&out, "<span>%s</span></p>\n", c.start())
	p := newPlot(c, &out)
	for _, l := range c.lanes {
		name := html.EscapeString(l.name)
		fmt.Fprintf(&out, `<div class="lane"><p><b class="name">%s</b> %s</p><svg width="100%%" height="%.0f" role="img" aria-label="%[1]s over time">`,
			name, html.EscapeString(strings.Join(l.details, " · ")), p.height())
		p.draw(&l)
		out.WriteString("</svg></div>\n")
	}
	return out.String()
}

// SVG returns the document's first chart as an image of its own, or "" if it has none.
func (d *Document) SVG() string {
	i := slices.IndexFunc(d.sections, func(s section) bool { return s.Chart != nil })
	if i < 0 {
		return ""
	}
	const width, margin, legendHeight, nameHeight = 860, 16, 30, 28
	var out strings.Builder
	c := d.sections[i].Chart
	p := newPlot(c, &out)
	laneHeight := nameHeight + int(p.height())
	height := legendHeight + len(c.lanes)*laneHeight + margin
	p.printf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" role="img" aria-label="%s"><style>%s</style>`, width, height, html.EscapeString(d.title), chartStyle)
	p.printf(`<rect class="paper" width="%d" height="%d" rx="8"/><text x="%d" y="23" text-anchor="end">%s</text>`, width, height, width-margin, c.start())
	for i, part := range c.legend() {
		x := margin + 92*i
		p.printf(`<rect class="%s" x="%d" y="14" width="10" height="10" rx="2"/><text x="%d" y="23">%s</text>`, part.class, x, x+15, part.label)
	}
	for i, l := range c.lanes {
		y := legendHeight + i*laneHeight + nameHeight
		p.printf(`<text x="%d" y="%d"><tspan class="name">%s</tspan><tspan dx="12">%s</tspan></text><svg x="%[1]d" y="%[5]d" width="%d" height="%.0f">`,
			margin, y-4, html.EscapeString(l.name), html.EscapeString(strings.Join(l.details, " · ")), y, width-2*margin, p.height())
		p.draw(&l)
		p.printf("</svg>")
	}
	p.printf("</svg>")
	return out.String()
}
