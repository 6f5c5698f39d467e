package admin

import (
	"testing"
	"time"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

const numbersPolicy = `
rules:
  - name: api
    key: attr.tenant
    rate: 2/hour
    rate_from: attr.rate
    burst_from: attr.burst
    overrides: [{match: {attr.plan: pro}, rate: 4/hour}]
`

func TestExplainSaysWhereEachNumberCameFrom(t *testing.T) {
	n := start(t, nil, numbersPolicy, envoyConfig)
	for attrs, wants := range map[string][]string{
		`"rate": 9, "burst": 3`:                {"limit 9/hour, burst 3", "numbers rate from attr.rate; burst from attr.burst"},
		`"rate": 9`:                            {"burst from the rate, as the request has no attr.burst"},
		`"rate": "canary", "plan": "pro"`:      {"limit 4/hour", "rate from override 1, as attr.rate is not a whole number, or a rate such as 100/hour"},
		`"rate": "unlimited"`:                  {"admits: the key is unlimited", "numbers rate from attr.rate"},
		`"rate": 0`:                            {"refuses: not allowed, as the limit is 0"},
		`"burst": 1, "another": "is not read"`: {"rate from the rule, as the request has no attr.rate"},
	} {
		n.explains(`{"attrs": {"tenant": "t", `+attrs+`}}`, wants...)
	}
	n.act(n, "override", `{"rule": "api", "key": "t", "rate": "7/hour", "reason": "r"}`).says(t, "or what attr.rate and attr.burst gives it")
	n.explains(`{"attrs": {"tenant": "t", "rate": 9}}`, "limit 7/hour", "numbers from an operator's override")
}

func TestAKeyAloneDoesNotTellNumbersThatComeFromAttributes(t *testing.T) {
	onBothStores(t, numbersPolicy, func(_ *testing.T, worker, operator *node) {
		request := rules.Request{Attrs: map[string]string{"tenant": "t", "rate": "6"}}
		worker.admits(request, 5, 5)
		operator.explains(`{"rule": "api", "key": "t"}`, "It depends on the key's plan under api", "from attr.rate and attr.burst, which only a request can tell")
		worker.admits(request, 1, 2)
		operator.listed("api", 1)
		operator.explains(`{"rule": "api", "key": "t"}`, "Refused by api.", "left 0 of 6", "if the key is still on the plan of its last refusal")
	})
}

func TestOperatorsReachFoldedKeysAndNetworks(t *testing.T) {
	const policy = `
rules:
  - {name: user, key: attr.user, on_missing_key: skip, fold_key: true, rate: 1/hour}
  - {name: net, key: ip, on_missing_key: skip, ipv4_prefix: 24, rate: 1/hour}
  - {name: closed, match: {path: /closed}, rate: 0/s}
`
	onBothStores(t, policy, func(t *testing.T, worker, operator *node) {
		ann, client := rules.Request{Attrs: map[string]string{"user": "Ann"}}, rules.Request{IP: rules.ParseAddr("203.0.113.9")}
		worker.admits(ann, 1, 2)
		operator.explains(`{"rule": "user", "key": " ANN"}`, "Refused by user.")
		for _, key := range []string{"203.0.113.200", "203.0.113.0/24"} {
			worker.admits(client, 1, 1)
			operator.explains(`{"ip": "`+key+`"}`, "Refused by net", "key 203.0.113.0/24")
			operator.act(worker, "reset", `{"rule": "net", "key": "`+key+`", "reason": "r"}`).says(t, "Reset 203.0.113.0/24 under net")
		}
		worker.admits(rules.Request{Path: "/closed"}, 0, 1)
		if got := operator.listed("closed", 1).Reason; got != "not_allowed" {
			t.Errorf("top gives the reason %s", got)
		}
	})
}

func TestAResetForgivesEarlierLockouts(t *testing.T) {
	onBothStores(t, "rules: [{name: login, key: attr.user, rate: 1/hour, block_for: [2h, 1d, 7d]}]", func(t *testing.T, worker, operator *node) {
		request := rules.Request{Attrs: map[string]string{"user": "ann"}}
		worker.admits(request, 1, 2)
		operator.act(worker, "reset", `{"id": "`+operator.listed("login", 1).ID+`", "reason": "r"}`)
		time.Sleep(300 * time.Millisecond) // a node repeats a refusal from memory for 250 ms
		worker.admits(request, 1, 1)
		// A mark that was left behind would give what is left of the first lockout, or the second.
		if v := worker.decide(request, engine.Once); v.RetryAfter != 2*time.Hour {
			t.Errorf("after the reset: %+v", v.Answer)
		}
	})
}
