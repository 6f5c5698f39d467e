package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/policy"
)

// routedPolicy has n rules on distinct paths, and a request path for each. A
// third are exact, a third end in a star and a third have a variable segment.
func routedPolicy(n int) (text []byte, paths []string) {
	shapes := [][2]string{
		{"/api/v1/service%d/items", "/api/v1/service%d/items"},
		{"/api/v1/service%d/*", "/api/v1/service%d/items/42"},
		{"/api/v1/{tenant}/report%d", "/api/v1/acme/report%d"},
	}
	var b strings.Builder
	b.WriteString("rules:\n")
	for i := range n {
		shape := shapes[i%len(shapes)]
		fmt.Fprintf(&b, "- {name: r%d, match: {path: %q}, key: header.x-api-key, rate: 1000000000/s}\n", i, fmt.Sprintf(shape[0], i))
		paths = append(paths, fmt.Sprintf(shape[1], i))
	}
	return []byte(b.String()), paths
}

// BenchmarkPolicyMatch visits every rule's path in turn, so that a large policy
// pays for its cache misses.
func BenchmarkPolicyMatch(b *testing.B) {
	for _, n := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprint("rules=", n), func(b *testing.B) {
			text, paths := routedPolicy(n)
			set, err := rules.Parse("policy.yaml", text)
			if err != nil {
				b.Fatal(err)
			}
			request := rules.Request{Method: http.MethodGet, Header: http.Header{"X-Api-Key": {"k1"}}}
			matches := make([]rules.Match, 0, 1)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				request.Path = paths[i%n]
				if len(set.Match(&request, matches)) != 1 {
					b.Fatalf("%s does not match one rule", request.Path)
				}
			}
		})
	}
}

// headersOnly is a response that goes nowhere.
type headersOnly http.Header

func (h headersOnly) Header() http.Header       { return http.Header(h) }
func (headersOnly) Write(b []byte) (int, error) { return len(b), nil }
func (headersOnly) WriteHeader(int)             {}

// BenchmarkPolicyMiddleware is all that the middleware adds to an admitted
// request under two rules: matching, deciding and both dialects of headers.
func BenchmarkPolicyMiddleware(b *testing.B) {
	p, err := policy.Parse("policy.yaml", []byte(`rules:
- {name: key, match: {path: /api/*}, key: header.x-api-key, rate: 1000000000/s}
- {name: address, key: ip, algorithm: sliding_counter, rate: 1000000000/min}`))
	if err != nil {
		b.Fatal(err)
	}
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()
	served := 0
	handler := httplimit.Policy(limiter, p)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		served++
		w.WriteHeader(http.StatusOK)
	}))
	w, r := headersOnly{}, httptest.NewRequest(http.MethodGet, "/api/orders/42", nil)
	r.Header.Set("X-Api-Key", "k1")
	b.ReportAllocs()
	for b.Loop() {
		clear(w)
		handler.ServeHTTP(w, r)
	}
	if served != b.N {
		b.Fatalf("%d of %d requests were admitted", served, b.N)
	}
}

// BenchmarkPolicyOverrides visits every override's key in turn, in a scattered order.
func BenchmarkPolicyOverrides(b *testing.B) {
	for _, n := range []int{10, 100_000} {
		b.Run(fmt.Sprint("overrides=", n), func(b *testing.B) {
			var text strings.Builder
			text.WriteString("rules:\n- name: api\n  match: {path: /api/*}\n  key: header.x-api-key\n  rate: 10/s\n  overrides:\n")
			keys := make([]string, n)
			for i := range n {
				fmt.Fprintf(&text, "  - {match: {header.x-api-key: key-%08d}, rate: %d/s}\n", i, 100+i)
				keys[i] = fmt.Sprintf("key-%08d", i*7919%n)
			}
			set, err := rules.Parse("policy.yaml", []byte(text.String()))
			if err != nil {
				b.Fatal(err)
			}
			key := []string{""}
			request := rules.Request{Method: http.MethodGet, Path: "/api/orders/42", Header: http.Header{"X-Api-Key": key}}
			matches := make([]rules.Match, 0, 1)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				key[0] = keys[i%n]
				if set.Match(&request, matches)[0].Override != 1+i%n*7919%n {
					b.Fatalf("%s does not get its override", key[0])
				}
			}
		})
	}
}
