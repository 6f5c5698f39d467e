package server

import (
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/testenv"
)

const quotaPolicy = `
version: 1
rules:
  - name: monthly
    key: attr.tenant
    on_missing_key: refuse
    algorithm: fixed_window
    rate: 10/month
    timezone: Europe/Berlin
    anchor: attr.since
    meter: true
    overrides:
      - {match: {attr.plan: enterprise}, soft: true}
      - {match: {attr.plan: partner}, unlimited: true}
  - {name: burst, key: attr.tenant, rate: 100/s, cost: 1, overrides: [{match: {attr.plan: partner}, unlimited: true}]}
`

func onPlan(plan, more string) string {
	return fmt.Sprintf(`{"attrs": {"tenant": "acme", "since": "2029-08-31", "plan": %q}%s}`, plan, more)
}

func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %s in\n%s", part, text)
		}
	}
}

func TestOverageIsInTheAnswerAndTheMetrics(t *testing.T) {
	n := newTestNode(t, quotaPolicy)
	wantParts(t, n.post("check", onPlan("free", `, "cost": 8`), 200).body, `"rule":"monthly","limit":10,"used":8,"remaining":2`, `"rule":"burst","limit":100,"used":1,`)
	wantParts(t, n.post("check", onPlan("free", `, "cost": 5`), 429).body, `"limit":10,"used":8,"remaining":2`)

	got := n.post("check", onPlan("enterprise", `, "cost": 5`), 200)
	wantParts(t, got.body, `"rule":"monthly","limit":10,"used":13,"overage":3,"remaining":0`)
	if overage := got.header.Get("X-RateLimit-Overage"); overage != "3" {
		t.Errorf("the header has %q", overage)
	}
	n.settle(n.check(onPlan("enterprise", `, "cost": 20, "reserve": true`), 200).Reservation, `, "costs": {"monthly": 24}`)
	n.wantMetrics(`headgate_overage_total{rule="monthly"} 27`, `headgate_decisions_total{outcome="overage",rule="monthly"} 2`, `headgate_meter_dropped_total 0`)

	wantParts(t, n.post("check", onPlan("free", ""), 429).body, `"limit":10,"used":37,"remaining":0`)
	wantParts(t, n.post("check", onPlan("partner", ""), 200).body, `"rule":"","limit":0,"used":0,`, `"used":38,"unlimited":true`)
}

func TestUsageShowsEachRuleAndChargesNothing(t *testing.T) {
	n := newTestNode(t, quotaPolicy)
	const window = `"window":{"start":"2029-12-31T00:00:00+01:00","end":"2030-01-31T00:00:00+01:00"}`
	wantParts(t, n.post("usage", onPlan("free", ""), 200).body, `{"rule":"monthly","limit":10,"used":0,"remaining":10,`+window)
	n.check(onPlan("free", `, "cost": 10`), 200)
	for _, more := range []string{"", `, "cost": 500, "reserve": true, "wait": true, "ttl_ms": 5`} {
		wantParts(t, n.post("usage", onPlan("free", more), 200).body,
			`{"rule":"monthly","limit":10,"used":10,"remaining":0,`+window, `{"rule":"burst","limit":100,"used":1,"remaining":99,"period_ms":1000,"reset_after_ms":10}`)
	}
	// A key alone does not bring its anchor, but a window that is in use is in the counter.
	wantParts(t, n.post("usage", `{"rule": "monthly", "key": "acme"}`, 200).body, `"used":10,"remaining":0,`+window, `"plan":"unknown"`)
	wantParts(t, n.post("usage", onPlan("partner", ""), 200).body, `{"rule":"monthly","unlimited":true,"used":10,`+window, `{"rule":"burst","unlimited":true}`)
	wantParts(t, n.post("usage", `{}`, 200).body, `{"rule":"monthly","reason":"missing_key"}`)

	n.post("block", `{"rule": "monthly", "key": "acme", "duration_ms": 1000}`, 200)
	wantParts(t, n.post("usage", onPlan("free", ""), 200).body, `"reason":"blocked","limit":10,"used":10`)
	n.advance(40 * 24 * time.Hour)
	wantParts(t, n.post("usage", onPlan("free", ""), 200).body, `"used":0,"remaining":10,"window":{"start":"2030-01-31T00:00:00+01:00","end":"2030-02-28T00:00:00+01:00"}`)
	wantParts(t, n.post("usage", `{"attrs": {"tenant": "acme", "since": "3/4/2026"}}`, 400).body, "attr.since: does not show which number is the day")
}

func TestUsageSaysThatTheStoreIsDown(t *testing.T) {
	for _, mode := range []headgate.FailureMode{headgate.FailLocal, headgate.FailOpen, headgate.FailClosed} {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			store := new(remotetest.Database).NewNode(t, nil)
			n := newTestNodeWith(t, quotaPolicy, headgate.Config{Store: store, OnFailure: mode})
			n.check(onPlan("free", `, "cost": 4`), 200)
			store.Set(remotetest.Faults{Down: true})
			wantParts(t, n.post("usage", onPlan("free", ""), 503).body, "the store did not answer")
			store.Set(remotetest.Faults{})
			time.Sleep(time.Second)
			wantParts(t, n.post("usage", onPlan("free", ""), 200).body, `"used":4`)
		})
	}
}

func TestANodeWithoutAStoreWarnsThatTotalsDoNotLast(t *testing.T) {
	n := newTestNode(t, quotaPolicy)
	n.LogPolicyWarnings(t.Context())
	wantParts(t, n.log.String(), "totals are lost when this node stops")
}

func TestUsageNeedsNoPriceToShowTheKeysLimitAndWindow(t *testing.T) {
	n := newTestNode(t, `rules: [{name: spend, key: attr.tenant, algorithm: fixed_window, rate: 1/month, rate_from: attr.budget, anchor: attr.since, cost: {attr.tokens: attr.price}}]`)
	const body = `{"attrs": {"tenant": "acme", "budget": 500, "since": 15, "tokens": 10}}`
	wantParts(t, n.post("usage", body, 200).body, `"limit":500,"used":0,"remaining":500,"window":{"start":"2029-12-15T00:00:00Z"`)
	wantParts(t, n.post("check", body, 400).body, "has no price")
}

func TestUsageSaysThatATableHasYetToLoad(t *testing.T) {
	n := newTestNode(t, `
tables: {customer: {url: "http://`+testenv.FreeAddr(t)+`/customers.csv", by: attr.key, column: key}}
rules: [{name: monthly, key: table.customer.tenant, algorithm: fixed_window, rate: 10/month}]`)
	wantParts(t, n.post("usage", `{"attrs": {"key": "k"}}`, 503).body, "table_not_loaded")
}
