package admin

import (
	"testing"

	"github.com/headgate/headgate/internal/rules"
)

const plansPolicy = `
version: 1
rules:
  - name: api
    key: header.x-api-key
    rate: 6/hour
    overrides:
      - {match: {header.x-api-key: named}, rate: 8/hour}
      - {match: {header.x-plan: pro}, rate: 10/hour, burst: 50}
  - {name: quota, key: header.x-api-key, algorithm: sliding_log, rate: 60/day}
`

func onPro(key string) rules.Request {
	r := withKey(key)
	r.Header.Set("X-Plan", "pro")
	return r
}

func TestAKeysPlanIsThatOfItsLastRefusalOrUnknown(t *testing.T) {
	onBothStores(t, plansPolicy, func(t *testing.T, worker, operator *node) {
		const target = `"rule": "api", "key": "` + secret + `"`
		worker.admits(onPro(secret), 20, 20)
		e := operator.explains(`{`+target+`}`, "It depends on the key's plan under api, which is unknown.", "if 10/hour, burst 50: 30 left")
		if !e.Allowed || e.Rules[0].Plan != planUnknown {
			t.Errorf("explained %+v", e)
		}
		if got := operator.explains(`{"rule": "api", "key": "named"}`, "left 8 of 8").Rules[0]; got.Plan != "" {
			t.Errorf("a key that an override names: %+v", got)
		}

		operator.act(worker, "override", `{`+target+`, "rate": "12/hour", "reason": "r"}`).says(t, "to 12/hour, burst 60", "The key's plan is unknown")
		operator.explains(`{`+target+`}`, "left 40 of 60")
		operator.act(worker, "override", `{`+target+`, "burst": 40, "reason": "r"}`).says(t, "to 10/hour, burst 40", "less than the override that it replaces")
		operator.act(worker, "override", `{`+target+`, "undo": true}`)
		operator.act(worker, "override", `{"rule": "api", "key": "k", "rate": "12/hour", "burst": 12, "reason": "r"}`).says(t, "10/hour, burst 50 (which this cuts)")

		worker.admits(onPro(secret), 30, 31)
		operator.listed("api", 1)
		operator.explains(`{`+target+`}`, "Refused by api.", "left 0 of 50", "as at the key's last refusal")
	})
}

func TestAKeyThatWasRefusedMayHaveChangedItsPlan(t *testing.T) {
	n := start(t, nil, plansPolicy, envoyConfig)
	n.admits(withKey(secret), 6, 7)
	n.explains(`{"id": "`+n.listed("api", 1).ID+`"}`, "if the key is still on the plan of its last refusal", "if 10/hour, burst 50: 44 left")
}
