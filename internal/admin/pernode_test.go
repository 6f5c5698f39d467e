package admin

import (
	"net/http"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/redistest"
)

func TestOperatorsAreToldThatEachNodeCountsAlone(t *testing.T) {
	const policy = `
version: 1
rules:
  - {name: flood, key: header.x-api-key, rate: 2/hour, scope: node}
  - {name: quota, key: header.x-api-key, rate: 10/hour}
`
	redis := redistest.Start(t)
	worker, operator := start(t, redis, policy, envoyConfig), start(t, redis, policy, envoyConfig)
	worker.admits(withKey(secret), 2, 3)
	if v := worker.decide(withKey(secret), engine.Once); v.Name != "flood" || len(v.Rules) != 1 || len(v.Skipped) != 1 {
		t.Errorf("a refusal by the node's own rule reports on the others: %+v", v)
	}

	byID := `{"id": "` + operator.listed("flood", 2).ID + `"}`
	if got := ask[Explanation](operator, "POST /v1/explain", byID).under("flood"); !got.Undecided || got.Usage != nil {
		t.Errorf("another node's counter: %+v", got)
	}
	if got := operator.call("POST /v1/reset", byID); got.Code != http.StatusBadRequest || !strings.Contains(got.Body.String(), "each node alone") {
		t.Errorf("a reset that cannot act: %d %s", got.Code, got.Body)
	}
	if got := ask[Outcome](worker, "POST /v1/reset", byID); !strings.Contains(strings.Join(got.Notes, " "), "other nodes keep their counts") {
		t.Errorf("a reset on the node that refused: %+v", got)
	}
	worker.admits(withKey(secret), 2, 3)

	operator.act(worker, "override", `{"rule": "flood", "key": "`+secret+`", "rate": "3/hour", "reason": "test"}`)
	worker.admits(withKey(secret), 1, 3)
	operator.admits(withKey(secret), 3, 5)
}
