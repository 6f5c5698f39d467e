package replay

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
)

func summariseAffected(a *Affected[Client]) string {
	return fmt.Sprintf("%d of %d by %s: %s", a.Refused, a.Seen, a.By, strings.Join(summarise(a.Clients), ", "))
}

func TestSharedCountersAndTheWholePolicyNameTheirSenders(t *testing.T) {
	log := requests(2, 0, "203.0.113.1", "GET /a", 200) + requests(3, 1, "2001:db8::1", "GET /a", 200) + requests(1, 2, "203.0.113.1", "GET /b", 200)
	r := mustRun(t, logsOf(t, log),
		policyOf(t, "", "{name: all, rate: 3/hour}", "{name: page, key: path, rate: 4/hour, mode: shadow}", "{name: each, key: ip, rate: 2/hour}"),
		policyOf(t, "", "{name: all, rate: 5/hour}"))

	const want = "2 of 2 by address: 2001:db8::/64 2/3 00:01-00:01, 203.0.113.1 1/3 00:02-00:02"
	if all, whole := summariseAffected(r.Rules[0].Affected), summariseAffected(r.Affected); all != want || whole != want {
		t.Errorf("the rule: %s\nthe policy: %s", all, whole)
	}
	const newly = "1 of 2 by address: 2001:db8::/64 2/3 00:01-00:01"
	if all, whole := summariseAffected(r.Against.Rules[0].Affected), summariseAffected(r.Against.Affected); all != newly || whole != newly {
		t.Errorf("newly by the rule: %s\nby the policy: %s", all, whole)
	}
	if r.Rules[1].Affected == nil || r.Rules[2].Affected != nil || r.RefusedBySeveral != 1 {
		t.Errorf("by path %+v, by address %+v, %d refused by several", r.Rules[1].Affected, r.Rules[2].Affected, r.RefusedBySeveral)
	}

	c, err := Compare(t.Context(), logsOf(t, log), Selection{Key: []string{"none"}}, headgate.Per(3, time.Hour), 0, Options{})
	if err != nil || c.Affected.Refused != 2 || c.Affected.Clients[0].Key != "2001:db8::/64" || c.Algorithms[0].ClientsRefused != 2 {
		t.Errorf("compare: %+v, %v", c, err)
	}
}

func TestASenderIsWhateverTheLogKnowsItBy(t *testing.T) {
	for _, c := range []struct{ top, columns, cells, field, want string }{
		{"", "ip,team", "203.0.113.1,ops", "", "address: 203.0.113.1"},
		{"", "ip,team", "203.0.113.1,ops", "key=team", "the column team: ops"},
		{"", "key", "k1", "", "the column key: k1"},
		{"", "http_x_api_key", "k1", "", "header.x-api-key: k1"},
		{"trusted_proxies: [10.0.0.0/8]", "ip,x_forwarded_for", "10.0.0.1,203.0.113.1", "", "address: 203.0.113.1"},
		{"", "path", "/a", "", "--field key=COLUMN"},
	} {
		logs := logsOf(t, "time,"+c.columns+"\n1741083630,"+c.cells, strings.Fields(c.field)...)
		policy := policyOf(t, c.top, "{name: all, rate: 0/s}", "{name: keyed, match: {path: /other}, key: header.x-api-key, rate: 1/min}")
		r, err := Run(t.Context(), logs, policy, nil, Options{ShowKeys: true})
		if err != nil {
			t.Fatal(err)
		}
		got := strings.Join(r.Notes, " ")
		if a := r.Rules[0].Affected; a != nil {
			got = a.By + ": " + a.Clients[0].Key
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("from %s: got %q, want %q", c.columns, got, c.want)
		}
	}
}

func TestWhatAnotherRuleRefusesIsNeitherAdmittedNorDelayed(t *testing.T) {
	r := mustRun(t, logsOf(t, requests(5, 0, "203.0.113.1", "GET /a", 200)), policyOf(t, "",
		"{name: tight, key: ip, rate: 2/hour}",
		"{name: paced, algorithm: leaky_bucket, rate: 1/s, queue: 9}",
		"{name: skips, key: header.x-api-key, on_missing_key: skip, rate: 1/hour}"), nil)
	var drawn []Bin
	for _, series := range r.Chart.Series {
		drawn = append(drawn, series[0])
	}
	if want := []Bin{{2, 3, 0}, {2, 3, 0}, {2, 0, 3}, {2, 0, 3}}; !slices.Equal(drawn, want) || r.Rules[1].Delayed != 1 || r.Rules[1].RefusedByOthers != 3 {
		t.Errorf("drawn %v; paced: %+v", drawn, r.Rules[1])
	}
}

func TestUnitsAddUp(t *testing.T) {
	const log = "time,team,in,out\n1741083600,a,30,10\n1741083601,a,500,1\n1741083602,a,60,10\n1741083603,b,4,1\n1741083604,b,2,1\n1741083605,,7,0\n"
	r := mustRun(t, logsOf(t, log, "cost=in+out"), policyOf(t, "",
		"{name: tokens, key: attr.team, on_missing_key: refuse, rate: 100/day}",
		"{name: calls, rate: 2/day, cost: 1}",
		"{name: output, rate: 1000/day, cost: [attr.out, 2]}"), nil)
	const columns = "the columns in + out"
	for i, want := range []Units{{columns, 626, 45, 578, 3, 1, 501}, {}, {"cost: attr.out + 2", 35, 15, 0, 20, 0, 12}} {
		if got := r.Rules[i].Units; (got == nil) != (want == Units{}) || got != nil && *got != want {
			t.Errorf("%s: got %+v, want %+v", r.Rules[i].Name, got, want)
		}
	}
	if a := r.Rules[0].Clients[0]; *r.Units != (Units{columns, 626, 45, 581, 0, 1, 501}) || a.Units != 611 || a.UnitsRefused != 571 {
		t.Errorf("the policy: %+v; team a: %+v", r.Units, a)
	}

	c, err := Compare(t.Context(), logsOf(t, log, "cost=in+out"), Selection{Key: []string{"team"}}, headgate.Per(100, time.Hour), 0, Options{})
	if err != nil || *c.Algorithms[3].Units != (Units{columns, 626, 55, 571, 0, 1, 501}) || c.Clients[0].Units != 611 {
		t.Errorf("compare: %+v, %v", c.Algorithms[3].Units, err)
	}
}

func TestASumOfHugeCostsDoesNotOverflow(t *testing.T) {
	r := mustRun(t, logsOf(t, "time,key,cost\n"+strings.Repeat("1741083600,a,1000000000000000\n", 10_000)), policyOf(t, "", "{name: r, key: ip, rate: 1/min}"), nil)
	if r.Units.Sent != MaxUnits || r.Rules[0].Clients[0].Units != MaxUnits || r.Chart.Series[1][0].Refused != MaxUnits || r.Units.NeverFit != 10_000 {
		t.Errorf("got %+v, %+v", r.Units, r.Rules[0].Clients)
	}
}

func TestPrintableKeepsEveryScript(t *testing.T) {
	for _, text := range []string{"Иван", "علی\u200cرضا", "क्\u200dष", "山田\u3000太郎", "👩\u200d💻", "שלום\u200f", `say "a\b"`} {
		if got := Printable(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
	if got, want := Printable("a\u200cb\u00a0я\u202e\x1b\xff\n"), `a\u200cb\u00a0я\u202e\x1b\xff\n`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
