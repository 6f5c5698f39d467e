package server

import (
	"strings"
	"testing"
)

const refusalPolicy = `
rules:
  - {name: denied, match: {path: /denied}, rate: 0/s, refusal: {status: 403, body: "<p>Go\naway</p>\n", content_type: text/html, headers: {X-Why: listed}}}
  - {name: plain, match: {path: /plain}, rate: 0/s}
`

func TestTheDecisionAPIKeepsItsStatusAndCarriesTheRefusal(t *testing.T) {
	n := newTestNode(t, refusalPolicy)
	got := n.check(`{"path": "/denied"}`, 429).Refusal
	if got == nil || got.Status != 403 || got.Body != "<p>Go\naway</p>\n" || got.Headers.Get("X-Why") != "listed" || got.Headers.Get("Content-Type") != "text/html" {
		t.Errorf("got %+v", got)
	}
	if got := n.check(`{"path": "/plain"}`, 429); got.Refusal != nil {
		t.Errorf("without a refusal in the policy: %+v", got.Refusal)
	}
}

func TestForwardAuthSendsThePolicysRefusal(t *testing.T) {
	n := newTestNode(t, refusalPolicy+"  - {name: long, match: {path: /long}, rate: 0/s, refusal: {body: "+strings.Repeat("a", longestNginxBody+1)+"}}")
	if got := n.serve("GET", "/v1/auth", "", forwarded("/denied", "192.0.2.1")...); got.status != 403 || got.body != "<p>Go\naway</p>\n" || got.header.Get("X-Why") != "listed" {
		t.Errorf("got %+v", got)
	}
	h := n.call("GET", "/v1/auth/nginx", "", forwarded("/denied", "192.0.2.1")...).header
	if h.Get("X-Headgate-Status") != "403" || h.Get("X-Headgate-Body") != "<p>Go away</p>" || h.Get("X-Headgate-Content-Type") != "text/html" {
		t.Errorf("for nginx: %v", h)
	}
	h = n.call("GET", "/v1/auth/nginx", "", forwarded("/long", "192.0.2.1")...).header
	if h.Get("X-Headgate-Body") != "Too Many Requests" || !strings.Contains(n.log.String(), "that nginx can relay") {
		t.Errorf("a long body for nginx: %.200v\n%s", h, n.log)
	}
}

func TestANumberChangesAndTheCountStays(t *testing.T) {
	n := newTestNode(t, "rules: [{name: api, key: attr.tenant, algorithm: fixed_window, rate: 1/month, rate_from: attr.quota}]")
	n.wantMetrics(`headgate_number_fallbacks_total{number="rate",rule="api"} 0`)
	check := func(quota string, status int) int64 {
		return n.check(`{"attrs": {"tenant": "t", "quota": "`+quota+`"}}`, status).Remaining
	}
	check("2", 200)
	check("2", 200)
	check("2", 429)
	if left := check("10/month", 200); left != 7 {
		t.Errorf("%d left after the upgrade", left)
	}
	check("unlimited", 200)
	check("", 429)
	check("lots", 429)
	n.wantMetrics(`headgate_number_fallbacks_total{number="rate",rule="api"} 1`)
	if got := n.check(`{"rule": "api", "key": "t", "peek": true}`, 429); got.Plan != "unknown" {
		t.Errorf("a peek without the attribute: %+v", got)
	}
	if got := n.check(`{"rule": "api", "key": "t", "peek": true, "attrs": {"quota": 10}}`, 200); got.Plan != "" || got.Remaining != 7 {
		t.Errorf("a peek with the attribute: %+v", got)
	}
}
