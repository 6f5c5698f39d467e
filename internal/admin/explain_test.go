package admin

import (
	"strings"
	"testing"
)

func TestExplainARequest(t *testing.T) {
	n := start(t, nil, policy, envoyConfig)
	n.admits(withKey(secret), 4, 5)
	n.act(n, "rule", `{"rule": "quota", "mode": "off", "reason": "r"}`)
	for request, wants := range map[string][]string{
		`{"path": "/API//x?a=1", "headers": {"x-api-key": "` + secret + `"}}`: {
			"Refused by api.", "api refuses: over the limit, with room again in ", "why path matches /api/*", "left 0 of 4, and all of it in ",
			"refusals 1 in the last 15 minutes", "quota admits: the rule is off", "mode off for another ", "trial would refuse, but is in shadow",
			"login path does not match /login", "report path does not match /users/{id}/report", "This node has no store",
		},
		`{"path": "/api/x", "headers": {"x-api-key": "` + secret + `", "x-plan": "pro"}}`: {
			"Admitted now, but refused in the last 15 minutes by api.", "the policy's override 1 applies", "left 2 of 6",
		},
		`{"path": "/api/x", "headers": {"x-internal": "canary-password"}}`: {"api excepted: header.x-internal is among those listed"},
		`{"path": "/api/x", "ip": "192.0.2.1"}`:                            {"the request lacks header.x-api-key", "key 192.0.2.1 (no key)", "left 4 of 4"},
		`{"path": "/api/x", "cost": 5}`:                                    {"api refuses: the request costs more than the limit ever allows"},
		`{"path": "/login"}`:                                               {"Admitted: no rule matches.", "login method is not POST"},
		`{"path": "/login", "method": "post", "ip": "192.0.2.1"}`:          {"why path matches /login, and method is POST", "left 1 of 1"},
		`{"ip": "192.0.2.1"}`:                                              {"vendor the request has no path"},
	} {
		for range 2 { // the second time shows that the first charged and listed nothing
			var out strings.Builder
			WriteExplanation(&out, new(ask[Explanation](n, "POST /v1/explain", request)))
			for _, want := range wants {
				if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
					t.Errorf("%s: no %q in\n%s", request, want, &out)
				}
			}
		}
	}
}
