package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/rules"
)

// addTerms says what each rule of a policy is.
func (d *Document) addTerms(heading string, policy replay.Policy, terms []replay.Terms) {
	s := section{Kind: tested, Heading: fmt.Sprintf("%s %s, version %s", heading, policy.Name, policy.Version)}
	for i := range terms {
		s.Items = append(s.Items, item{terms[i].Name, describeRule(&terms[i])})
	}
	if slices.ContainsFunc(s.Items, func(i item) bool { return rules.LooksMasked(i.Text) }) {
		s.Asides = []string{"Values of headers, parameters and attributes may be secrets, and are masked. --show-keys shows them."}
	}
	d.sections = append(d.sections, s)
}

// describeRule writes "Matches path /api/*. Key: ip. Token bucket, 60/min, burst 20."
func describeRule(t *replay.Terms) string {
	const mostOverrides, mostStatuses = 10, 12
	var statuses []string
	for _, status := range t.CountStatus[:min(len(t.CountStatus), mostStatuses)] {
		statuses = append(statuses, fmt.Sprint(status))
	}
	sentences := nonEmpty(
		"Matches "+cmp.Or(t.Match, "every request")+when(t.Except != "", ", except "+t.Except),
		"Key: "+cmp.Or(strings.Join(t.Key, ", "), "none, so one counter for everybody"),
		title(t.Algorithm)+", "+describeNumbers(t.Numbers)+when(t.MaxDelayLimitMS > 0, ", waiting at most "+delay(float64(t.MaxDelayLimitMS))),
		when(t.Cost != "", "Cost: "+t.Cost),
		when(t.CostFromResponse != "", "Cost from the response: "+t.CostFromResponse),
		when(len(statuses) > 0, "Counts only status "+strings.Join(statuses, ", ")+andMore(len(t.CountStatus)-mostStatuses)),
		when(t.BlockForMS > 0, "Blocks for "+duration(time.Duration(t.BlockForMS)*time.Millisecond)+describeRising(t)),
		describeNumberSources(t), describeKeyForm(t),
		when(t.Anchor != "", "Windows start at "+t.Anchor),
		when(t.FairBy != "", "Shared fairly by "+t.FairBy),
		when(t.Meter, "Metered"),
		when(t.Scope != "", "Scope: "+t.Scope), when(t.Tolerance != "", "Tolerance: "+t.Tolerance),
		when(t.Notify != nil, "Notifies at "+strings.Join(t.Notify, ", ")+", but not in a replay"),
		when(t.Mode != "enforce", "Mode: "+t.Mode))
	for _, o := range t.Overrides[:min(len(t.Overrides), mostOverrides)] {
		sentences = append(sentences, "Override for "+o.Match+": "+cmp.Or(when(o.Unlimited, "unlimited"), describeNumbers(o.Numbers)))
	}
	if rest := len(t.Overrides) - mostOverrides; rest > 0 {
		sentences = append(sentences, replay.Count(int64(rest), "more override"))
	}
	return strings.Join(sentences, ". ") + "."
}

func andMore(n int) string { return when(n > 0, " and "+number(n)+" more") }

// describeLimit writes "500 units/min, burst 20" if requests have costs.
func describeLimit(n replay.Numbers, costs *replay.Units) string {
	n.Rate = rateIn(n.Rate, costs)
	return describeNumbers(n)
}

// describeNumbers writes "60/min, burst 20".
func describeNumbers(n replay.Numbers) string {
	named := func(name string, value *int64) string {
		if value == nil {
			return ""
		}
		return name + " " + number(*value)
	}
	return strings.Join(nonEmpty(n.Rate+when(n.Timezone != "", " in "+n.Timezone), named("burst", n.Burst), named("queue", n.Queue), named("max", n.Max), when(n.Soft, "soft")), ", ")
}
