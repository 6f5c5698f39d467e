package engine

import (
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

// BenchmarkReplay decides and ends a request as a replay does.
func BenchmarkReplay(b *testing.B) {
	for _, test := range [][2]string{
		{"one rule", "rules: [{name: a, key: ip, rate: 1000000000/s}]"},
		{"metered", "rules: [{name: a, key: ip, algorithm: fixed_window, rate: 1/month, soft: true, meter: true}]"},
		{"rate_from", "rules: [{name: a, key: ip, rate: 1/s, rate_from: attr.rate}]"},
		{"fair_by", "rules: [{name: a, rate: 1000000000/s, fair_by: ip}]"},
		{"lockout", "rules: [{name: a, key: ip, rate: 1000000000/s, count_status: 401, block_for: 1h}]"},
	} {
		b.Run(test[0], func(b *testing.B) {
			limiter := headgate.New(headgate.Config{Clock: stoppedClock})
			defer limiter.Close()
			e := New(Config{Limiter: limiter, Policy: rules.Fixed(must(rules.Parse("policy.yaml", []byte(test[1])))), NoSlots: true})
			ctx, r := b.Context(), &rules.Request{IP: rules.ParseAddr("192.0.2.1"), Attrs: map[string]string{"rate": "1000000000"}}
			b.ReportAllocs()
			for b.Loop() {
				must(0, must(e.Decide(ctx, r, Track)).Finish(ctx, Ending{Status: 401}))
			}
		})
	}
}
