package httplimit_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/testenv"
)

func TestTheManualShowsARealRefusal(t *testing.T) {
	s := memorySite(t, "rules: [{name: api, rate: 10/min}]")
	tally(s.flood(10, "GET /"), 10)
	r := s.send("GET /")
	var got strings.Builder
	fmt.Fprintf(&got, "HTTP/1.1 %d %s\n", r.Code, http.StatusText(r.Code))
	_ = r.Header().Write(&got)
	fmt.Fprintf(&got, "\n%s", r.Body)
	if got, want := strings.ReplaceAll(got.String(), "\r", ""), testenv.Example(t, "docs/http.md", "refusal"); got != want {
		t.Errorf("got\n%s\nthe manual has\n%s", got, want)
	}
}

func TestTheManualsCodeIsFromExamples(t *testing.T) {
	examples := testenv.Read(t, "httplimit/example_test.go")
	for line := range strings.Lines(strings.Join(testenv.Blocks(t, "docs/http.md", "go"), "")) {
		if !strings.Contains(examples, line) {
			t.Errorf("no example has %q", line)
		}
	}
}

func TestHeadersListEveryEnforcedRule(t *testing.T) {
	s := memorySite(t, `rules:
- {name: bucket, rate: 10/s, burst: 100}
- {name: watched, rate: 0/s, mode: shadow}
- {name: unused, rate: 0/s, mode: off}
- {name: fast, rate: 5/100ms, algorithm: sliding_log}
- {name: odd, rate: 7/1500ms, algorithm: sliding_log}
- {name: huge, rate: 1_000_000_000_000_000/ms}
- {name: day, rate: 3/day, algorithm: fixed_window}
- {name: slots, algorithm: concurrency, max: 20}`)
	s.at(time.Hour+time.Millisecond).send("GET /").want(200,
		`RateLimit-Policy: "bucket";q=10;w=1, "fast";q=50;w=1, "odd";q=14;w=3, "huge";q=999999999999999;w=1, "day";q=3;w=86400, "slots";q=20;qu="concurrent-requests"`,
		`RateLimit: "bucket";r=99;t=1, "fast";r=4;t=1, "odd";r=6;t=2, "huge";r=999999999999999;t=1, "day";r=2;t=82800, "slots";r=19`,
		"X-RateLimit-Limit: 3", "X-RateLimit-Remaining: 2", fmt.Sprint("X-RateLimit-Reset: ", epoch.Unix()+86400))
}

func TestTheLongestWaitDecides(t *testing.T) {
	s := memorySite(t, "rules: [{name: a, rate: 1/s}, {name: b, rate: 2/min, cost: query.n}, {name: c, rate: 9/s}]")
	s.send("GET /?n=2").want(200)
	s.send("GET /").want(429, "Retry-After: 30", "X-RateLimit-Limit: 2", `RateLimit: "a";r=0;t=1, "b";r=0;t=30, "c";r=8;t=1`).
		says(`"violated-policies":["a","b"]`)
	s.send("GET /?n=3").want(429, "Retry-After:", `RateLimit: "a";r=0;t=1, "b";r=0, "c";r=8;t=1`).says("costs more")
}

func TestDialectsCanBeChosen(t *testing.T) {
	const rules = ", rules: [{name: a, rate: 1/s}]}"
	memorySite(t, "{headers: ietf"+rules).send("GET /").want(200, `RateLimit: "a";r=0;t=1`, "X-RateLimit-Limit:")
	s := memorySite(t, "{headers: []"+rules)
	s.send("GET /").want(200, "RateLimit:", "X-RateLimit-Limit:")
	s.send("GET /").want(429, "RateLimit:", "Retry-After: 1")
}

func TestOurHeadersFollowTheHandlers(t *testing.T) {
	for theirs, want := range map[string]string{"50": "9", "3": "3"} {
		s := memorySite(t, "rules: []").serve("rules: [{name: a, rate: 10/s}]", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("RateLimit", `"up";r=1`)
			w.Header().Set("X-RateLimit-Remaining", theirs)
			_, _ = io.WriteString(w, "hello")
		})
		s.send("GET /").want(200, `RateLimit: "up";r=1, "a";r=9;t=1`, "X-RateLimit-Remaining: "+want)
	}
}

func TestHeadersSurviveEveryWayToRespond(t *testing.T) {
	for name, respond := range map[string]http.HandlerFunc{
		"nothing": func(http.ResponseWriter, *http.Request) {},
		"copy": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.CopyN(w, strings.NewReader("hello"), 5)
		},
		"flush": func(w http.ResponseWriter, _ *http.Request) { _ = http.NewResponseController(w).Flush() },
		"early hints, as a reverse proxy relays them": func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			clear(w.Header())
			w.WriteHeader(http.StatusOK)
		},
	} {
		s := memorySite(t, "rules: []").serve("rules: [{name: a, rate: 10/s, key: path}]", respond)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/wrapped" {
				w = unwrapOnly{w}
			}
			s.handler.ServeHTTP(w, r)
		}))
		for _, path := range []string{"/plain", "/wrapped"} {
			response, err := http.Get(server.URL + path)
			if err != nil {
				t.Fatal(err)
			}
			if got := response.Header.Get("RateLimit"); got != `"a";r=9;t=1` {
				t.Errorf("%s, %s: RateLimit: %q", name, path, got)
			}
			response.Body.Close()
		}
		server.Close()
	}
}

// unwrapOnly is an outer middleware's writer.
type unwrapOnly struct{ http.ResponseWriter }

func (w unwrapOnly) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestAHandlerCanFlushAndHijackWhereItCouldBefore(t *testing.T) {
	s := memorySite(t, "rules: []")
	s.serve("rules: [{name: a, rate: 10/hour}]", func(w http.ResponseWriter, _ *http.Request) {
		_, flushes := w.(http.Flusher)
		_, hijacks := w.(http.Hijacker)
		_, _ = io.Copy(w, io.LimitReader(strings.NewReader(fmt.Sprint(flushes, hijacks)), 100))
	})
	unwrapped := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.handler.ServeHTTP(unwrapOnly{w}, r) })
	for _, c := range []struct {
		handler http.Handler
		http2   bool
		want    string
	}{
		{s.handler, false, "true true"},
		{s.handler, true, "true false"},
		{unwrapped, false, "true true"},
		{http.TimeoutHandler(s.handler, time.Minute, ""), false, "false false"},
	} {
		server := httptest.NewUnstartedServer(c.handler)
		server.EnableHTTP2 = c.http2
		server.StartTLS()
		defer server.Close()
		response, err := server.Client().Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if got, _ := io.ReadAll(response.Body); string(got) != c.want || response.Header.Get("RateLimit") == "" {
			t.Errorf("got %q with %v, want %q", got, response.Header, c.want)
		}
	}
}

func TestListedOriginsMayReadRefusals(t *testing.T) {
	s := memorySite(t, "{cors_origins: [https://a.example], rules: [{name: a, rate: 1/min}]}")
	s.send("GET /", "Origin: https://a.example").want(200, "Access-Control-Allow-Origin:")
	s.send("GET /", "Origin: https://a.example").want(429, "Access-Control-Allow-Origin: https://a.example",
		"Access-Control-Allow-Credentials: true", "Vary: Origin",
		"Access-Control-Expose-Headers: Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset")
	s.send("GET /", "Origin: https://a.example.org").want(429, "Access-Control-Allow-Origin:")

	memorySite(t, "{cors_origins: '*', rules: [{name: a, rate: 0/min}]}").send("GET /", "Origin: https://b.example").
		want(429, "Access-Control-Allow-Origin: *", "Access-Control-Allow-Credentials:")
}

func TestShadowRulesNeverInterfere(t *testing.T) {
	s := memorySite(t, `rules:
- {name: queue, mode: shadow, algorithm: leaky_bucket, rate: 1/hour, queue: 5, max_delay: 9h}
- {name: key, mode: shadow, rate: 1/hour, key: header.k, on_missing_key: refuse, block_for: 1h}`)
	for _, headers := range [][]string{nil, {"K: 1"}, {"K: 1"}, {"K: 1"}, {"K: 1", "K: 2"}} {
		s.send("GET /", headers...).want(200, "RateLimit:")
	}
}

func TestLimitOptions(t *testing.T) {
	s := newSite(t, headgate.Config{})
	s.handler = httplimit.Limit(s.limiter, headgate.FixedWindow("a", headgate.Per(1, time.Minute)),
		httplimit.WithKey(func(r *http.Request) string { return r.Header.Get("User") }),
		httplimit.WithTrustedProxies("x-real-ip", netip.MustParsePrefix("192.0.2.0/24")),
	)(http.HandlerFunc(answer))
	for _, client := range []string{"User: a", "User: b", "X-Real-IP: 2001:db8::1", "X-Real-IP: 203.0.113.9"} {
		s.send("GET /", client).want(200)
		s.send("GET /", client).want(429)
	}
	s.send("GET /", "X-Real-IP: 2001:db8::2").want(429)
	if s.limiter.Allow(t.Context(), headgate.FixedWindow("a", headgate.Per(1, time.Minute)), "b").Allowed {
		t.Error("Go code does not share the middleware's counter")
	}

	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, "burst") {
			t.Errorf("an invalid limit gave %s", got)
		}
	}()
	httplimit.Limit(s.limiter, headgate.TokenBucket("a", headgate.Per(1, time.Second), 0))
}
