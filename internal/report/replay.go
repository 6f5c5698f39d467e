package report

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/replay"
)

const wholePolicy = "Whole policy"

// Replay lays out a replay.
func Replay(r *replay.Result) *Document {
	d := &Document{command: "replay", title: "What " + filepath.Base(r.Policy.Name) + " would have refused", setting: source(&r.Input)}
	d.addTotals(r)
	d.addRules(r)

	rows, terms := []unitsRow{}, []replay.Terms{}
	for _, rule := range r.Rules {
		rows, terms = append(rows, unitsRow{rule.Name + when(isShadow(&rule), " (shadow)"), rule.Units}), append(terms, rule.Terms)
	}
	if len(r.Rules) > 1 {
		rows = append(rows, unitsRow{wholePolicy, r.Units})
	}
	d.addUnits("Rule", rows)
	d.addLanes(r)
	if r.Against != nil {
		d.addNewlyRefused(r)
	}
	d.addShares(r)
	d.addRefusedByRules(r)
	d.addTerms("Tested:", r.Policy, terms)
	if c := r.Against; c != nil {
		d.addTerms("The older policy:", c.Policy, c.PolicyRules)
	}
	d.addInput(&r.Input)
	return d
}

func isShadow(rule *replay.RuleResult) bool { return rule.Mode == "shadow" }

func (d *Document) addTotals(r *replay.Result) {
	d.headline = []string{fmt.Sprintf("Refused %s of %s (%s).", number(r.Refused), replay.Count(r.Requests, "request"), percent(r.Refused, r.Requests))}
	d.figures = []figure{
		{Label: "Requests", Value: number(r.Requests), Details: []string{"over " + duration(r.Last.Sub(r.First))}},
		{Label: "Admitted", Value: number(r.Admitted), Details: []string{percent(r.Admitted, r.Requests) + " of requests"}},
		{Label: "Refused", Value: number(r.Refused), Details: []string{percent(r.Refused, r.Requests) + " of requests"}},
	}
	if a := r.Affected; a != nil && a.Refused > 0 {
		from := fmt.Sprintf("from %s of %s, by %s", number(a.Refused), replay.Count(int64(a.Seen), "client"), a.By)
		d.headline[0] += " They came " + from + "."
		d.figures[2].Details = append(d.figures[2].Details, from)
	}
	u := r.Units
	if len(r.Rules) == 1 && !isShadow(&r.Rules[0]) {
		u = r.Rules[0].Units
	}
	if u != nil {
		d.headline, d.figures = append(d.headline, unitsHeadline(u)), append(d.figures, unitsFigures(u)...)
	}
	if c := r.Against; c != nil {
		d.setting = append(d.setting, "Compared with the older policy "+c.Policy.Name+".")
		d.headline = append(d.headline, fmt.Sprintf("The old policy refused %s: %s newly refused, %s newly admitted.",
			number(c.Refused), number(c.NewlyRefused), number(c.NewlyAdmitted)))
		d.figures = append(d.figures,
			figure{Label: "Newly refused", Value: number(c.NewlyRefused), Details: []string{"requests that the older policy admitted"}},
			figure{Label: "Newly admitted", Value: number(c.NewlyAdmitted), Details: []string{"of " + replay.Count(c.Refused, "request") + " that it refused"}})
	}
}

func (d *Document) addRules(r *replay.Result) {
	t := newTable("~Rule", "Algorithm", "Rate", "Mode", "#Matched", "#Refused", "#Share", "#Clients refused", "?#Delayed", "?#Longest delay", "?#Overage")
	var enforced int64
	shadow := false
	for _, rule := range r.Rules {
		cells := []string{rule.Name, rule.Algorithm, cmp.Or(rateIn(rule.Rate, rule.Units), none), rule.Mode, number(rule.Matched), none, none, none, none, none, number(rule.Overage)}
		if rule.Judged {
			copy(cells[5:], []string{number(rule.Refused), percent(rule.Refused, rule.Matched), clientsRefused(&rule.Refusals), number(rule.Delayed), delay(rule.MaxDelayMS)})
		}
		if t.add(cells...); isShadow(&rule) {
			shadow = true
		} else {
			enforced += rule.Refused
		}
	}
	d.addTable(summary, "Requests by rule", t.trim(),
		when(r.RefusedBySeveral > 0, fmt.Sprintf("The enforced rules add up to %s refusals, more than the total of %s, because a request counts under "+
			"each rule that refuses it. More than one rule refused %s.", number(enforced), number(r.Refused), replay.Count(r.RefusedBySeveral, "request"))),
		when(shadow, "A rule in shadow mode counts but refuses nobody. Its figures are what it would have refused, and are not in the total."))
}

// addLanes draws every rule that refuses, the one that refuses most first.
func (d *Document) addLanes(r *replay.Result) {
	var lanes []lane
	for i, rule := range r.Rules {
		if rule.Refused > 0 && (len(r.Rules) > 1 || isShadow(&rule) || rule.Units != nil) {
			lanes = append(lanes, lane{
				name: rule.Name, series: i + 1, measure: measure(rule.Units), shadow: isShadow(&rule),
				details: nonEmpty(refusedAmount(rule.Refused, rule.Units, cmp.Or(when(isShadow(&rule), "would be refused (shadow)"), "refused")),
					when(rule.RefusedByOthers > 0, replay.Count(rule.RefusedByOthers, "request")+" refused by another rule"), describeLimit(rule.Numbers, rule.Units)),
			})
		}
	}
	slices.SortStableFunc(lanes, func(a, b lane) int { return cmp.Compare(r.Rules[b.series-1].Refused, r.Rules[a.series-1].Refused) })
	whole := lane{name: wholePolicy, details: []string{number(r.Refused) + " refused"}, measure: "request"}
	d.addChart("Traffic over time", &chart{r.Chart, append([]lane{whole}, lanes...), true},
		when(len(r.Rules) > 1, "Every rule that refuses something has a lane, the one that refuses most requests first. Each lane has its own scale."))
}

func (d *Document) addRefusedByRules(r *replay.Result) {
	refusing := 0
	for _, rule := range r.Rules {
		if rule.Refused > 0 && !isShadow(&rule) {
			refusing++
		}
	}
	if refusing > 1 { // one rule's list is the whole policy's
		d.addAffected("Refused by the whole policy", r.Affected)
	}
	for _, rule := range r.Rules {
		heading := "Refused by " + rule.Name
		if isShadow(&rule) {
			heading = "Would be refused by " + rule.Name + " (shadow)"
		}
		d.addRefused(heading, rule.Clients, rule.KeysRefused, strings.Join(rule.Key, ", "), rule.Shared, rule.Affected)
	}
}

func (d *Document) addNewlyRefused(r *replay.Result) {
	changes := r.Against.Rules
	if len(changes) > 1 {
		d.addAffected("Newly refused by the whole policy", r.Against.Affected)
	}
	for _, rule := range r.Rules { // the changes are in the same order
		if len(changes) > 0 && changes[0].Name == rule.Name {
			c := changes[0]
			d.addRefused("Newly refused by "+c.Name, c.Clients, c.Keys, strings.Join(rule.Key, ", "), rule.Shared, c.Affected)
			changes = changes[1:]
		}
	}
}
