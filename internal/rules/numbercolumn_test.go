package rules

import (
	"fmt"
	"strings"
	"testing"
)

func planPolicy(fields string) string {
	return "tables: {plan: {file: plans.csv, by: query.id, column: id}}\nrules: [{name: api, " + fields + "}]"
}

func TestATableWarnsOfEachNumberThatARequestWouldIgnore(t *testing.T) {
	const (
		bucket = "rate: 60/min, rate_from: table.plan.n"
		window = "algorithm: fixed_window, rate: 60/month, rate_from: table.plan.n"
		burst  = "rate: 60/min, burst_from: table.plan.n"
		slots  = "algorithm: concurrency, max: 5, max_from: table.plan.n"
		weight = "rate: 100/s, key: [], fair_by: query.id, weight_from: table.plan.n"
	)
	for _, c := range []struct {
		fields    string
		good, bad []string
	}{
		{bucket, []string{"", "0", "600", "1,000", "10/s", "60/hour", "Unlimited"}, []string{"n/a", "1.5", "-1", "1/hour", "1.000"}},
		{window, []string{"1e3", "1000/month"}, []string{"10/s", "#REF!"}},
		{burst, []string{"20", "unlimited"}, []string{"20/s", "2.5"}},
		{slots, []string{"8", "unlimited"}, []string{"8/s", "many"}},
		{weight, []string{"3", "0.5", "0,5", "1000"}, []string{"0", "1001", "1,500", "unlimited", "NaN"}},
	} {
		for i, cell := range append(c.good, c.bad...) {
			s := withTables(t, planPolicy(c.fields), "plans.csv", "id;n\na;1\nb;"+cell)
			warned := strings.Contains(fmt.Sprint(s.TableWarnings()), "plans.csv: line 3: n must be a")
			ignored := matchOne(t, s, request("GET /?id=b")).Unreadable != 0
			if bad := i >= len(c.good); warned != bad || ignored != bad {
				t.Errorf("%q under %s: ignored is %v, with warnings %v", cell, c.fields, ignored, s.TableWarnings())
			}
		}
	}
}

func TestOneWarningCountsTheUnreadableNumbersAndQuotesNone(t *testing.T) {
	s := withTables(t, planPolicy("rate: 60/min, rate_from: table.plan.n"), "plans.csv", "id,n\na,1\nb,secret\nc,secret\nd,1\ne,x")
	const want = "line 3: n must be a whole number, or a rate such as 100/min, within the limit's bounds. " +
		"Until then, the keys of that row and 2 more get the rule's own rate"
	if got := s.TableWarnings(); len(got) != 1 || !strings.HasSuffix(got[0].Message, want) {
		t.Errorf("got %v", got)
	}
}

func TestEditingARulesNumbersKeepsItsTable(t *testing.T) {
	dir := t.TempDir()
	writeFiles(t, dir, "plans.csv", "id,n\na,1")
	var sets []*Set
	var previous *Set
	for _, rate := range []string{"60/month", "90/month"} {
		s, err := Parse(dir+"/policy.yaml", []byte(planPolicy("algorithm: fixed_window, timezone: Europe/Paris, rate_from: table.plan.n, rate: "+rate)))
		if err == nil {
			err = s.LoadTables(t.Context(), TableOptions{Previous: previous})
		}
		if err != nil {
			t.Fatal(err)
		}
		sets, previous = append(sets, s), s
	}
	if sets[0].Tables()[0] != sets[1].Tables()[0] {
		t.Error("the table was read again")
	}
}
