package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/replay"
)

// Compare lays out a comparison.
func Compare(c *replay.Comparison) *Document {
	costs := c.Algorithms[0].Units
	rate := rateIn(c.Rate, costs)
	d := &Document{command: "compare", title: "Five algorithms at " + rate, finding: peakFinding(c)}
	limit := fmt.Sprintf("at %s, buckets of %s.", rate, number(c.Burst))
	if s := c.Scenario; s != nil {
		d.title, d.setting = s.Title+" at "+rate, []string{s.About, replay.Count(c.Requests, "request") + " from one client, " + limit}
	} else {
		filter, counted := selected(&c.Traffic, c.Keys, c.Shared)
		d.setting = slices.Concat(source(&c.Input), filter, []string{counted + ", " + limit})
	}

	var lanes []lane
	var rows []unitsRow
	for i, a := range c.Algorithms {
		d.figures, rows = append(d.figures, algorithmFigure(c, &a)), append(rows, unitsRow{a.Algorithm, a.Units})
		lanes = append(lanes, lane{
			name: title(a.Algorithm), series: i, measure: measure(costs),
			details: []string{"peak " + sum(a.Peak) + ", " + againstRate(c, a.Peak), refusedAmount(a.Refused, costs, "refused")},
		})
	}
	d.addAlgorithms(c)
	d.addUnits("Algorithm", rows)
	d.addChart("Traffic over time", &chart{data: c.Chart, lanes: lanes}, "A leaky bucket's requests are drawn when they leave its queue.")
	if c.CloseUp != nil {
		d.addChart("Close-up of the most refusals", &chart{data: c.CloseUp, lanes: closeUpLanes(c)})
	}
	if a := c.Affected; a != nil {
		d.addComparedClients(c, "clients", "Client, by "+a.By, a.Clients, a.Refused)
	}
	if !c.Shared {
		d.addComparedClients(c, "clients", "Client", c.Clients, c.KeysRefused)
	} else if c.Key != "" {
		d.addComparedClients(c, "counters", "Counter", c.Clients, c.KeysRefused)
	}
	d.addInput(&c.Input)
	return d
}

func (d *Document) addAlgorithms(c *replay.Comparison) {
	costs := c.Algorithms[0].Units != nil
	t := newTable("Algorithm", "#Admitted", "#Refused", "#Clients refused", "#Peak"+when(costs, " units"), "#Mean delay", "#Longest delay", "#Memory", "#Differs")
	for _, a := range c.Algorithms {
		t.add(a.Algorithm, number(a.Admitted), number(a.Refused), cmp.Or(when(c.Shared && c.Affected == nil, none), number(a.ClientsRefused)), sum(a.Peak),
			delay(a.MeanDelayMS), delay(a.MaxDelayMS), size(a.MemoryBytes), percent(a.Differing, c.Matched))
	}
	d.addTable(summary, "Side by side", t, when(costs, "Admitted and Refused count requests. ")+
		"Peak is the most that one "+holder(c)+" got through within any one period. Delays are of the requests that waited. "+
		"Memory is the most in use at once, in process. Differs is the share of verdicts that are not the sliding log's.")
}

// holder is what has a counter of its own.
func holder(c *replay.Comparison) string { return cmp.Or(when(c.Shared, "counter"), "client") }

func highestPeak(c *replay.Comparison) int64 {
	return slices.MaxFunc(c.Algorithms, func(a, b replay.AlgorithmResult) int { return cmp.Compare(a.Peak, b.Peak) }).Peak
}

// againstRate writes "within the rate" or "20.0% over the rate".
func againstRate(c *replay.Comparison, peak int64) string {
	switch {
	case peak <= c.Allowance:
		return "within the rate"
	case peak == 2*c.Allowance:
		return "twice the rate"
	case peak < 2*c.Allowance && float64(peak) >= 1.95*float64(c.Allowance):
		return "almost twice the rate"
	case peak > 2*c.Allowance:
		return fmt.Sprintf("%.1f times the rate", float64(peak)/float64(c.Allowance))
	}
	return percent(peak-c.Allowance, c.Allowance) + " over the rate"
}

// peakFinding keeps an algorithm that refuses little, by letting too much through, from looking best.
func peakFinding(c *replay.Comparison) string {
	peak := highestPeak(c)
	if peak <= c.Allowance {
		return ""
	}
	var names []string
	for _, a := range c.Algorithms {
		if a.Peak == peak {
			names = append(names, "the "+strings.ToLower(title(a.Algorithm)))
		}
	}
	return fmt.Sprintf("Fewer refusals can mean a weaker limit. Under %s, one %s got %s through within %s: %s.",
		strings.Join(names, " and "), holder(c), replay.Count(peak, measure(c.Algorithms[0].Units)), duration(c.Period), againstRate(c, peak))
}

// algorithmFigure leads with the peak for a scenario, which is there to test the limit, and with the refusals for logs.
func algorithmFigure(c *replay.Comparison, a *replay.AlgorithmResult) figure {
	scale := float64(max(highestPeak(c), c.Allowance, 1))
	length := func(n int64) string { return fmt.Sprintf("%.1f%%", 100*float64(n)/scale) }
	f := figure{Label: title(a.Algorithm), Within: length(min(a.Peak, c.Allowance)), Over: length(max(a.Peak-c.Allowance, 0))}
	if c.Scenario != nil {
		f.Value, f.Unit, f.Details = number(a.Peak), "passed in "+duration(c.Period), []string{againstRate(c, a.Peak), number(a.Refused) + " refused"}
		return f
	}
	f.Value, f.Unit, f.Details = number(a.Refused), when(a.Units != nil, "requests ")+"refused", []string{percent(a.Refused, c.Matched) + " of requests"}
	if u := a.Units; u != nil {
		f.Details = append(f.Details, percent(u.Refused, u.Sent)+" of units")
	}
	f.Details = append(f.Details, "peak "+sum(a.Peak)+when(a.Units != nil, " units"), againstRate(c, a.Peak))
	return f
}

func closeUpLanes(c *replay.Comparison) []lane {
	var lanes []lane
	for i, a := range c.Algorithms {
		l := lane{name: title(a.Algorithm), series: i, measure: measure(a.Units)}
		l.details = []string{replay.Count(l.total(c.CloseUp).Refused, l.measure) + " refused here"}
		lanes = append(lanes, l)
	}
	return lanes
}

func (d *Document) addComparedClients(c *replay.Comparison, what, who string, listed []replay.ComparedClient, total int) {
	names := []string{"~" + who, "#Requests", "?#Units sent"}
	for _, a := range c.Algorithms {
		names = append(names, "#"+title(a.Algorithm))
	}
	t := newTable(names...)
	for _, client := range listed {
		cells := []string{abbreviate(client.Key), number(client.Requests), sum(client.Units)}
		for _, a := range c.Algorithms {
			cells = append(cells, number(client.Refused[a.Algorithm]))
		}
		t.add(cells...)
	}
	d.addList("Refused requests of the most affected "+what, t.trim(), total)
}
