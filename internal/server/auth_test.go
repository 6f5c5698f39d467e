package server

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/testenv"
)

const authPolicy = `
version: 1
trusted_proxies: [10.0.0.0/8]
rules:
  - {name: once, match: {path: /once}, key: ip, rate: 1/min}
  - {name: keyed, match: {path: /keyed}, key: query.k, rate: 1/min}
  - {name: paced, match: {path: /paced}, algorithm: leaky_bucket, rate: 2/s, queue: 5}
  - {name: slots, match: {path: /slow}, algorithm: concurrency, max: 1}
`

func forwarded(uri, client string, more ...string) []string {
	return append([]string{"X-Forwarded-Method", "GET", "X-Forwarded-Host", "shop.example", "X-Forwarded-Uri", uri, "X-Forwarded-For", client}, more...)
}

func TestForwardAuthFindsTheClient(t *testing.T) {
	for _, policy := range []string{authPolicy, authPolicy + "client_ip_header: X-Real-IP\n"} {
		n := newTestNode(t, policy)
		for _, step := range []struct {
			headers []string
			status  int
		}{
			{forwarded("/once", "203.0.113.9"), 200},
			{forwarded("/once", "192.0.2.1, 203.0.113.9:5001", "X-Real-IP", "192.0.2.1"), 429},
			{forwarded("/once", "192.0.2.2, 203.0.113.9, 10.0.0.1", "X-Real-IP", "203.0.113.9"), 429},
			{forwarded("/free", "203.0.113.9", "X-Forwarded-Uri", "/Once/"), 429},
			{forwarded("/once", "203.0.113.10"), 200},
		} {
			if got := n.call("GET", "/v1/auth?peek=true&cost=0", "", step.headers...); got.status != step.status {
				t.Errorf("%q: got %+v", step.headers, got)
			}
		}
	}
}

func TestNginxGetsEveryRefusalAsA403WithNoBody(t *testing.T) {
	n := newTestNode(t, authPolicy)
	if got := n.call("GET", "/v1/auth/nginx", "", forwarded("/keyed?k=1", "192.0.2.1")...); got.status != 200 || got.body != "" {
		t.Errorf("admitted: %+v", got)
	}
	for uri, status := range map[string]string{"/keyed?k=1": "429", "/keyed?k=1&k=2": "400"} {
		plain, got := n.call("GET", "/v1/auth", "", forwarded(uri, "192.0.2.1")...), n.call("GET", "/v1/auth/nginx", "", forwarded(uri, "192.0.2.1")...)
		if got.status != 403 || got.body != "" || got.header.Get("X-Headgate-Status") != status ||
			got.header.Get("X-Headgate-Body")+"\n" != plain.body || got.header.Get("Retry-After") != plain.header.Get("Retry-After") {
			t.Errorf("%s: got %+v, where /v1/auth gave %+v", uri, got, plain)
		}
	}
}

func TestAMissingForwardedHeaderIsNamedAndChargesNothing(t *testing.T) {
	n := newTestNode(t, authPolicy)
	for _, route := range []string{"/v1/auth", "/v1/auth/nginx"} {
		for i, name := range forwardedHeaders {
			headers := slices.Delete(forwarded("/once", "192.0.2.1"), 2*i, 2*i+2)
			if got := n.call("GET", route, "", headers...); got.status != 400 || !strings.Contains(got.body, `"`+name+": ") {
				t.Errorf("%s without %s: %+v", route, name, got)
			}
		}
	}
	n.wantMetrics("headgate_keys 0")
}

func TestForwardAuthHoldsTheAnswerUntilTheTurn(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		n, start := newTestNodeWith(t, authPolicy, headgate.Config{}), time.Now()
		for _, turn := range []time.Duration{0, 500 * time.Millisecond, time.Second} {
			if got := n.call("GET", "/v1/auth", "", forwarded("/paced", "192.0.2.1")...); got.status != 200 || time.Since(start) != turn {
				t.Errorf("the turn at %v: status %d after %v", turn, got.status, time.Since(start))
			}
		}
	})
}

func TestACallThatCannotWaitIsSentBackUncharged(t *testing.T) {
	n := newTestNode(t, authPolicy)
	for _, route := range []string{"/v1/auth", "/v1/auth/nginx"} {
		if got := n.call("GET", route, "", forwarded("/paced", "192.0.2.1", noWaitHeader, "1")...); got.status != 409 {
			t.Errorf("%s: got %+v", route, got)
		}
	}
	n.wantMetrics("headgate_keys 0")
	if got := n.call("GET", "/v1/auth/nginx", "", forwarded("/once", "192.0.2.1", noWaitHeader, "1")...); got.status != 200 {
		t.Errorf("under no leaky bucket: got %+v", got)
	}
}

func TestForwardAuthWarnsOnceOfRulesThatItCannotApply(t *testing.T) {
	n := newTestNode(t, authPolicy)
	for range 3 {
		if got := n.call("GET", "/v1/auth", "", forwarded("/slow", "192.0.2.1")...); got.status != 200 {
			t.Errorf("got %+v", got)
		}
	}
	if log := n.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, `"rules":["slots"]`) {
		t.Errorf("logged:\n%s", log)
	}
}

func TestARequestWithNoHostIsJudged(t *testing.T) {
	n := newTestNode(t, "rules: [{name: all, rate: 1/hour}, {name: shop, match: {host: shop}, rate: 0/s}]")
	headers := append(slices.Delete(forwarded("/", "192.0.2.1"), 2, 4), "X-Forwarded-Proto", "http")
	if got := [2]int{n.call("GET", "/v1/auth", "", headers...).status, n.call("GET", "/v1/auth", "", headers...).status}; got != [2]int{200, 429} {
		t.Errorf("statuses %v", got)
	}
	if log := n.log.String(); strings.Count(log, "had no X-Forwarded-Host") != 1 {
		t.Errorf("the log is %s", log)
	}
}

func TestEachRouteBelievesOnlyItsOwnProxysHeaders(t *testing.T) {
	n := newTestNode(t, "rules: [{name: closed, match: {host: shop, path: /closed}, rate: 0/s}]")
	ingress := func(path string) []string {
		return []string{"X-Original-Method", "GET", "X-Original-URL", "https://shop" + path, "X-Forwarded-For", "192.0.2.1"}
	}
	others := func(path string) []string {
		return []string{"X-Forwarded-Method", "GET", "X-Forwarded-Host", "shop", "X-Forwarded-Uri", path, "X-Forwarded-For", "192.0.2.1"}
	}
	for _, c := range []struct {
		route   string
		headers []string
		status  int
		text    string
	}{
		{"/v1/auth/ingress-nginx", slices.Concat(ingress("/closed"), others("/open")), 403, ""},
		{"/v1/auth/ingress-nginx", slices.Concat(ingress("/open"), others("/closed")), 200, ""},
		{"/v1/auth/ingress-nginx", others("/open"), 400, "X-Original-Method, X-Original-Url: must be set"},
		{"/v1/auth/nginx", slices.Concat(ingress("/open"), others("/closed")), 403, ""},
		{"/v1/auth", ingress("/open"), 400, "the route for ingress-nginx is /v1/auth/ingress-nginx"},
	} {
		if got := n.call("GET", c.route, "", c.headers...); got.status != c.status || !strings.Contains(got.body, c.text) {
			t.Errorf("%s with %q: %+v", c.route, c.headers, got)
		}
	}
	if log := n.log.String(); strings.Count(log, "end auth-url with ?host=$host") != 1 {
		t.Errorf("the log is %s", log)
	}
}
