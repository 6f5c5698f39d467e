package proxy

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/rules"
)

func TestBadUpstreamURLs(t *testing.T) {
	for text, want := range map[string]string{
		"127.0.0.1:3000":               "like http://",
		"localhost:3000":               "like http://",
		"ftp://app":                    "like http://",
		"http://":                      "like http://",
		"http://app/?key=canary-123":   "no user, query or fragment",
		"http://app/a/%2e%2e/b":        "must not hold",
		"http://app//a":                "must not hold",
		"http://user:canary-123@app":   "no user, query or fragment",
		"http://user:canary-123@app:x": "like http://",
	} {
		if _, err := parseUpstream(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestTheProxysOwnErrorsTakeThePolicysFormat(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer upstream.Close()
	set, err := rules.Parse("policy.yaml", []byte("{refusal: {format: openai, status: 402}, rules: [{name: a, rate: 1/s}]}"))
	if err != nil {
		t.Fatal(err)
	}
	p, err := New(upstream.URL+"/v1", Options{Policy: func() *rules.Set { return set }, OnFailure: func() {}, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	for _, c := range []struct {
		path           string
		status         int
		retry, message string
	}{
		{"/chat", http.StatusBadGateway, "true", "the upstream did not answer"},
		{"/../chat", http.StatusBadRequest, "false", "the request's target must be"},
	} {
		w := httptest.NewRecorder()
		p.ServeHTTP(w, httptest.NewRequest(http.MethodGet, c.path, nil))
		if w.Code != c.status || w.Header().Get("X-Should-Retry") != c.retry || !strings.HasPrefix(w.Body.String(), `{"error":{"message":"`+c.message) {
			t.Errorf("%s: got %d, %v and %s", c.path, w.Code, w.Header(), w.Body)
		}
	}
}
