package httplimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

func Example_hooks() {
	p, _ := policy.Parse("policy.yaml", []byte("rules: [{name: api, key: ip, rate: 1/hour}]"))
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()

	p.OnDecision(func(_ context.Context, d policy.Decision) {
		for _, rule := range d.Rules {
			if !rule.Allowed {
				fmt.Println(rule.Name, "refused", rule.MaskedKey(), "as", rule.Reason)
			}
		}
	})

	limit := httplimit.Policy(limiter, p, httplimit.WithRefusalHandler(func(w http.ResponseWriter, r *http.Request, d policy.Decision) {
		if strings.Contains(r.Header.Get("Accept"), "text/html") {
			fmt.Fprintf(w, "<p>Please come back in %v.</p>", d.RetryAfter.Round(time.Minute))
		}
	}))

	for range 2 {
		w := httptest.NewRecorder()
		limit(http.HandlerFunc(answer)).ServeHTTP(w, newRequest("GET /", "Accept: text/html"))
		fmt.Printf("%d %q\n", w.Code, w.Body)
	}
	// Output:
	// 200 ""
	// api refused 192.0.2.1 as over_limit
	// 429 "<p>Please come back in 1h0m0s.</p>"
}

func TestTheManualQuotesItsHooks(t *testing.T) {
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var examples string
	for _, file := range []string{"hook_test.go", "httplimit/hooks_test.go", "promlimit/promlimit_test.go"} {
		examples += words(testenv.Read(t, file))
	}
	for _, block := range testenv.Blocks(t, "docs/hooks.md", "go") {
		if !strings.Contains(examples, words(block)) {
			t.Errorf("no example has:\n%s", block)
		}
	}
}

func TestAHookHearsTheFinalAnswerOnce(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		type marker struct{}
		p, err := policy.Parse("policy.yaml", []byte(`rules:
- {name: pace, key: header.x-key, algorithm: leaky_bucket, rate: 1/s, queue: 1}
- {name: trial, rate: 1/hour, mode: shadow}`))
		if err != nil {
			t.Fatal(err)
		}
		limiter := headgate.New(headgate.Config{})
		defer limiter.Close()
		s := &site{t: t, handler: httplimit.Policy(limiter, p)(http.HandlerFunc(answer))}
		s.send("GET /", "X-Key: canary-123").want(200)

		var heard []policy.Decision
		p.OnDecision(func(ctx context.Context, d policy.Decision) {
			if ctx.Value(marker{}) != nil {
				heard = append(heard, d)
			}
		})
		start := time.Now()
		s.do(newRequest("GET /", "X-Key: canary-123").WithContext(context.WithValue(t.Context(), marker{}, true))).want(200)
		if len(heard) != 1 {
			t.Fatalf("heard %+v", heard)
		}
		d := heard[0]
		if !d.Allowed || d.Rule != "pace" || d.Delay != time.Second || !d.Start.Equal(start) || d.Took != 0 || d.Version != p.Version() {
			t.Errorf("heard %+v", d)
		}
		if pace, trial := d.Rules[0], d.Rules[1]; !strings.HasPrefix(pace.MaskedKey(), "ca…") || pace.Limit.Capacity() != 2 || !trial.Shadow || trial.Reason != "over_limit" {
			t.Errorf("heard %+v", d.Rules)
		}
	})
}

func TestARefusalHandlerAnswersAsMuchAsItLikes(t *testing.T) {
	handler := func(w http.ResponseWriter, r *http.Request, d policy.Decision) {
		if answer(w, r); r.URL.Query().Has("body") {
			fmt.Fprint(w, "own ", d.Rule, d.Start.IsZero())
		}
	}
	s := newSite(t, headgate.Config{})
	s.serve("rules: [{name: a, rate: 1/min, refusal: {status: 402, body: Pay, headers: {X-Own: a}}}]", answer, httplimit.WithRefusalHandler(handler))
	s.send("GET /").want(200)
	s.send("GET /?status=418&body").want(418, "Retry-After: 60", "X-Own: a").says("own afalse")
	s.send("GET /?body").want(402, "X-RateLimit-Remaining: 0", "Cache-Control: no-store").says("own a")
	s.send("GET /").want(402, "X-Own: a", `RateLimit: "a";r=0;t=60`).says("Pay")

	s.handler = httplimit.Limit(s.limiter, headgate.FixedWindow("b", headgate.Per(0, time.Hour)), httplimit.WithLimitRefusalHandler(handler))(http.HandlerFunc(answer))
	s.send("GET /?body").want(429).says("own b")
}
