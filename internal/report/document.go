package report

import (
	"fmt"

	"github.com/headgate/headgate/internal/replay"
)

// A Document is a result, ready to be written as text or as a page.
type Document struct {
	command  string
	title    string
	source   string
	headline []string // for the terminal; a page shows figures instead
	figures  []figure
	summary  *table
	legend   string
	charts   []chart
	details  []*table
	notes    []string
}

// A figure is one number at the top of a page.
type figure struct {
	Label, Value, Unit, Detail string
	// Meter, if set, is the length of a bar, such as "40%".
	Meter string
}

// maxRuleCharts keeps the page of a large policy readable.
const maxRuleCharts = 8

// Replay lays out a replay of the named policy.
func Replay(r *replay.Result, policy string) *Document {
	d := &Document{
		command: "replay", title: "What " + policy + " would have refused", source: source(&r.Input), notes: r.Notes,
		headline: []string{fmt.Sprintf("Refused %s of %s (%s).", number(r.Refused), replay.Count(r.Requests, "request"), percent(r.Refused, r.Requests))},
		figures: []figure{
			{Label: "Requests", Value: number(r.Requests), Detail: "over " + duration(r.Last.Sub(r.First))},
			{Label: "Admitted", Value: number(r.Admitted), Detail: percent(r.Admitted, r.Requests) + " of requests"},
			{Label: "Refused", Value: number(r.Refused), Detail: percent(r.Refused, r.Requests) + " of requests"},
		},
		summary: rulesTable(r),
	}
	if c := r.Against; c != nil {
		d.headline = append(d.headline, fmt.Sprintf("The old policy refused %s: %s newly refused, %s newly admitted.",
			number(c.Refused), number(c.NewlyRefused), number(c.NewlyAdmitted)))
		d.figures = append(d.figures,
			figure{Label: "Newly refused", Value: number(c.NewlyRefused), Detail: "admitted before"},
			figure{Label: "Newly admitted", Value: number(c.NewlyAdmitted), Detail: "of " + number(c.Refused) + " refused before"})
		for _, rule := range c.Rules {
			d.details = append(d.details, clientsTable("Newly refused by "+rule.Name, rule.Clients, rule.Keys))
		}
	}

	lanes := []lane{{"Whole policy", []string{number(r.Refused) + " refused"}, 0}}
	for i, rule := range r.Rules {
		if rule.Refused == 0 {
			continue
		}
		heading, verb := "Refused by "+rule.Name, " refused"
		if rule.Mode == "shadow" {
			heading, verb = "Would be refused by "+rule.Name+" (shadow)", " in shadow"
		}
		d.details = append(d.details, clientsTable(heading, rule.Clients, rule.KeysRefused))
		if len(lanes) <= maxRuleCharts && (len(r.Rules) > 1 || rule.Mode == "shadow") {
			lanes = append(lanes, lane{rule.Name, []string{number(rule.Refused) + verb, rule.Rate}, i + 1})
		}
	}
	d.addChart("Traffic over time", "", r.Chart, lanes)
	d.addSkipped(&r.Input)
	return d
}

func rulesTable(r *replay.Result) *table {
	t := newTable("Rules", "Rule", "Algorithm", "Rate", "Mode", "#Matched", "#Refused", "#Share", "#Clients refused", "#Delayed", "#Longest delay")
	delayed := false
	for _, rule := range r.Rules {
		cells := []string{rule.Name, rule.Algorithm, rule.Rate, rule.Mode, number(rule.Matched), none, none, none, none, none}
		if rule.Judged {
			copy(cells[5:], []string{
				number(rule.Refused), percent(rule.Refused, rule.Matched), number(rule.KeysRefused) + " of " + number(rule.Keys),
				number(rule.Delayed), delay(rule.MaxDelayMS),
			})
		}
		t.add(cells...)
		delayed = delayed || rule.Delayed > 0
	}
	if !delayed {
		t.Columns = t.Columns[:len(t.Columns)-2]
		for i, row := range t.Rows {
			t.Rows[i] = row[:len(t.Columns)]
		}
	}
	return t
}

func clientsTable(heading string, clients []replay.Client, total int) *table {
	t := newTable(heading, "Client", "#Requests", "#Refused", "#Share", "When")
	for _, c := range clients {
		t.add(c.Key, number(c.Requests), number(c.Refused), percent(c.Refused, c.Requests), span(c.First, c.Last))
	}
	t.noteRest(total)
	return t
}

// Compare lays out a comparison.
func Compare(c *replay.Comparison) *Document {
	d := &Document{
		command: "compare", title: "Five algorithms at " + c.Rate, notes: c.Notes,
		summary: newTable("Side by side", "Algorithm", "#Admitted", "#Refused", "#Clients refused", "#Peak", "#Mean delay", "#Longest delay", "#Memory", "#Differs"),
		legend: "Peak is the most that one client got through within any one period. Delays are of the requests that waited. " +
			"Memory is the most in use at once, in process. Differs is the share of verdicts that are not the sliding log's.",
	}
	setting := fmt.Sprintf("%s, buckets of %s", c.Rate, number(c.Burst))
	if s := c.Scenario; s != nil {
		d.title, d.source = s.Title+" at "+c.Rate, s.About
		d.headline = []string{fmt.Sprintf("%s from one client, at %s.", replay.Count(c.Requests, "request"), setting)}
	} else {
		by := "One counter for everybody"
		if c.Key != "" {
			by = fmt.Sprintf("%s by %s", replay.Count(int64(c.Keys), "client"), c.Key)
		}
		if c.Matched < c.Requests {
			by += " in the " + replay.Count(c.Matched, "request") + " selected"
		}
		d.source = source(&c.Input)
		d.headline = []string{fmt.Sprintf("%s, at %s.", by, setting)}
	}

	var lanes []lane
	var mostRefused int64
	for _, a := range c.Algorithms {
		mostRefused = max(mostRefused, a.Refused)
	}
	for i, a := range c.Algorithms {
		d.summary.add(a.Algorithm, number(a.Admitted), number(a.Refused), number(a.KeysRefused), number(a.Peak),
			delay(a.MeanDelayMS), delay(a.MaxDelayMS), size(a.MemoryBytes), percent(a.Differing, c.Matched))
		d.figures = append(d.figures, figure{
			Label: title(a.Algorithm), Value: number(a.Refused), Unit: "refused", Meter: fmt.Sprint(100*a.Refused/max(mostRefused, 1), "%"),
			Detail: fmt.Sprintf("%s · peak %s", percent(a.Refused, c.Matched), number(a.Peak)),
		})
		lanes = append(lanes, lane{title(a.Algorithm), []string{number(a.Refused) + " refused", "peak " + number(a.Peak)}, i})
	}
	const queued = "A leaky bucket's requests are drawn when they leave its queue."
	d.addChart("Traffic over time", queued, c.Chart, lanes)
	if c.CloseUp != nil {
		d.addChart("Close-up of the most refusals", "", c.CloseUp, closeUpLanes(c))
	}
	if len(c.Clients) > 0 {
		d.details = append(d.details, comparedClientsTable(c))
	}
	d.addSkipped(&c.Input)
	return d
}

func closeUpLanes(c *replay.Comparison) []lane {
	var lanes []lane
	for i, a := range c.Algorithms {
		var refused int64
		for _, bin := range c.CloseUp.Series[i] {
			refused += bin.Refused
		}
		lanes = append(lanes, lane{title(a.Algorithm), []string{number(refused) + " refused here"}, i})
	}
	return lanes
}

func comparedClientsTable(c *replay.Comparison) *table {
	names := []string{"Client", "#Requests"}
	for _, a := range c.Algorithms {
		names = append(names, "#"+title(a.Algorithm))
	}
	t := newTable("Refusals of the most affected clients", names...)
	for _, client := range c.Clients {
		cells := []string{client.Key, number(client.Requests)}
		for _, a := range c.Algorithms {
			cells = append(cells, number(client.Refused[a.Algorithm]))
		}
		t.add(cells...)
	}
	t.noteRest(c.KeysRefused)
	return t
}

func (d *Document) addChart(heading, caption string, data *replay.Chart, lanes []lane) {
	if data != nil {
		d.charts = append(d.charts, chart{heading, caption, data, lanes, d.command == "replay"})
	}
}

func (d *Document) addSkipped(in *replay.Input) {
	if t := skippedTable(in); t != nil {
		d.details = append(d.details, t)
	}
}
