package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/advise"
	"github.com/headgate/headgate/internal/replay"
)

// Advice lays out a recommendation.
func Advice(a *advise.Advice) *Document {
	d := &Document{command: "advise", title: "Use a " + strings.ToLower(title(a.Algorithm))}
	d.headline = []string{d.title + "."}
	items := []item{{"Why", a.Reason}}
	for _, conflict := range a.Conflicts {
		items = append(items, item{"Conflict", conflict})
	}
	items = append(items, item{"Trap", a.Trap}, item{"Worst burst", a.WorstCase},
		item{"Memory", fmt.Sprintf("%s in process (%s each) or %s in Redis (%s each), for %s at the limit at once.",
			size(a.Memory.Process), size(a.Memory.ProcessEach), size(a.Memory.Redis), size(a.Memory.RedisEach), replay.Count(a.Memory.Clients, "client"))})

	p := a.Proposal
	if p == nil {
		d.figures = []figure{
			{Label: "Rate", Value: a.Rate},
			{Label: "Worst burst", Value: number(a.WorstBurst), Details: []string{"requests within one period"}},
			{Label: "Memory", Value: size(a.Memory.Process), Details: []string{"in process, for " + replay.Count(a.Memory.Clients, "client")}},
		}
	} else {
		items = append(items, proposalItems(p)...)
	}
	d.sections = append(d.sections, section{Kind: summary, Heading: "Advice", Items: items})
	if p != nil {
		d.addTrials(p)
	}
	d.sections = append(d.sections, section{Kind: prose, Heading: "Policy" + when(p != nil && p.Stated != nil, " with your rate"), Code: a.Policy})
	if p != nil && p.Policy != a.Policy {
		d.sections = append(d.sections, section{Kind: prose, Heading: "Policy with the proposed numbers", Code: p.Policy})
	}
	d.sections = append(d.sections, section{Kind: prose, Heading: "Next", Steps: a.Next})
	if p != nil {
		d.addInput(&p.Input)
	}
	return d
}

func proposalItems(p *advise.Proposal) []item {
	filter, counted := selected(&p.Traffic, int(p.Keys), p.Lowest.Shared)
	var logs []string
	for _, line := range slices.Concat(source(&p.Input), filter, []string{counted}) {
		logs = append(logs, strings.TrimSuffix(line, ".")+".")
	}
	spared := fmt.Sprintf("spares %g%% of clients: %s of %s would never have been refused", p.Share, number(p.KeysSpared), number(p.Keys))
	if p.Lowest.Shared {
		spared = cmp.Or(when(p.Keys == 1, "refuses nothing"), strings.Replace(spared, "clients", "counters", 1))
	}
	bucket := cmp.Or(when(p.Lowest.Burst != nil, "bucket"), when(p.Lowest.Queue != nil, "queue"))
	headroom := fmt.Sprintf("That is the lowest plus %g%% of headroom, rounded up, since the lowest fits these logs exactly and traffic grows. --headroom sets it.", p.Headroom)
	if p.Headroom == 0 {
		headroom = "With no headroom it fits these logs exactly, so any growth will be refused."
	}
	return []item{
		{"Logs", strings.Join(logs, " ")},
		{"Lowest", fmt.Sprintf("%s is the lowest%s that %s.", describeLimit(p.Lowest.Numbers, p.Lowest.Units), when(bucket != "", ", with at most a period's worth in the "+bucket+","), spared)},
		{"Proposal", describeLimit(p.Recommended.Numbers, p.Recommended.Units) + ". " + headroom},
	}
}

// addTrials shows what each set of numbers would have refused, and whom.
func (d *Document) addTrials(p *advise.Proposal) {
	type trial struct {
		name   string
		series int
		*replay.Trial
	}
	trials := []trial{{"Your rate", 2, p.Stated}, {"The proposal", 0, p.Recommended}, {"The lowest", 1, p.Lowest}}
	trials = slices.DeleteFunc(trials, func(t trial) bool { return t.Trial == nil || t.Trial == p.Lowest && p.Headroom == 0 })

	table := newTable("Tried", "Numbers", "#Requests", "#Refused", "#Share", "#Clients refused")
	var rows []unitsRow
	var lanes []lane
	for _, t := range trials {
		numbers, refused := describeLimit(t.Numbers, t.Units), clientsRefused(&t.Refusals)
		table.add(t.name, numbers, number(p.Matched), number(t.Refused), percent(t.Refused, p.Matched), refused)
		rows = append(rows, unitsRow{t.name, t.Units})
		lanes = append(lanes, lane{name: t.name, series: t.series, measure: measure(t.Units), details: []string{numbers, refusedAmount(t.Refused, t.Units, "refused")}})
		d.figures = append(d.figures, figure{Label: t.name, Value: t.Rate, Details: nonEmpty(
			describeNumbers(replay.Numbers{Burst: t.Burst, Queue: t.Queue}), when(t.Units != nil, "counted in units"),
			"refuses "+number(t.Refused)+" of "+replay.Count(p.Matched, "request"), when(refused != none, "from "+refused+" clients"))})
	}
	d.addTable(tested, "On these logs", table)
	d.addUnits("Tried", rows)
	d.addChart("Traffic over time", &chart{data: p.Chart, lanes: lanes})
	for _, t := range trials {
		d.addRefused("Refused by "+strings.ToLower(t.name), t.Clients, t.KeysRefused, p.Key, t.Shared, t.Affected)
	}
}
