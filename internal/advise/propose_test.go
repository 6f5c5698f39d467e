package advise

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/rules"
)

func mustAdvise(t *testing.T, a Answers, e Evidence) *Advice {
	t.Helper()
	advice, err := Advise(t.Context(), a, e)
	if err != nil {
		t.Fatalf("%+v: %v", a, err)
	}
	return advice
}

func TestAProposalKeepsAnyPeriodUnderAnyAlgorithm(t *testing.T) {
	log := "time\n" + strings.Repeat("1741083600\n", 7)
	for _, answers := range []Answers{{}, {Steady: true}, {Simple: true}, {Exact: true}, {Bursts: new(false)}} {
		for _, rate := range []string{"1000/day", "1000/week", "1000/month", "1000/36h"} {
			answers.Rate = rateOf(t, rate)
			advice := mustAdvise(t, answers, evidenceOf(log))
			if p := advice.Proposal; p.Rate != strings.Replace(advice.Rate, "1000", "7", 1) || !strings.Contains(p.Notes[0], "less than one period") {
				t.Errorf("%s at %s: proposed %s, with notes %q", advice.Algorithm, rate, p.Rate, p.Notes)
			}
		}
	}
}

func TestAProposalHasHeadroomAndNamesWhomItRefuses(t *testing.T) {
	log := "time,ip\n" + strings.Repeat("1741083600,192.0.2.1\n", 10) + strings.Repeat("1741083601,192.0.2.2\n", 40)
	evidence := evidenceOf(log)
	evidence.Goal.Share = 50
	advice := mustAdvise(t, Answers{Rate: rateOf(t, "5/min"), Selection: replay.Selection{Key: []string{"ip"}}}, evidence)
	p := advice.Proposal
	var got []string
	for _, trial := range []*replay.Trial{p.Stated, p.Lowest, p.Recommended} {
		got = append(got, trial.Rate)
		for _, c := range trial.Clients {
			got = append(got, fmt.Sprintf("%s:%d/%d", c.Key, c.Refused, c.Requests))
		}
	}
	if want := "5/min 192.0.2.2:35/40 192.0.2.1:5/10 10/min 192.0.2.2:30/40 15/min 192.0.2.2:25/40"; strings.Join(got, " ") != want {
		t.Errorf("got %q", got)
	}
	if !strings.HasSuffix(p.Policy, "rate: 15/min\n    burst: 15\n    mode: shadow\n") || !strings.HasSuffix(advice.Policy, "burst: 5\n    mode: shadow\n") {
		t.Errorf("got\n%s\nand\n%s", p.Policy, advice.Policy)
	}

	p = mustAdvise(t, Answers{Rate: rateOf(t, "12/min")}, evidenceOf(log)).Proposal
	if a := p.Stated.Affected; a.Seen != 2 || len(a.Clients) != 1 || a.Clients[0].Key != "192.0.2.2" || a.Clients[0].Refused != 38 {
		t.Errorf("under one counter for everybody: %+v", a)
	}
}

func TestHeadroomRoundsUp(t *testing.T) {
	g := Goal{Headroom: 50}
	if got := fmt.Sprint(g.pad(1), g.pad(40), g.pad(67), g.pad(11838), g.pad(rules.MaxCost), Goal{}.pad(11838)); got != "2 60 110 18000 1000000000000000 11838" {
		t.Errorf("got %s", got)
	}
	if got := fmt.Sprint(spareAllButOne(2), spareAllButOne(27), spareAllButOne(301)); got != "50 96 99.6" {
		t.Errorf("got %s", got)
	}
}

// The printed rule, replayed on the same log with no flags, must refuse what advise said that it would.
func TestThePrintedRuleCountsWhatWasMeasured(t *testing.T) {
	for _, c := range []struct{ header, key, fields, want string }{
		{"Team,Prompt,Completion", "ip", "key=Team cost=Prompt+Completion", "key: attr.Team\n    cost: [attr.Prompt, attr.Completion]\n"},
		{"Команда Имя,In,Out", "ip", "key=Команда_Имя cost=In", "key: attr.Команда_Имя\n    cost: attr.In\n"},
		{"Team Name,In,Out", "ip", "key=Team,Name+Out", "key: [attr.Team_Name, attr.Out]\n    algorithm"},
		{"key,cost,other", "ip", "", "key: attr.key\n    cost: attr.cost\n"},
		{"team,in,out", "team", "", "key: attr.team\n    algorithm"},
		{"ip,in,out", "header.x-api-key", "", "key: ip\n    algorithm"},
		{"team,in,out", "ip", "", "name: api\n    algorithm"},
	} {
		log := "time," + c.header + "\n" + strings.Repeat("1741083600,a,2,1\n1741083601,b,1,1\n1741083602,a,3,2\n", 6)
		evidence := evidenceOf(log)
		evidence.Logs.Options.Fields, _ = accesslog.ParseFields(strings.Fields(c.fields))
		advice := mustAdvise(t, Answers{Rate: rateOf(t, "5/min"), Selection: replay.Selection{Key: []string{c.key}}}, evidence)
		policy, err := rules.Parse("advice", []byte(advice.Policy))
		if err != nil || !strings.Contains(advice.Policy, c.want) {
			t.Fatalf("%s: %v in\n%s", c.header, err, advice.Policy)
		}
		r, err := replay.Run(t.Context(), logsOf(log), policy, nil, replay.Options{})
		if said := advice.Proposal.Stated; err != nil || said.Refused == 0 || r.Rules[0].Refused != said.Refused || r.Rules[0].Keys != said.Keys {
			t.Errorf("%s: advise said %+v, and a replay %+v, %v", c.header, said, r.Rules[0], err)
		}
		if strings.Contains(advice.Policy, "attr.") != strings.Contains(advice.Next[0], "The caller must supply attr.") {
			t.Errorf("%s: the next step is %q", c.header, advice.Next[0])
		}
	}
}

func TestLogsThatOutgrowASlidingLogGetACounter(t *testing.T) {
	const log = "time,cost\n1741083600,30000000\n"
	if a := mustAdvise(t, Answers{Exact: true}, evidenceOf(log)); a.Algorithm != slidingCounter || a.Rate != "45000000/min" {
		t.Errorf("got %+v", a)
	}
	a := mustAdvise(t, Answers{Exact: true, Rate: rateOf(t, "100/min"), Burst: 5}, evidenceOf(log))
	if a.Algorithm != slidingLog || a.Proposal.Lowest.Algorithm != slidingCounter || len(a.Conflicts) != 2 || !strings.HasPrefix(a.Conflicts[0], "--burst has no effect") {
		t.Errorf("got %+v", a)
	}
}
