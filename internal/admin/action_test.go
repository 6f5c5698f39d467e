package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/rules"
)

func TestAKeyInAReasonIsMasked(t *testing.T) {
	onBothStores(t, policy, func(t *testing.T, worker, operator *node) {
		for i, c := range []struct{ key, typed string }{{secret, secret}, {"Bearer tok_canary_1", "tok_canary_1"}, {"鍵の名前canary", "鍵の名前canary"}, {"canary-1", "canary-1"}} {
			worker.admits(withKey(c.key), 4, 5+i)
			id := operator.listed("api", int64(1+i)).ID
			signature := fmt.Sprintf(`"reason": "leaked (%s), see ?k=%[1]s.", "by": %[1]q`, c.typed)
			made := operator.act(worker, "block", `{"id": "`+id+`", `+signature+`}`).Changes[0]
			if mask := rules.Mask(c.key); made.Reason != "leaked ("+mask+"), see ?k="+mask+"." || made.By != mask {
				t.Errorf("made %+v", made)
			}
			operator.act(worker, "rule", `{"rule": "vendor", "mode": "off", `+signature+`}`)
		}
		if ask[Changes](worker, "GET /v1/changes", ""); strings.Contains(operator.log.String(), "canary") {
			t.Errorf("logged %s", &operator.log)
		}
	})
}

func TestReasonsAndNamesInAnyScript(t *testing.T) {
	n := start(t, nil, policy, envoyConfig)
	for _, text := range []string{"می\u200cخواهم", "👩\u200d💻", "क्\u200dष", "שלום\u200f", "🏴\U000e0067\U000e0062\U000e007f"} {
		quoted, _ := json.Marshal(text)
		made := n.act(n, "rule", fmt.Sprintf(`{"rule": "api", "mode": "off", "reason": %s, "by": %[1]s}`, quoted)).Changes[0]
		if made.Reason != text || made.By != text {
			t.Errorf("made %+v", made)
		}
	}
}

func TestTheAuditIsStoredBeforeTheAnswer(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	n := start(t, redis, policy, envoyConfig)
	ask[Outcome](n, "POST /v1/reset", `{"rule": "api", "key": "k"}`)
	if got := redis.Do("zcard", "headgate:1:{list:audit}:expiry"); got != int64(1) {
		t.Errorf("Redis has %v lines", got)
	}
}

func TestAnActionLeavesAChangeThatItsCallerHasNotSeen(t *testing.T) {
	n := start(t, nil, policy, envoyConfig)
	const target = `"rule": "api", "key": "k"`
	made := n.act(n, "block", `{`+target+`, "reason": "newer", "by": "Bo"}`).Changes[0].Made.UnixMilli()
	for route, rest := range map[string]string{"block": `, "undo": true`, "reset": ""} {
		got := n.call("POST /v1/"+route, fmt.Sprintf(`{%s%s, "as_of_ms": %d}`, target, rest, made-1))
		if got.Code != http.StatusConflict || !strings.Contains(got.Body.String(), "Bo made it: newer") {
			t.Errorf("%s: %d %s", route, got.Code, got.Body)
		}
	}
	n.admits(withKey("k"), 0, 1)
	n.act(n, "block", fmt.Sprintf(`{%s, "undo": true, "as_of_ms": %d}`, target, made))
	n.admits(withKey("k"), 1, 1)
}

func TestAnActionSaysWhatStillRefuses(t *testing.T) {
	n := start(t, nil, `rules: [{name: api, key: header.x-api-key, rate: 2/hour}, {name: quota, key: header.x-api-key, rate: 2/day}, {name: all, rate: 2/hour}]`, envoyConfig)
	n.admits(withKey(secret), 2, 3)
	wants := []string{"The rule quota still refuses: over the limit", "The rule all still refuses"}
	n.act(n, "reset", `{"id": "`+n.listed("api", 1).ID+`"}`).says(t, wants...)
	n.act(n, "override", `{"rule": "api", "key": "`+secret+`", "unlimited": true, "reason": "r"}`).says(t, wants...)
	n.act(n, "reset", `{"rule": "all"}`)
	if notes := n.act(n, "reset", `{"key": "`+secret+`", "all_rules": true}`).Notes; len(notes) > 0 {
		t.Errorf("with nothing left to refuse: %q", notes)
	}
}
