package grpclimit_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

func TestAnOverloadedQueueWithDeadlinesServesItsRate(t *testing.T) {
	pace, quota := headgate.LeakyBucket("pace", headgate.Per(10, time.Second), 100), headgate.FixedWindow("quota", headgate.Per(10_000, time.Hour))
	p, err := policy.Parse("policy.yaml", []byte(`rules:
- {name: pace, algorithm: leaky_bucket, rate: 10/s, queue: 100}
- {name: quota, algorithm: fixed_window, rate: 10000/hour}`))
	if err != nil {
		t.Fatal(err)
	}
	for name, intercept := range map[string]func(*headgate.Limiter) *grpclimit.Interceptor{
		"Limit": func(l *headgate.Limiter) *grpclimit.Interceptor {
			return grpclimit.Limit(l, always(pace.For(""), quota.For("")))
		},
		"Policy": func(l *headgate.Limiter) *grpclimit.Interceptor { return grpclimit.Policy(l, p) },
	} {
		t.Run(name, func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				limiter := newLimiter(t)
				client := serve(t, intercept(limiter))
				var served atomic.Int64
				var calls sync.WaitGroup
				for range 20 * 60 {
					calls.Go(func() {
						start := time.Now()
						ctx, cancel := context.WithTimeout(t.Context(), time.Second)
						defer cancel()
						if err := unary(ctx, client); err == nil {
							served.Add(1)
						} else if status.Code(err) != codes.ResourceExhausted || time.Since(start) > 0 {
							t.Errorf("after %v: %v", time.Since(start), err)
						}
					})
					time.Sleep(time.Second / 20)
				}
				calls.Wait()
				charged := 10_000 - limiter.Peek(t.Context(), quota, "", 0).Remaining
				if n := served.Load(); n < 600 || n > 610 || charged != n {
					t.Errorf("%d were served and %d charged, want about 600 of each", n, charged)
				}
			})
		})
	}
}
