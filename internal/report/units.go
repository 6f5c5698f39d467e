package report

import (
	"fmt"

	"github.com/headgate/headgate/internal/replay"
)

// A unitsRow is the units of one rule, algorithm or set of numbers. They are nil if requests have no costs.
type unitsRow struct {
	name string
	*replay.Units
}

// addUnits adds a table of the rows that have costs. subject heads the column of their names.
func (d *Document) addUnits(subject string, rows []unitsRow) {
	t := newTable("~"+subject, "#Units sent", "#Admitted", "#Refused", "#Share", "?#Refused by others", "#Largest cost", "#Never fit", "~From")
	hopeless := false
	for _, r := range rows {
		if r.Units != nil {
			t.add(r.name, sum(r.Sent), sum(r.Admitted), sum(r.Refused), percent(r.Refused, r.Sent), sum(r.RefusedByOthers), number(r.Largest), number(r.NeverFit), r.Source)
			hopeless = hopeless || r.NeverFit > 0
		}
	}
	d.addTable(units, "Units", t.trim(), "Requests have costs, so these rates count units. Never fit is the number of requests that cost more than the limit admits at once."+
		when(hopeless, " No wait helps those: they need a larger burst or queue, or under a window a higher rate."))
}

func unitsHeadline(u *replay.Units) string {
	return fmt.Sprintf("Refused %s of %s units (%s), from %s.", sum(u.Refused), sum(u.Sent), percent(u.Refused, u.Sent), u.Source) +
		when(u.NeverFit > 0, " "+replay.Count(u.NeverFit, "request")+" can never fit.")
}

func unitsFigures(u *replay.Units) []figure {
	return []figure{
		{Label: "Units sent", Value: sum(u.Sent), Details: []string{"from " + u.Source}},
		{Label: "Units admitted", Value: sum(u.Admitted), Details: []string{percent(u.Admitted, u.Sent) + " of units"}},
		{Label: "Units refused", Value: sum(u.Refused), Details: nonEmpty(percent(u.Refused, u.Sent)+" of units",
			when(u.NeverFit > 0, replay.Count(u.NeverFit, "request")+" can never fit"))},
	}
}

// measure is what a limit counts.
func measure(u *replay.Units) string {
	if u == nil {
		return "request"
	}
	return "unit"
}

// refusedAmount writes "3 refused" or "900 units refused, in 3 requests".
func refusedAmount(requests int64, u *replay.Units, verb string) string {
	if u == nil {
		return number(requests) + " " + verb
	}
	return fmt.Sprintf("%s units %s, in %s", sum(u.Refused), verb, replay.Count(requests, "request"))
}
