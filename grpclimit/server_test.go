package grpclimit_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/shed"
)

func TestLimitRefusesWithATrueRetryInfo(t *testing.T) {
	for kind, call := range callKinds {
		t.Run(kind, func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				limit := headgate.TokenBucket("api", headgate.Per(1, 10*time.Second), 1)
				client := serve(t, grpclimit.Limit(newLimiter(t), always(limit.For("canary-123"))))
				want(t, call(t.Context(), client), codes.OK, 0)
				time.Sleep(400 * time.Millisecond)

				err := call(t.Context(), client)
				want(t, err, codes.ResourceExhausted, 9600*time.Millisecond)
				if text := fmt.Sprint(status.Convert(err).Proto()); !strings.Contains(text, "api") || strings.Contains(text, "canary") {
					t.Errorf("the status must name the limit and not the key: %s", text)
				}
				time.Sleep(retryDelay(err))
				want(t, call(t.Context(), client), codes.OK, 0)
			})
		})
	}
}

func TestLimitOnOddChecks(t *testing.T) {
	check := headgate.TokenBucket("api", headgate.Per(1, time.Second), 1).For("")
	want(t, unary(t.Context(), serve(t, grpclimit.Limit(newLimiter(t), always()))), codes.OK, 0)
	want(t, unary(t.Context(), serve(t, grpclimit.Limit(newLimiter(t), always(check.WithCost(2))))), codes.ResourceExhausted, 0)
	want(t, unary(t.Context(), serve(t, grpclimit.Limit(newLimiter(t), always(check.WithCost(-1))))), codes.Internal, 0)
}

func TestLeakyBucketHoldsACallUntilItsTurn(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		limit := headgate.LeakyBucket("api", headgate.Per(1, time.Second), 5)
		client, start := serve(t, grpclimit.Limit(newLimiter(t), always(limit.For("")))), time.Now()
		for range 3 {
			want(t, unary(t.Context(), client), codes.OK, 0)
		}
		hurried, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		want(t, unary(hurried, client), codes.ResourceExhausted, time.Second)
		if took := time.Since(start); took != 2*time.Second {
			t.Errorf("three calls and a refusal took %v, want 2s", took)
		}
	})
}

func TestSlotsLastAsLongAsTheCall(t *testing.T) {
	for name, test := range map[string]struct {
		interceptor func(*testing.T) *grpclimit.Interceptor
		refusal     codes.Code
	}{
		"concurrency": {func(t *testing.T) *grpclimit.Interceptor {
			return grpclimit.Limit(newLimiter(t), always(headgate.Concurrency("calls", 1).For("")))
		}, codes.ResourceExhausted},
		"fleet": {func(t *testing.T) *grpclimit.Interceptor {
			fleet, err := shed.NewFleet(newLimiter(t), shed.FleetConfig{Capacity: 1})
			if err != nil {
				t.Fatal(err)
			}
			return grpclimit.Shed(fleet, nil)
		}, codes.Unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				interceptor := test.interceptor(t)
				client := serve(t, interceptor)
				open, hangUp := context.WithCancel(t.Context())
				want(t, stream(open, client), codes.OK, 0)
				time.Sleep(time.Minute) // several leases
				want(t, unary(t.Context(), client), test.refusal, time.Second)
				want(t, stream(t.Context(), client), test.refusal, time.Second)
				hangUp()
				synctest.Wait()

				func() {
					defer func() {
						if recover() == nil {
							t.Error("the handler was not reached, or its panic was swallowed")
						}
					}()
					_, _ = interceptor.Unary(t.Context(), nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { panic("boom") })
				}()
				want(t, unary(t.Context(), client), codes.OK, 0)
			})
		})
	}
}

func TestShedFollowsThePriority(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		worker, err := shed.NewWorker(shed.WorkerConfig{Capacity: 1, Ramp: time.Second})
		if err != nil {
			t.Fatal(err)
		}
		client := serve(t, grpclimit.Shed(worker, func(_ context.Context, method string) shed.Priority {
			if method == "/grpc.health.v1.Health/Watch" {
				return shed.Critical
			}
			return shed.Low
		}))
		want(t, stream(t.Context(), client), codes.OK, 0)
		time.Sleep(time.Minute)
		want(t, unary(t.Context(), client), codes.Unavailable, time.Second)
		want(t, stream(t.Context(), client), codes.OK, 0)
	})
}

func TestRecipeQuotesTheExamples(t *testing.T) {
	testenv.Quotes(t, "docs/recipes/grpc.md", "go", "grpclimit/example_test.go")
}
