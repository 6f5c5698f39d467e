package admin

import (
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

func TestEveryRouteRefusesAMissingOrWrongToken(t *testing.T) {
	n := start(t, nil, policy, envoyConfig)
	manual, routes := testenv.Read(t, "docs/operating.md"), []string{"GET /", "GET /nothing", "DELETE /v1/rule"}
	for route := range new(api).routes() {
		if route != "GET /{$}" {
			routes = append(routes, route)
			if !strings.Contains(manual, "`"+route+"`") {
				t.Errorf("%s is not in the manual", route)
			}
		}
	}
	const body = `{"all": true, "mode": "off", "reason": "r"}`
	for _, route := range routes {
		for _, given := range []string{"", "Bearer", "Bearer ", "Bearer wrong", "Bearer " + token + "x", "Bearer " + token[1:], token, "Basic " + token} {
			// A handler logs at most one refusal a second, so each call gets its own.
			var log strings.Builder
			admin := Handler(Config{Token: token, Engine: n.engine, Agent: n.agent, Log: slog.New(slog.NewTextHandler(&log, nil))})
			if got := send(admin, route, body, "Authorization", given, "Cookie", "token="+token); got.Code != http.StatusUnauthorized {
				t.Errorf("%s with %q: %d", route, given, got.Code)
			}
			if logged := strings.Contains(log.String(), "no valid token"); logged != (route != "GET /") || strings.Contains(log.String(), token[1:]) {
				t.Errorf("%s with %q logged %q", route, given, &log)
			}
		}
	}
	for _, header := range [][2]string{{"Origin", "https://other.example"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}} {
		if got := send(n.admin, "POST /v1/rule", body, "Authorization", "Bearer "+token, header[0], header[1]); got.Code != http.StatusForbidden {
			t.Errorf("with %s: %d", header, got.Code)
		}
	}
	if n.agent.Snapshot() != nil || strings.Contains(n.log.String(), token[1:]) {
		t.Errorf("a refused call changed something, or a token was logged: %s", &n.log)
	}
}

func TestTheConsoleAsksNothingOfAnybodyElse(t *testing.T) {
	page := start(t, nil, policy, envoyConfig).call("GET /", "")
	if csp := page.Header().Get("Content-Security-Policy"); page.Code != http.StatusOK || !strings.HasPrefix(csp, "default-src 'none'") || strings.Contains(csp, "unsafe") {
		t.Errorf("%d with the policy %q", page.Code, csp)
	}
	for _, address := range regexp.MustCompile(`https?://[\w./]+`).FindAllString(page.Body.String(), -1) {
		if address != "http://www.w3.org/2000/svg" {
			t.Errorf("the page names %s", address)
		}
	}
}

func TestBadInputNamesItsFieldAndChangesNothing(t *testing.T) {
	n := start(t, nil, policy, envoyConfig)
	n.admits(withKey(secret), 4, 5)
	const api = `"rule": "api", "key": "` + secret + `", "reason": "r"`
	for _, c := range []struct{ route, body, want string }{
		{"reset", ``, "body: must be a JSON object"},
		{"reset", `{"kee": "x"}`, `body: has the unknown field \"kee\"; expected rule, key, id, all_rules, reason, by`},
		{"reset", `{"rule": 1}`, "rule: must be a string"},
		{"reset", `{}`, "key: is required"},
		{"reset", `{"rule": "api"}`, "key: the rule api takes a value for each of [header.x-api-key], found 0"},
		{"reset", `{"rule": "api", "key": ""}`, "key: must not be empty"},
		{"reset", `{"rule": "api", "key": " "}`, "key: must not be blank"},
		{"reset", `{"key": "` + secret + `"}`, "rule: is required, as several count by such a key: give one of api, quota, trial, or all_rules"},
		{"reset", `{"key": ["a", "b", "c"]}`, "key: no rule counts by such a key"},
		{"reset", `{"rule": "apy", "key": "k"}`, `rule: no node has the rule \"apy\"; did you mean \"api\"?`},
		{"reset", `{` + api + `, "all_rules": true}`, "all_rules: cannot"},
		{"reset", `{` + api + `, "id": "x"}`, "id: cannot"},
		{"reset", `{"id": "0123456789ab"}`, "id: is not among"},
		{"reset", `{"rule": "api", "key": "sk_l…abcdef"}`, "key: is not among"},
		{"reset", fmt.Sprintf(`{"id": %q, "rule": "login"}`, n.listed("api", 1).ID), "rule: login does not count by the same key"},
		{"reset", `{"rule": "shop.user", "key": "user=1"}`, "key: must be a descriptor"},
		{"reset", `{` + api + `, "by": "a\u001b[2J"}`, "by: must be one line"},
		{"block", `{"rule": "vendor", "key": "k", "reason": "r"}`, "key: the rule vendor has one counter for everybody"},
		{"block", `{"rule": "api", "key": "k", "reason": " "}`, "reason: is required"},
		{"block", `{"rule": "api", "key": "k", "reason": "a\nb"}`, "reason: must be one line"},
		{"block", `{"rule": "api", "key": "k", "reason": "` + strings.Repeat("é", 201) + `"}`, "reason: must be one line"},
		{"block", `{` + api + `, "duration_ms": 999}`, "duration_ms: must be from"},
		{"block", `{` + api + `, "duration_ms": 9223372036854775807}`, "duration_ms: must be from"},
		{"block", `{` + api + `, "duration_ms": "1h"}`, "duration_ms: must be a whole number"},
		{"block", `{` + api + `, "undo": true}`, "undo: no operator has blocked"},
		{"block", `{` + api + `, "undo": true, "duration_ms": 1000}`, "duration_ms: cannot"},
		{"block", `{"ip": "203.0.113", "reason": "r"}`, "ip: must be an address or a network"},
		{"block", `{"ip": "203.0.113.0/33", "reason": "r"}`, "ip: must be an address or a network"},
		{"block", `{"ip": "203.0.113.9", "rule": "api", "reason": "r"}`, "ip: is refused under every rule"},
		{"block", `{"ip": "203.0.113.9", "undo": true}`, "undo: no operator has blocked this address"},
		{"block", `{"rule": "api", "key": "k", "reason": "a\u202eb"}`, "reason: must be one line"},
		{"override", `{` + api + `}`, "rate: is required"},
		{"override", `{` + api + `, "rate": "fast"}`, "rate: "},
		{"override", `{` + api + `, "rate": "1/min"}`, "rate: must keep the rule's period, so that the key keeps its counter; the same rate is 60/hour"},
		{"override", `{` + api + `, "burst": 0}`, "burst: "},
		{"override", `{` + api + `, "burst": -1}`, "burst: must be a whole number from 0"},
		{"override", `{` + api + `, "queue": 1}`, "queue: has no effect on token_bucket"},
		{"override", `{` + api + `, "burst": 1, "unlimited": true}`, "unlimited: cannot"},
		{"override", `{` + api + `, "burst": 1, "undo": true}`, "undo: cannot"},
		{"override", `{"rule": "quota", "key": "k", "reason": "r", "rate": "99999999/30d"}`, "rate: "},
		{"override", `{"rule": "report", "key": ["192.0.2.1", 7], "reason": "r", "rate": "1/s"}`, "rate: has no effect on concurrency"},
		{"rule", `{"mode": "off", "reason": "r"}`, "rule: give one"},
		{"rule", `{"rule": "*", "mode": "off", "reason": "r"}`, "rule: no node has"},
		{"rule", `{"rule": "worker_shedder", "mode": "off", "reason": "r"}`, "rule: no node has"},
		{"rule", `{"rule": "api", "mode": "on", "reason": "r"}`, "mode: must be"},
		{"rule", `{"all": true, "mode": "enforce", "reason": "r"}`, "mode: must be shadow or off"},
		{"rule", `{"rule": "api", "undo": true}`, "undo: no such change"},
		{"explain", `{}`, "key: is required"},
		{"explain", `{"key": "k", "path": "/"}`, "key: give a key or describe a request"},
		{"explain", `{"ip": "nowhere"}`, "ip: must be"},
		{"explain", `{"path": "/", "cost": -1}`, "cost: must be"},
		{"top?limit=0", "", "limit: must be"},
		{"top?rule=apy", "", "rule: no node has"},
		{"top?rules=api", "", "query: has the unknown parameter"},
	} {
		method := "POST"
		if strings.HasPrefix(c.route, "top") {
			method = "GET"
		}
		got := n.call(method+" /v1/"+c.route, c.body)
		if text := got.Body.String(); got.Code != http.StatusBadRequest || !strings.Contains(text, `"detail":"`+c.want) || strings.Contains(text, "canary") {
			t.Errorf("%s %s: %d %s", c.route, c.body, got.Code, text)
		}
	}
	if got := n.call("POST /v1/reset", strings.Repeat(" ", 1<<20)+"{}"); got.Code != http.StatusRequestEntityTooLarge {
		t.Errorf("a body over 1 MiB: %d", got.Code)
	}
	if changes := ask[Changes](n, "GET /v1/changes", ""); len(changes.Changes)+len(changes.Audit) > 0 {
		t.Errorf("bad input left %v", changes)
	}
	n.admits(withKey(secret), 0, 1)
}

func TestSpan(t *testing.T) {
	for d, want := range map[time.Duration]string{
		1: "1ms", 1540 * time.Millisecond: "1.5s", 59700 * time.Millisecond: "1m", 200 * time.Second: "3m20s",
		time.Hour - 1: "1h", 90 * time.Minute: "1h30m", 24*time.Hour - 1: "1d", 167 * time.Hour: "6d23h",
	} {
		if got := Span(d); got != want {
			t.Errorf("%v is %s, want %s", d, got, want)
		}
	}
}
