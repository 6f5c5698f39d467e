package admin

import (
	"net/http"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

func TestOperatorsSeeAndBlockATenant(t *testing.T) {
	onBothStores(t, "rules: [{name: vendor, rate: 40/day, fair_by: attr.tenant, weight_from: attr.weight}]", func(t *testing.T, worker, operator *node) {
		as := func(tenant string) rules.Request { return rules.Request{Attrs: map[string]string{"tenant": tenant}} }
		for worker.decide(as(secret), engine.Once).Allowed {
			continue
		}
		key := operator.listed("vendor", 1)
		if !strings.HasPrefix(key.Key, "tenant sk_l…") {
			t.Errorf("top lists %q", key.Key)
		}
		operator.explains(`{"attrs": {"tenant": "`+secret+`"}}`, "Refused by vendor.", "the tenant has had its share", "key "+key.Key, "refusals 1 ")
		operator.explains(`{"attrs": {"tenant": "small", "weight": 2}}`, "Admitted.", "this tenant's weight is 2", "weight from attr.weight")
		operator.explains(`{"id": "`+key.ID+`"}`, "admits this tenant up to its share")
		if got := operator.call("POST /v1/reset", `{"id": "`+key.ID+`", "reason": "r"}`); got.Code != http.StatusBadRequest || !strings.Contains(got.Body.String(), "a tenant's share") {
			t.Errorf("a reset: %d %s", got.Code, got.Body)
		}
		operator.act(worker, "block", `{"id": "`+key.ID+`", "reason": "r"}`)
		if v := worker.decide(as(secret), engine.Once); v.Reason != engine.Blocked {
			t.Errorf("after the block: %+v", v.Answer)
		}
		worker.admits(as("small"), 1, 1)
		operator.explains(`{"id": "`+key.ID+`"}`, "blocked by an operator")
	})
}
