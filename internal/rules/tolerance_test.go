package rules

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

func TestTolerance(t *testing.T) {
	for fields, want := range map[string]string{
		"rate: 1000/s, tolerance: 5%":                                                  "0.05 []",
		"rate: 1000/s, tolerance: 12.5 %":                                              "0.125 []",
		"rate: 10/s, tolerance: 5%, rate_from: attr.rate":                              "0.05 []",
		"rate: 1000/s, tolerance: 0":                                                   "0 []",
		"rate: 10/s, tolerance: 5%, overrides: [{match: {method: GET}, rate: 1000/s}]": "0.05 []",

		"rate: 1000/s, tolerance: 5":    "such as 5%",
		"rate: 1000/s, tolerance: 0.05": "such as 5%",
		"rate: 1000/s, tolerance: 101%": "such as 5%",
		"rate: 1000/s, tolerance: NaN%": "such as 5%",

		"rate: 10/s, tolerance: 5%":                                                "an allowance of 0",
		"rate: 1000/day, algorithm: fixed_window, cost: 60, tolerance: 5%":         "an allowance of 50, and a request costs 60",
		"rate: 1000/s, scope: node, tolerance: 5%":                                 "no effect with scope: node",
		"algorithm: concurrency, max: 1000, tolerance: 5%":                         "no effect on concurrency",
		"algorithm: leaky_bucket, rate: 1000/s, queue: 1000, tolerance: 5%":        "no effect on leaky_bucket",
		"algorithm: sliding_log, rate: 1000/s, count_status: [401], tolerance: 5%": "use sliding_counter",
	} {
		set, err := Parse("policy.yaml", []byte(rule(fields)))
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(set.Rules[0].Limit.Tolerance(), " ", set.Warnings)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", fields, got, want)
		}
	}
}

func TestTheRecipeForRegions(t *testing.T) {
	set, err := Parse("policy.yaml", []byte(testenv.Example(t, "docs/recipes/regions.md", "policy")))
	if err != nil || set.Warnings != nil || set.Rules[0].Limit.Tolerance() != 0.05 {
		t.Errorf("%v, %+v", err, set)
	}
}
