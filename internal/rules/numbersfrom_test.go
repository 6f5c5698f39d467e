package rules

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/limits"
)

// numbersGiven describes the match of a request whose attr.r and attr.b hold those texts.
func numbersGiven(t *testing.T, s *Set, rate, burst, plan string) string {
	m := matchOne(t, s, &Request{Attrs: map[string]string{"r": rate, "b": burst, "plan": plan}})
	text := limits.SpecOf(m.Limit).String()
	if m.Standing != Counted {
		text = m.Standing.String()
	}
	if m.Unreadable != 0 {
		text += " (fell back)"
	}
	return text
}

func TestNumbersComeFromAttributes(t *testing.T) {
	const (
		bucket = "rate: 60/min, rate_from: attr.r, burst_from: attr.b"
		plans  = bucket + ", burst: 5, overrides: [{match: {attr.plan: pro}, rate: 90/min}, {match: {attr.plan: wide}, burst: 7}, {match: {attr.plan: own}, unlimited: true}]"
		month  = "algorithm: fixed_window, rate: 10/month, timezone: Europe/Berlin, rate_from: attr.r"
	)
	for _, c := range [][5]string{
		{bucket, "", "", "", "60/min, burst 60"},
		{bucket, "600", "", "", "600/min, burst 600"},
		{bucket, " 600 per Minute ", "9", "", "600/min, burst 9"},
		{bucket, "", "9", "", "60/min, burst 9"},
		{bucket, "10/s", "", "", "600/min, burst 10"},
		{bucket, "100/hour", "9", "", "60/min, burst 9 (fell back)"},
		{bucket, "600", "0", "", "600/min, burst 600 (fell back)"},
		{bucket, "Unlimited", "x", "", "unlimited"},
		{bucket, "5", "unlimited", "", "unlimited"},
		{bucket, "0", "9", "", "0/min, burst 0"},
		{bucket, "1", "1e15", "", "1/min, burst 1 (fell back)"}, // it would not drain in 100 years
		{plans, "600", "", "", "600/min, burst 5"},
		{plans, "", "", "pro", "90/min, burst 90"},
		{plans, "600", "", "pro", "600/min, burst 600"},
		{plans, "600", "", "wide", "600/min, burst 7"},
		{plans, "", "9", "own", "unlimited"},
		{plans, "600", "", "own", "600/min, burst 5"},
		{"rate: 0/s, burst: 5, rate_from: attr.r", "2", "", "", "2/s, burst 5"},
		{"algorithm: leaky_bucket, rate: 0/s, queue: 4, rate_from: attr.r", "2", "", "", "2/s, queue 4"},
		{month, "5000/month", "", "", "5000/month"},
		{month, "5000/30d", "", "", "10/month (fell back)"},
		{"algorithm: sliding_log, rate: 5/day, rate_from: attr.r", "7/day", "", "", "7/1d"},
		{"algorithm: sliding_log, rate: 5/min, rate_from: attr.r", "1/s", "", "", "5/min (fell back)"},
		{"algorithm: sliding_log, rate: 5/min, rate_from: attr.r", "1e9", "", "", "5/min (fell back)"},
		{"algorithm: concurrency, max: 2, max_from: attr.r", "8", "", "", "8 in flight"},
		{"algorithm: concurrency, max: 2, max_from: attr.r", "8/s", "", "", "2 in flight (fell back)"},
		{"scope: node, " + bucket, "6", "", "", "6/min, burst 6 on each node"},
		{"key: attr.none, on_missing_key: refuse, " + bucket, "unlimited", "", "", "keyless"},
	} {
		s := mustParse(t, rule(c[0]))
		for range 2 { // the second time is from the cache
			if got := numbersGiven(t, s, c[1], c[2], c[3]); got != c[4] {
				t.Errorf("%q: got %s", c, got)
			}
		}
	}
	m := matchOne(t, mustParse(t, rule(month+", on_failure: deny")), &Request{Attrs: map[string]string{"r": "7"}})
	if _, zone := m.Limit.Rate().Calendar(); zone.String() != "Europe/Berlin" || m.Limit.FailureMode().String() != "deny" {
		t.Errorf("the limit lost its zone or its failure mode: %v, %v", zone, m.Limit.FailureMode())
	}
}

func TestMoreNumbersThanTheCacheHolds(t *testing.T) {
	s := mustParse(t, rule("rate: 1/s, rate_from: attr.r"))
	for i := range 3000 {
		n := 1 + i%1000
		if got, want := numbersGiven(t, s, fmt.Sprint(n), "", ""), fmt.Sprintf("%d/s, burst %[1]d", n); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	r, room := &Request{Attrs: map[string]string{"r": "5"}}, make([]Match, 0, 1)
	if n := testing.AllocsPerRun(10, func() { s.Match(r, room) }); n > testing.AllocsPerRun(10, func() { s.Match(&Request{}, room) }) {
		t.Errorf("a number that was seen before takes %v allocations", n)
	}
}

func TestANumberAsOtherProgramsWriteIt(t *testing.T) {
	for _, text := range []string{"1000", "01000", "1_000", "1,000", "1'000", "1 000", "1\u00a0000", "1000.0", "1000.000", "1e3", "1.0E+03"} {
		if n, ok := parseWhole(text); n != 1000 || !ok {
			t.Errorf("%q is %d, %v", text, n, ok)
		}
	}
	for _, text := range []string{"", "-1", "1.5", "1.000", "1,5", "0,100", "1k", "0x10", "1/1", "1e16", "1e999", "NaN", "null", strings.Repeat("0", 200)} {
		if n, ok := parseWhole(text); ok {
			t.Errorf("%q is %d", text, n)
		}
	}
}

func TestARepeatedNumberIsMalformed(t *testing.T) {
	s := mustParse(t, rule("rate: 1/s, rate_from: !!str header.x-rate"))
	if m := matchOne(t, s, request("GET /", "X-Rate: 1", "X-Rate: unlimited")); m.Standing != Malformed || s.Warnings != nil {
		t.Errorf("got %v, with the warnings %v", m.Standing, s.Warnings)
	}
}

func FuzzNumbersFrom(f *testing.F) {
	for _, text := range []string{"10", "1,000", "5/s", "unlimited", "1e15", "0/hour"} {
		f.Add(text, text)
	}
	s := mustParse(f, rule("rate: 60/min, rate_from: attr.r, burst_from: attr.b"))
	f.Fuzz(func(t *testing.T, rate, burst string) {
		m := matchOne(t, s, &Request{Attrs: map[string]string{"r": rate, "b": burst}})
		if err := m.Limit.Validate(); err != nil || m.Limit.Rate().Period() != m.Rule.Limit.Rate().Period() || m.FromAttributes&m.Unreadable != 0 {
			t.Errorf("got %+v: %v", m, err)
		}
	})
}
