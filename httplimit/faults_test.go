package httplimit_test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/policy"
)

// These are faults that other limiters have shipped.

func TestRetryAfterIsRoundedUp(t *testing.T) {
	onEachStore(t, func(_ *testing.T, s *site) {
		s.serve("rules: [{name: a, rate: 1/10s}]", answer)
		s.send("GET /").want(200, "Retry-After:")
		s.at(400*time.Millisecond).send("GET /").want(429, "Retry-After: 10", `RateLimit: "a";r=0;t=10`)
		s.at(9700*time.Millisecond).send("GET /").want(429, "Retry-After: 1")
		s.at(10400 * time.Millisecond).send("GET /").want(200)
	})
}

func TestRetryAfterIsNotTheWholeWindow(t *testing.T) {
	for algorithm, seconds := range map[string]string{"fixed_window": "5", "sliding_counter": "11"} {
		onEachStore(t, func(_ *testing.T, s *site) {
			s.serve("rules: [{name: a, rate: 10/min, algorithm: "+algorithm+"}]", answer)
			for range 10 {
				s.send("GET /").want(200)
			}
			s.at(55*time.Second).send("GET /").want(429, "Retry-After: "+seconds)
		})
	}
}

func TestOneRuleDoesNotDrainAnother(t *testing.T) {
	const whole, user = "{name: site, rate: 10/min}", "{name: user, key: header.user, rate: 2/min}"
	for _, order := range []string{whole + "," + user, user + "," + whole} {
		onEachStore(t, func(t *testing.T, s *site) {
			s.serve("rules: ["+order+"]", answer)
			if got := tally(s.flood(10, "GET /", "User: a"), 10); got[200] != 2 {
				t.Errorf("the first user got %v", got)
			}
			s.send("GET /", "User: b").want(200)
			if got := s.send("GET /", "User: b").want(200).Header().Get("RateLimit"); !strings.Contains(got, `"site";r=6;`) {
				t.Errorf("RateLimit: %s", got)
			}
		})
	}
}

func TestReloadKeepsCountsAndAppliesNumbers(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		path := filepath.Join(t.TempDir(), "policy.yaml")
		write := func(rules ...string) {
			if err := os.WriteFile(path, []byte("rules: ["+strings.Join(rules, ",")+"]"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		const spent = "{name: spent, match: {path: /a}, rate: 5/hour}"
		write(spent, "{name: raised, match: {path: /b}, rate: 1/hour, burst: 1}")
		p, err := policy.Load(path)
		if err != nil {
			t.Fatal(err)
		}
		s.handler = httplimit.Policy(s.limiter, p)(http.HandlerFunc(answer))
		tally(s.flood(5, "GET /a"), 5)
		s.send("GET /b").want(200)

		write("{name: raised, match: {path: /b}, rate: 3600/hour, burst: 1}", spent)
		if err := p.Reload(); err != nil {
			t.Fatal(err)
		}
		s.at(3 * time.Second).send("GET /a").want(429)
		s.send("GET /b").want(200)
	})
}

func TestForgedAddressesAndPortsGainNothing(t *testing.T) {
	s := memorySite(t, "{trusted_proxies: [10.0.0.0/8], rules: [{name: a, key: ip, rate: 1/min}]}")
	s.send("GET /", "Peer: 10.0.0.1:1", "X-Forwarded-For: 192.0.2.1, 203.0.113.9").want(200)
	s.send("GET /", "Peer: 10.0.0.2:1", "X-Forwarded-For: 192.0.2.2, 203.0.113.9").want(429)
	s.send("GET /", "Peer: 10.0.0.1:1", "X-Forwarded-For: 203.0.113.9:5002").want(429)
	s.send("GET /", "Peer: 203.0.113.9:5001", "X-Forwarded-For: 192.0.2.3").want(429)
	s.send("GET /", "Peer: 10.0.0.1:1", "X-Forwarded-For: 203.0.113.10").want(200)
}

func TestPathSpellingsShareACounter(t *testing.T) {
	s := memorySite(t, "rules: []")
	s.serve("rules: [{name: a, match: {path: /login}, key: path, rate: 4/min}]", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.URL.EscapedPath())
	})
	for _, path := range []string{"/Login", "/login/", "/%6Cogin", "//login"} {
		s.send("GET " + path).want(200).says(path)
	}
	s.send("GET /login").want(429)
	s.send("GET /other").want(200, "RateLimit:")
}

func TestMissingKeys(t *testing.T) {
	s := memorySite(t, "rules: [{name: a, key: header.x-api-key, rate: 2/min}]")
	if absent, empty := tally(s.flood(3, "GET /"), 3), tally(s.flood(3, "GET /", "X-Api-Key:"), 3); absent[200]+empty[200] != 2 {
		t.Errorf("got %v and %v", absent, empty)
	}
	s.send("GET /", "X-Api-Key: 192.0.2.1").want(200) // the address of the requests above

	s = memorySite(t, "rules: [{name: all, rate: 2/min}, {name: a, key: header.k, on_missing_key: refuse, rate: 9/min}]")
	s.send("GET /").want(429, "Retry-After:", "X-RateLimit-Limit:").says("needs header.k", `"violated-policies":["a"]`)
	s.send("GET /", "K: 1", "K: 2").want(400, "Content-Type: application/problem+json").says("header.k: is repeated")
	s.send("GET /", "K: 1").want(200, `RateLimit: "all";r=1;t=30, "a";r=8;t=7`)
}

func TestPreflightsHaveTheirOwnQuota(t *testing.T) {
	s := memorySite(t, "rules: [{name: a, key: ip, rate: 2/min}]")
	preflight := []string{"Origin: https://a.example", "Access-Control-Request-Method: GET"}
	for range 2 {
		s.send("OPTIONS /", preflight...).want(200)
		s.send("GET /").want(200)
	}
	s.send("OPTIONS /", preflight...).want(429)
}

func TestRefusalsHoldNoSecret(t *testing.T) {
	s := memorySite(t, "rules: [{name: a, key: header.k, cost: header.k, rate: 0/min}]")
	for _, r := range []reply{s.send("GET /", "K: canary-123"), s.send("GET /", "K: canary-123", "K: 2"), s.send("GET /", "K: 7654321")} {
		if text := fmt.Sprint(r.Header(), r.Body); r.Code < 400 || strings.Contains(text, "canary") || strings.Contains(text, "7654321") {
			t.Errorf("%d %s", r.Code, text)
		}
	}
}

func TestStreamsPassAndCostOne(t *testing.T) {
	s := memorySite(t, "rules: []")
	s.serve("rules: [{name: a, rate: 10/hour}]", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/events" {
			w.(http.Flusher).Flush()
			fmt.Fprint(w, "data: 1\n\n")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done() // so the event can only have come by a flush
			return
		}
		conn, err := websocket.Accept(w, r, nil)
		for err == nil {
			var message []byte
			if _, message, err = conn.Read(r.Context()); err == nil {
				err = conn.Write(r.Context(), websocket.MessageText, message)
			}
		}
	})
	server := httptest.NewServer(s.handler)
	defer server.Close()

	conn, upgrade, err := websocket.Dial(t.Context(), server.URL, nil) //nolint:bodyclose // the connection owns it
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.CloseNow() }()
	for i := range 20 {
		_ = conn.Write(t.Context(), websocket.MessageText, fmt.Append(nil, i))
		if _, echo, err := conn.Read(t.Context()); string(echo) != fmt.Sprint(i) {
			t.Fatalf("echo %q: %v", echo, err)
		}
	}

	events, err := http.Get(server.URL + "/events")
	if err != nil {
		t.Fatal(err)
	}
	defer events.Body.Close()
	if line, err := bufio.NewReader(events.Body).ReadString('\n'); line != "data: 1\n" {
		t.Errorf("event %q: %v", line, err)
	}
	if a, b := upgrade.Header.Get("X-RateLimit-Remaining"), events.Header.Get("X-RateLimit-Remaining"); a != "9" || b != "8" {
		t.Errorf("remaining %q, then %q", a, b)
	}
}
