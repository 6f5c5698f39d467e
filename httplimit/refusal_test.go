package httplimit_test

import (
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

const refusalsPage = "docs/refusals.md"

func TestARuleTakesWhatItLacksFromTheTopLevel(t *testing.T) {
	const link = `Link: <https://example.com/limits>; rel="help"`
	s := memorySite(t, testenv.Example(t, refusalsPage, "policy")+"cors_origins: '*'")
	for range 10 {
		s.send("GET /").want(200, "Link:")
	}
	if got := s.send("GET /").want(429, link, "Content-Type: application/json", "Retry-After: 6").Body.String(); got != `{"error": "slow down"}` {
		t.Errorf("got %q", got)
	}
	denied := s.send("GET /", "Peer: 203.0.113.9:1", "Origin: https://a.example").want(403, link, "Content-Type: text/plain; charset=utf-8", "Retry-After:")
	if denied.Body.String() != "Go away" || !strings.HasSuffix(denied.Header().Get("Access-Control-Expose-Headers"), ", Link") {
		t.Errorf("got %q with %v", denied.Body, denied.Header())
	}
}

func TestARateOfZeroIsNotAllowed(t *testing.T) {
	s := memorySite(t, "rules: [{name: a, match: {path: /a}, rate: 0/s}, {name: b, match: {path: /b}, rate: 0/s, refusal: {status: 403}}]")
	s.send("GET /a").want(429, "Retry-After:").says("The request is not allowed under the rule a.")
	s.send("GET /b").want(403, "Content-Type: application/problem+json").says(`"title":"Forbidden","status":403`)
}

func TestTheManualsLLMRefusals(t *testing.T) {
	policy := testenv.Example(t, refusalsPage, "openai-policy")
	head, body, _ := strings.Cut(testenv.Example(t, refusalsPage, "openai-response"), "\n\n")
	for format, want := range map[string]string{"openai": body, "anthropic": testenv.Example(t, refusalsPage, "anthropic-body")} {
		s := memorySite(t, strings.Replace(policy, "openai", format, 1))
		s.send("GET /").want(200, "X-Should-Retry:")
		if got := s.send("GET /").want(429, strings.Split(head, "\n")[1:]...).Body.String(); got != want {
			t.Errorf("%s: got %s", format, got)
		}
	}
}

func TestAnSDKIsToldWhetherToRetry(t *testing.T) {
	s := memorySite(t, `refusal: {format: openai, headers: {X-Own: a}}
shedders: {fleet: {capacity: 1, reserved: 100%}}
priorities: {priority: critical, match: {method: GET}}
rules:
- {name: slow, match: {path: /slow}, rate: 1/61s}
- {name: dear, match: {path: /dear}, rate: 1/s, cost: query.n, key: query.k, on_missing_key: refuse}
- {name: denied, match: {path: /denied}, rate: 0/s, refusal: {status: 403, format: anthropic}}`)
	s.send("GET /slow").want(200)
	s.at(time.Second-time.Millisecond).send("GET /slow").want(429, "X-Should-Retry: false", "Retry-After-Ms: 60001", "X-Own: a")
	s.at(time.Second).send("GET /slow").want(429, "X-Should-Retry: true", "Retry-After-Ms: 60000").says(`"code":"rate_limit_exceeded"`)
	s.send("GET /dear?k=1&n=2").want(429, "X-Should-Retry: false", "Retry-After-Ms:").says(`"code":"never_fits"`)
	s.send("GET /dear").want(429, "X-Should-Retry: false").says(`"code":"missing_key"`)
	s.send("GET /dear?k=1&k=2").want(400, "X-Should-Retry: false", "X-Own:").says(`"type":"invalid_request_error"`, "is repeated")
	s.send("GET /denied").want(403, "X-Should-Retry: false", "X-Own: a").says(`{"type":"error","error":{"type":"permission_error"`)
	s.send("POST /").want(503, "X-Should-Retry: true", "X-Own:").says(`"type":"overloaded_error"`)
}
