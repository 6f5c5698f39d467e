package admin

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
)

const (
	user       = `canary,a=b\c`
	userTarget = `"rule": "shop.user", "key": "shop,user=canary\\,a\\=b\\\\c"`
)

// envoyAdmits makes calls that name a user and an address, and returns the last answer.
func (n *node) envoyAdmits(address string, want, of int) (last string) {
	n.Helper()
	got := 0
	for range of {
		response := send(n.envoy, "POST /json", fmt.Sprintf(`{"domain": "shop", "descriptors": [
			{"entries": [{"key": "user", "value": %q}]}, {"entries": [{"key": "remote_address", "value": %q}]}]}`, user, address))
		if last = strings.ReplaceAll(response.Body.String(), " ", ""); response.Code == http.StatusOK {
			got++
		}
	}
	if got != want {
		n.Fatalf("%d of %d calls were admitted, want %d; the last got %s", got, of, want, last)
	}
	return last
}

func TestEnvoyRules(t *testing.T) {
	onBothStores(t, policy, func(t *testing.T, worker, operator *node) {
		worker.envoyAdmits("192.0.2.1", 2, 3)
		key := operator.listed("shop.user", 1)
		if e := ask[Explanation](operator, "POST /v1/explain", `{`+userTarget+`}`); key.Key != "user="+rules.Mask(user) || e.Allowed || e.Rules[0].ID != key.ID {
			t.Fatalf("listed %+v, explained %+v", key, e)
		}
		operator.act(worker, "reset", fmt.Sprintf(`{"id": %q}`, key.ID))
		operator.act(worker, "override", `{`+userTarget+`, "rate": "3/day", "reason": "r"}`)
		if answer := worker.envoyAdmits("192.0.2.2", 3, 4); !strings.Contains(answer, `"requestsPerUnit":3`) {
			t.Error(answer)
		}
		operator.act(worker, "override", `{`+userTarget+`, "unlimited": true, "reason": "r"}`)
		worker.envoyAdmits("192.0.2.3", 5, 6)
		if key := operator.listed("shop.remote_address", 1); key.Key != "remote_address=192.0.2.3" {
			t.Errorf("listed %+v", key)
		}

		operator.act(worker, "block", `{`+userTarget+`, "reason": "r"}`)
		if answer := worker.envoyAdmits("192.0.2.4", 0, 6); !strings.Contains(answer, `"durationUntilReset":"3`) {
			t.Errorf("want most of an hour: %s", answer)
		}
		operator.act(worker, "rule", `{"rule": "shop.user", "mode": "shadow", "reason": "r"}`)
		worker.envoyAdmits("192.0.2.4", 5, 6)
		operator.act(worker, "rule", `{"all": true, "mode": "off", "reason": "r"}`)
		worker.envoyAdmits("192.0.2.4", 3, 3)
	})
}

func TestABlockUnderEnvoysOwnCharging(t *testing.T) {
	n := start(t, nil, policy, "{domain: shop, descriptors: [{key: user, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 2}},"+
		"{key: remote_address, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 99}}]}")
	n.act(n, "block", `{`+userTarget+`, "reason": "r"}`)
	n.envoyAdmits("192.0.2.1", 0, 3)
	n.act(n, "block", `{`+userTarget+`, "undo": true}`)
	if left := ask[Explanation](n, "POST /v1/explain", `{`+userTarget+`}`).Rules[0].Usage.Remaining; left != 2 || n.listed("shop.user", 3).Reason != "blocked" {
		t.Errorf("the blocked calls left %d", left)
	}
}

func TestALimitThatTheCallBringsIsResetByID(t *testing.T) {
	onBothStores(t, policy, func(t *testing.T, worker, operator *node) {
		admitted := func() bool {
			return send(worker.envoy, "POST /json", `{"domain": "shop", "descriptors": [
				{"entries": [{"key": "user", "value": "u"}], "limit": {"requests_per_unit": 1, "unit": "YEAR"}}]}`).Code == http.StatusOK
		}
		if !admitted() || admitted() {
			t.Fatal("the limit is 1")
		}
		operator.act(worker, "reset", fmt.Sprintf(`{"id": %q}`, operator.listed("shop:override", 1).ID))
		if left := ask[Explanation](operator, "POST /v1/explain", fmt.Sprintf(`{"id": %q}`, operator.listed("shop:override", 1).ID)).Rules[0].Usage.Remaining; left != 1 {
			t.Errorf("%d left", left)
		}
		testenv.Await(t, "a call to be admitted", admitted)
	})
}
