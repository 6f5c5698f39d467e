package server

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// discardedResponse is a response that goes nowhere.
type discardedResponse http.Header

func (d discardedResponse) Header() http.Header       { return http.Header(d) }
func (discardedResponse) Write(b []byte) (int, error) { return len(b), nil }
func (discardedResponse) WriteHeader(int)             {}

// BenchmarkLimit is what the proxy does for a request before it forwards it, in memory.
func BenchmarkLimit(b *testing.B) {
	for _, test := range [][2]string{
		{"two rules", "rules: [{name: a, key: ip, rate: 1000000000/s}, {name: b, rate: 1000000000/s}]"},
		{"refused", "rules: [{name: a, key: ip, rate: 1/hour}]"},
		{"shedders", "{rules: [{name: a, key: ip, rate: 1000000000/s}], shedders: {fleet: {capacity: 9}, worker: {capacity: 9}}}"},
	} {
		b.Run(test[0], func(b *testing.B) {
			set, err := rules.Parse("policy.yaml", []byte(test[1]))
			if err != nil {
				b.Fatal(err)
			}
			limiter := headgate.New(headgate.Config{})
			defer limiter.Close()
			node := NewNode(NodeConfig{Limiter: limiter, Policy: rules.Fixed(set), Log: slog.New(slog.DiscardHandler), Agent: ops.Local(b.Context())})
			handler := node.Limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			w, r := discardedResponse{}, httptest.NewRequest(http.MethodGet, "/", nil)
			b.ReportAllocs()
			for b.Loop() {
				clear(w)
				handler.ServeHTTP(w, r)
			}
		})
	}
}
