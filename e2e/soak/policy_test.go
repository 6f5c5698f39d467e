//go:build linux

package soak

import (
	"fmt"
	"math"
	"strings"
	"time"
)

const (
	fleetSize = 3 // on a shared store
	perSecond = 6 // the rate of every limit under watch, and the size of its window or bucket
	quota     = 50
	maxSlots  = 6
	lease     = 3 * time.Second
)

// A ceiling is the most that a limit of n a second admits in a span of seconds.
type ceiling func(n, seconds float64) float64

func bucket(n, seconds float64) float64  { return n + n*seconds }
func turns(n, seconds float64) float64   { return 1 + n*seconds }
func windows(n, seconds float64) float64 { return n * (math.Ceil(seconds) + 1) }
func logged(n, seconds float64) float64  { return n * (math.Floor(seconds) + 1) }

// tolerated adds a tolerance of 50% to each window, and the allowance of a node that joins.
func tolerated(n, seconds float64) float64 { return windows(n*1.5+1, seconds) }

// A rateRule is a rule whose admissions are held to a ceiling.
type rateRule struct {
	name, fields string
	most         ceiling
	onFailure    string
}

// keyedRules are asked for by name. "resized" has lower numbers after every other reload.
var keyedRules = []rateRule{
	{"token_bucket", "algorithm: token_bucket", bucket, "local"},
	{"leaky_bucket", "algorithm: leaky_bucket, queue: 5", turns, "local"},
	{"fixed_window", "algorithm: fixed_window", windows, "local"},
	{"sliding_log", "algorithm: sliding_log", logged, "local"},
	{"sliding_counter", "algorithm: sliding_counter", windows, "local"},
	{"resized", "algorithm: sliding_log", logged, "local"},
	{"tolerant", "algorithm: fixed_window, tolerance: 50%", tolerated, "local"},
	{"fail_closed", "algorithm: token_bucket", bucket, "deny"},
	{"fail_open", "algorithm: token_bucket", bucket, "allow"},
}

// pairedRules apply to one request under different keys, and so span hash slots.
var pairedRules = []rateRule{
	{"pair_user", "algorithm: sliding_log", logged, "local"},
	{"pair_team", "algorithm: fixed_window", windows, "local"},
}

// slotRules gives the failure mode of each concurrency rule. Its name is its path too.
var slotRules = map[string]string{"work": "local", "strict": "deny", "rude": "local", "jobs": "local"}

// policy has one rule whose name tells the generation.
func policy(generation int) string {
	var text strings.Builder
	rule := func(format string, args ...any) { fmt.Fprintf(&text, "  - {"+format+"}\n", args...) }
	text.WriteString("version: 1\ntables: {customer: {file: customers.csv, by: header.x-api-key, column: key}}\nrules:\n")
	for _, r := range keyedRules {
		rate := perSecond
		if r.name == "resized" && generation%2 == 1 {
			rate /= 2
		}
		rule("name: %s, match: {path: /%[1]s}, key: attr.key, rate: %d/s, on_failure: %s, %s", r.name, rate, r.onFailure, r.fields)
	}
	for _, r := range pairedRules {
		rule("name: %s, match: {path: /pair}, key: attr.%[1]s, rate: %d/s, on_failure: %s, %s", r.name, perSecond, r.onFailure, r.fields)
	}
	for name, onFailure := range slotRules {
		rule("name: %s, match: {path: /%[1]s/*}, algorithm: concurrency, max: %d, lease: %v, on_failure: %s", name, maxSlots, lease, onFailure)
	}
	rule("name: quota, match: {path: /quota}, algorithm: sliding_log, rate: %d/24h, on_failure: deny", quota)
	for _, name := range closedRules {
		rule("name: %s, match: {path: /%[1]s}, key: attr.key, algorithm: sliding_log, rate: %d/24h", name, quota)
	}
	rule("name: metered, match: {path: /metered}, key: attr.key, algorithm: fixed_window, rate: %d/366d", meteredCapacity)
	rule("name: billed, match: {path: /billed}, key: table.customer.name, on_missing_key: refuse, algorithm: fixed_window, rate: 1/month, " +
		"rate_from: table.customer.quota, anchor: table.customer.renews, soft: true, meter: true, notify: [50%%, 100%%], tolerance: 50%%")
	rule("name: visitors, match: {path: /visit}, key: header.x-visitor, rate: 2/s")
	rule("name: generation_%d, match: {path: /visit}, key: header.x-visitor, rate: 1/s, mode: shadow", generation)
	return text.String()
}

const envoyConfig = `
domain: soak
descriptors:
  - key: visitor
    rate_limit: {unit: second, requests_per_unit: 2}
`
