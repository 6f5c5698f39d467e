package rules

import (
	"fmt"
	"strings"
	"testing"
)

func TestNotify(t *testing.T) {
	for fields, want := range map[string]string{
		"notify: [100%, .5, 99.99 %]": "[{.5 500000} {99.99 % 999900} {100% 1000000}] []",
		"notify: 150%, soft: true":    "[{150% 1500000}] []",
		"notify: 150%":                "only a late cost can pass",
		"notify: 80":                  "must be a share of the limit, such as 80% or 0.8",
		"notify: 0%":                  "must be a share",
		"notify: 0.00001%":            "must be a share",
		"notify: [80%, 0.8]":          "must not repeat a share",
		"notify: []":                  "must not be an empty list",
		"notify: [1%, 2%, 3%, 4%, 5%, 6%, 7%, 8%, 9%, 10%, 11%]": "at most 10 shares",
	} {
		s, err := Parse("p", fmt.Appendf(nil, "rules: [{name: r, algorithm: fixed_window, rate: 10/day, %s}]", fields))
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(s.Rules[0].Notify, s.Warnings)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", fields, got, want)
		}
	}
	if _, err := Parse("p", []byte("rules: [{name: r, rate: 10/s, notify: 80%}]")); err == nil || !strings.Contains(err.Error(), "needs algorithm: fixed_window") {
		t.Errorf("on a token bucket: %v", err)
	}
}

func TestAThresholdIsExact(t *testing.T) {
	for _, c := range []struct {
		share        string
		least, limit int64
	}{{"80%", 8, 10}, {"80%", 6, 7}, {"7%", 7, 100}, {"0.000001", 1, 3}, {"99.9999%", 999_999_000_000_000, MaxCost}, {"900%", 9 * MaxCost, MaxCost}} {
		threshold, _ := parseThreshold(c.share)
		if !threshold.Reached(c.least, c.limit) || threshold.Reached(c.least-1, c.limit) || threshold.Reached(c.least, 0) {
			t.Errorf("%+v is not the least that reaches it", c)
		}
	}
}

func FuzzThreshold(f *testing.F) {
	f.Add("80%")
	f.Add(".000001")
	f.Fuzz(func(t *testing.T, text string) {
		if threshold, ok := parseThreshold(text); ok && (threshold.Reached(0, 1) || !threshold.Reached(1000, 1)) {
			t.Errorf("%q is read as %d millionths", text, threshold.Millionths)
		}
	})
}
