package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/jsonapi"
	"github.com/headgate/headgate/internal/testenv"
)

const apiPolicy = `
version: 1
rules:
  - name: api
    match: {path: /api/*}
    key: header.x-api-key
    rate: 10/s
    burst: 100
    overrides: [{match: {header.x-plan: pro}, rate: 100/s, burst: 1000}]
  - {name: trial, match: {path: /api/new}, key: attr.user, rate: 1/hour, mode: shadow}
  - {name: reports, match: {path: "/users/{id}/report"}, key: [ip, path.id], rate: 3/s, burst: 2}
  - {name: search, match: {host: shop.example, method: GET}, key: query.q, rate: 5/min}
  - {name: vendor, match: {path: /vendor}, algorithm: leaky_bucket, rate: 5/s, queue: 2}
  - {name: slots, match: {path: /slow}, algorithm: concurrency, max: 1}
`

func TestCheckAnswersWithTheWholeBodyAndTheUsualHeaders(t *testing.T) {
	n := newTestNode(t, apiPolicy)
	const fields = `"allowed":true,"rule":"api","limit":100,"used":1,"remaining":99,"retry_after_ms":0,"reset_after_ms":100,"delay_ms":0,"degraded":false`
	got := n.post("check", `{"rule": "api", "key": "k1", "cost": 1}`, 200)
	if want := "{" + fields + `,"rules":[{` + fields + "}]}\n"; got.body != want {
		t.Errorf("got  %swant %s", got.body, want)
	}
	if got.header.Get("RateLimit-Policy") != `"api";q=10;w=1` || got.header.Get("X-RateLimit-Remaining") != "99" {
		t.Errorf("headers %v", got.header)
	}
	if got := n.post("check", `{}`, 200); !strings.Contains(got.body, `"rule":"",`) || !strings.Contains(got.body, `"rules":[]`) {
		t.Errorf("with no rule: %s", got.body)
	}
}

func TestBothFormsOfCheckReachOneCounter(t *testing.T) {
	n := newTestNode(t, apiPolicy)
	for _, step := range []struct {
		body      string
		remaining int64
	}{
		{`{"rule": "api", "key": "k1"}`, 99},
		{`{"ip": "203.0.113.9", "method": "GET", "path": "/api/x", "headers": {"x-api-key": "k1"}, "cost": 9}`, 90},
		{`{"rule": "api", "key": ["k1"], "peek": true}`, 90},
		{`{"rule": "api", "key": "k1", "headers": {"X-Plan": ["pro"]}}`, 989},
		{"\ufeff" + `{"rule": "api", "key": 42, "cost": 2.0}` + "\r\n", 98},
		{`{"rule": "api", "key": "42"}`, 97},
		{`{"ip": "[2001:db8::1]:5001", "path": "/Users/%41nn/report/"}`, 1},
		{`{"rule": "reports", "key": ["2001:db8::2", "ANN"]}`, 0},
		{`{"method": "head", "host": "Shop.example:443", "path": "/?q=a+b"}`, 4},
		{`{"method": "GET", "path": "https://shop.example/?q=a%20b"}`, 3},
		{`{"method": "GET", "headers": {"host": "shop.example"}, "path": "/?q=a+b"}`, 2},
		{`{"rule": "search", "key": "a b"}`, 1},
	} {
		if got := n.check(step.body, 200); got.Remaining != step.remaining {
			t.Errorf("%s: remaining %d, want %d", step.body, got.Remaining, step.remaining)
		}
	}
}

func TestARefusalRoundsItsWaitUp(t *testing.T) {
	n := newTestNode(t, apiPolicy)
	const call = `{"rule": "reports", "key": ["192.0.2.1", "7"], "cost": %d}`
	n.check(fmt.Sprintf(call, 2), 200)
	refused := n.post("check", fmt.Sprintf(call, 1), 429)
	if got := decision(t, refused); got.Reason != "over_limit" || got.RetryAfter != 334 || refused.header.Get("Retry-After") != "1" {
		t.Errorf("got %+v", refused)
	}
	n.advance(333 * time.Millisecond)
	n.check(fmt.Sprintf(call, 1), 429)
	n.advance(time.Millisecond)
	n.check(fmt.Sprintf(call, 1), 200)

	if never := n.post("check", fmt.Sprintf(call, 3), 429); decision(t, never).Reason != "never_fits" || never.header["Retry-After"] != nil {
		t.Errorf("got %+v", never)
	}
}

func TestAShadowRuleIsReportedAndRefusesNothing(t *testing.T) {
	n := newTestNode(t, apiPolicy)
	const call = `{"path": "/api/new", "attrs": {"user": 7}}`
	n.check(call, 200)
	if got := n.check(call, 200); got.Rule != "api" || len(got.Rules) != 2 || got.Rules[0].Shadow || !got.Rules[1].Shadow || got.Rules[1].Allowed {
		t.Errorf("got %+v", got)
	}
}

func TestWaitHoldsTheAnswerUntilTheTurn(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		n, start := newTestNodeWith(t, apiPolicy, headgate.Config{}), time.Now()
		n.check(`{"rule": "vendor"}`, 200)
		if got := n.check(`{"rule": "vendor"}`, 200); got.Delay != 200 || time.Since(start) != 0 {
			t.Errorf("without wait: delay_ms %d after %v", got.Delay, time.Since(start))
		}
		if got := n.check(`{"rule": "vendor", "wait": true}`, 200); got.Delay != 0 || time.Since(start) != 400*time.Millisecond {
			t.Errorf("with wait: delay_ms %d after %v", got.Delay, time.Since(start))
		}
	})
}

func TestBadCallsNameTheFaultAndChargeNothing(t *testing.T) {
	n := newTestNode(t, apiPolicy)
	const k = `{"rule": "api", "key": "canary-123", `
	for _, test := range []struct{ route, body, want string }{
		{"check", ``, "body: must be a JSON object"},
		{"check", `null`, "body: must be a JSON object"},
		{"check", `rule=api&key=canary-123`, "body: must be a JSON object"},
		{"check", k + "\"path\": \"/caf\xe9\"}", "in UTF-8"},
		{"check", k, "body: ends before"},
		{"check", k + `}`, "not valid JSON at byte 38"},
		{"check", k + `"cost": 1} {}`, "goes on after"},
		{"check", k + `"kost": 1}`, `unknown field \"kost\"; expected rule, key`},
		{"check", k + `"cost": -1}`, "cost: must be a whole number from 0"},
		{"check", k + `"cost": 1000000000000001}`, "cost: must be a whole number from 0"},
		{"check", k + `"cost": 1.5}`, "cost: must be a whole number"},
		{"check", k + `"cost": "1"}`, "cost: must be a whole number"},
		{"check", k + `"peek": "yes"}`, "peek: must be true or false"},
		{"check", k + `"headers": ["a"]}`, "headers: must be an object"},
		{"check", k + `"attrs": {"a": {}}}`, "attrs: must be a string"},
		{"check", k + `"ip": "canary-123"}`, "ip: must be an IPv4 or IPv6 address"},
		{"check", k + `"peek": true, "reserve": true}`, "peek: "},
		{"check", k + `"ttl_ms": 1000}`, "ttl_ms: needs reserve"},
		{"check", k + `"reserve": true, "ttl_ms": 0}`, "ttl_ms: must be from 1 to"},
		{"check", k + `"reserve": true, "ttl_ms": 9223372036854775807}`, "ttl_ms: must be from 1 to"},
		{"check", `{"rule": "apy", "key": "canary-123"}`, `no rule \"apy\"; did you mean \"api\"?`},
		{"check", `{"rule": ""}`, `no rule \"\"`},
		{"check", `{"key": "canary-123"}`, "rule: is required"},
		{"check", `{"rule": "api", "key": [["canary-123"]]}`, "key: must be a string or an array"},
		{"check", `{"rule": "reports", "key": "canary-123"}`, "[ip, path.id], found 1"},
		{"check", `{"rule": "slots"}`, "reserve: must be true"},
		{"check", `{"path": "/api", "headers": {"x-api-key": "canary-123", "X-API-KEY": "other"}}`, "repeated with different values"},
		{"settle", `{}`, "reservation: "},
		{"settle", `{"reservation": "canary-123"}`, "reservation: "},
		{"renew", `{"reservation": "canary-123"}`, "reservation: "},
		{"block", k + `"duration": 5}`, `unknown field \"duration\"`},
		{"block", `{"rule": "api", "key": "canary-123"}`, "duration_ms: must be from 1"},
		{"block", `{"rule": "api", "duration_ms": 5}`, "key: is required"},
		{"block", `{"rule": "nope", "duration_ms": 5}`, `no rule \"nope\"`},
	} {
		if got := n.post(test.route, test.body, 400); !strings.Contains(got.body, test.want) || strings.Contains(got.body, "canary") {
			t.Errorf("%s %s: want %q in %s", test.route, test.body, test.want, got.body)
		}
	}
	if got := n.post("check", k+`"path": "`+strings.Repeat("a", 1<<20)+`"}`, 413); !strings.Contains(got.body, "1 MiB") {
		t.Errorf("got %s", got.body)
	}
	n.wantMetrics("headgate_keys 0")
}

func TestTooManyRulesIsThePolicysFault(t *testing.T) {
	policy := "version: 1\nrules:\n"
	for i := range 65 {
		policy += fmt.Sprintf("  - {name: r%d, match: {attr.a%d: x}, rate: 1/s}\n", i, i)
	}
	var attrs []string
	for i := range 65 {
		attrs = append(attrs, fmt.Sprintf(`"a%d": "x"`, i))
	}
	n := newTestNode(t, policy)
	n.post("check", `{"attrs": {`+strings.Join(attrs, ",")+`}}`, 500)
	if !strings.Contains(n.log.String(), "at most 64") {
		t.Errorf("logged %q", n.log)
	}
}

func TestBlockPausesOneKeyOfOneRule(t *testing.T) {
	n := newTestNode(t, apiPolicy)
	n.post("block", `{"rule": "api", "key": "k1", "duration_ms": 30000}`, 200)
	if got := n.check(`{"path": "/api", "headers": {"x-api-key": "k1"}}`, 429); got.Reason != "blocked" || got.RetryAfter != 30000 {
		t.Errorf("got %+v", got)
	}
	n.check(`{"rule": "api", "key": "k2"}`, 200)
	n.check(`{"rule": "search", "key": "k1"}`, 200)
	n.advance(30 * time.Second)
	n.check(`{"rule": "api", "key": "k1"}`, 200)
}

func TestTheTokenGuardsEveryRouteUnderV1(t *testing.T) {
	n := newTestNode(t, apiPolicy)
	refusals := 0
	for pattern := range (&api{Node: n.Node}).routes() {
		method, path := splitPattern(pattern)
		for _, test := range []struct {
			headers []string
			valid   bool
		}{
			{nil, false},
			{[]string{"Authorization", "Bearer "}, false},
			{[]string{"Authorization", "Bearer canary-12"}, false},
			{[]string{"Authorization", "Basic canary-123"}, false},
			{[]string{jsonapi.TokenHeader, "canary-1234"}, false},
			{[]string{"Authorization", "bearer canary-123"}, true},
			{[]string{jsonapi.TokenHeader, "canary-123", "Authorization", "Bearer the client's"}, true},
		} {
			// A handler logs at most one refusal a second, so each call gets its own.
			n.api = n.API("canary-123", func() bool { return true })
			refused := n.call(method, path, "{}", test.headers...).status == http.StatusUnauthorized
			if refused {
				refusals++
			}
			if want := !test.valid && strings.HasPrefix(path, "/v1/"); refused != want {
				t.Errorf("%s with %q: refused = %v", pattern, test.headers, refused)
			}
		}
	}
	if log := n.log.String(); refusals == 0 || strings.Count(log, "no valid token") != refusals || strings.Contains(log, "canary") {
		t.Errorf("want a line for each of %d refusals, and no token in:\n%s", refusals, log)
	}
}

func TestAWebPageCannotCallTheAPI(t *testing.T) {
	n := newTestNode(t, apiPolicy)
	if got := n.call("POST", "/v1/block", `{"rule": "vendor", "duration_ms": 1000}`, "Sec-Fetch-Site", "cross-site"); got.status != 403 {
		t.Errorf("got %+v", got)
	}
	n.check(`{"rule": "vendor"}`, 200)
}

func TestAStoppingNodeIsAliveAndNotReady(t *testing.T) {
	n := newTestNode(t, apiPolicy)
	if got := n.call("GET", "/readyz", ""); got.status != 200 {
		t.Errorf("running: %+v", got)
	}
	n.api = n.API("", func() bool { return false })
	if health, ready := n.call("GET", "/healthz", ""), n.call("GET", "/readyz", ""); health.status != 200 || ready.status != 503 {
		t.Errorf("stopping: health %d, readiness %d", health.status, ready.status)
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(`{"rule": "api", "key": ["k1"], "cost": 2, "reserve": true, "ttl_ms": 5}`)
	f.Add(`{"ip": "::1", "path": "/users/a/report?q=1", "headers": {"a": ["b", 1]}, "attrs": {"user": true}, "peek": true}`)
	f.Fuzz(func(t *testing.T, body string) {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			if got := newTestNode(t, apiPolicy).serve("POST", "/v1/check", body); got.status >= 500 {
				t.Errorf("got %+v", got)
			}
		})
	})
}
