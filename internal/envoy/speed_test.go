package envoy_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/ops"
)

// BenchmarkCall is all that the service does for a call with a deadline, in memory and without gRPC.
func BenchmarkCall(b *testing.B) {
	for _, refusals := range []string{"charged", "free"} {
		for _, descriptors := range []string{"a=1", "a=1 a=2 a=3"} {
			b.Run(refusals+"/"+descriptors, func(b *testing.B) {
				path := filepath.Join(b.TempDir(), "d.yaml")
				config := "{domain: d, refusals: " + refusals + ", descriptors: [{key: a, rate_limit: {unit: second, requests_per_unit: 1000000000}}]}"
				if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
					b.Fatal(err)
				}
				limiter := headgate.New(headgate.Config{})
				defer limiter.Close()
				service, err := envoy.New(engine.New(engine.Config{Limiter: limiter, Agent: ops.Local(b.Context())}), path, envoy.Options{})
				if err != nil {
					b.Fatal(err)
				}
				ctx, cancel := context.WithTimeout(b.Context(), time.Hour)
				defer cancel()
				call := request("d", descriptors)
				b.ReportAllocs()
				for b.Loop() {
					if _, err := service.ShouldRateLimit(ctx, call); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
