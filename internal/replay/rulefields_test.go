package replay

import (
	"fmt"
	"strings"
	"testing"
)

func TestAReplayTakesNumbersFromAColumn(t *testing.T) {
	policy := policyOf(t, "", "{name: api, key: attr.user, fold_key: true, rate: 1/hour, rate_from: attr.quota, block_for: [1h, 2h]}")
	log := "time,user,quota\n"
	for _, row := range []string{"Ann,3", "ann,3", "ANN,3", "ann,3", "bob,lots", "bob,lots", "eve,unlimited", "eve,unlimited"} {
		log += "2025-03-04T10:00:00Z," + row + "\n"
	}
	result := mustRun(t, logsOf(t, log), policy, nil)
	if terms := result.Rules[0].Terms; result.Refused != 2 || terms.NumbersFrom["rate"] != "attr.quota" || !terms.Fold || len(terms.LaterBlocksMS) != 1 {
		t.Errorf("%d refused under %+v", result.Refused, terms)
	}
	if notes := strings.Join(result.Notes, "\n"); !strings.Contains(notes, "used its own numbers for 2 requests, as attr.quota could not be read") {
		t.Errorf("the notes are:\n%s", notes)
	}
	result = mustRun(t, logsOf(t, "time,user\n2025-03-04T10:00:00Z,ann\n"), policy, nil)
	if notes := strings.Join(result.Notes, "\n"); !strings.Contains(notes, "it takes numbers from attr.quota, which is not in the log") {
		t.Errorf("without the column, the notes are:\n%s", notes)
	}
}

func TestAReplayIsOneNodeWithExactCounts(t *testing.T) {
	log := "time,ip\n" + strings.Repeat("2025-03-04T10:00:00Z,192.0.2.1\n", 15)
	for field, want := range map[string]struct{ scope, tolerance, note string }{
		"scope: node":    {"node", "", "as if one node got all these requests"},
		"tolerance: 50%": {"", "50%", "its tolerance plays no part in a replay"},
	} {
		result := mustRun(t, logsOf(t, log), policyOf(t, "", "{name: api, key: ip, rate: 10/hour, "+field+"}"), nil)
		terms, notes := result.Rules[0].Terms, strings.Join(result.Notes, "\n")
		if result.Refused != 5 || terms.Scope != want.scope || terms.Tolerance != want.tolerance || !strings.Contains(notes, want.note) {
			t.Errorf("%s: %d refused under %+v, and the notes are:\n%s", field, result.Refused, terms, notes)
		}
	}
}

func TestAReplayShowsWhoGainsByFairShares(t *testing.T) {
	var log strings.Builder
	log.WriteString("time,tenant\n")
	for ms := range 10_000 {
		tenant := "large"
		if ms%100 == 55 {
			tenant = "small"
		}
		fmt.Fprintf(&log, "2025-03-04T10:00:%06.3fZ,%s\n", float64(ms)/1000, tenant)
	}
	result, err := Run(t.Context(), logsOf(t, log.String()), policyOf(t, "", "{name: vendor, rate: 100/s, fair_by: attr.tenant}"), nil, Options{ShowKeys: true})
	if err != nil {
		t.Fatal(err)
	}
	s := result.Rules[0].Shares
	if s == nil || s.Tenants != 2 || s.Gain != 1 || s.Lose != 1 {
		t.Fatalf("got %+v", s)
	}
	if small := s.Changed[1]; small.Key != "tenant small" || small.Admitted != 100 || small.AdmittedWithout > 10 {
		t.Errorf("got %+v", s)
	}
}
