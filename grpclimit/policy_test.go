package grpclimit_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

func enforce(t *testing.T, text string, options ...grpclimit.PolicyOption) *grpclimit.Interceptor {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte("version: 1\n"+text))
	if err != nil {
		t.Fatal(err)
	}
	return grpclimit.Policy(newLimiter(t), p, options...)
}

func TestPolicyMatchesMethodAndMetadata(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		client := serve(t, enforce(t, `rules:
  - {name: api, match: {host: memory, path: /grpc.health.v1.Health/Check}, key: header.x-api-key, rate: 1/min, on_missing_key: refuse}`))
		as := func(keys ...string) context.Context {
			return metadata.NewOutgoingContext(t.Context(), metadata.MD{"x-api-key": keys})
		}
		want(t, unary(as("a"), client), codes.OK, 0)
		want(t, unary(as("a"), client), codes.ResourceExhausted, time.Minute)
		want(t, stream(as("a"), client), codes.OK, 0)
		want(t, unary(as("b", "c"), client), codes.InvalidArgument, 0)
		want(t, unary(as("b"), client), codes.OK, 0)
		want(t, unary(as(), client), codes.ResourceExhausted, 0)
	})
}

func TestPolicyReadsAddressesAndAttrs(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		interceptor := enforce(t, "trusted_proxies: [10.0.0.0/8]\nrules: [{name: api, match: {attr.plan: free}, key: ip, rate: 1/min}]",
			grpclimit.WithAttrs(func(context.Context) map[string]string { return map[string]string{"plan": "free"} }))
		call := func(from, forwardedFor string) error {
			ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: &net.TCPAddr{IP: net.ParseIP(from), Port: 5001}})
			ctx = metadata.NewIncomingContext(ctx, metadata.Pairs("x-forwarded-for", forwardedFor))
			_, err := interceptor.Unary(ctx, nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { return nil, nil })
			return err
		}
		want(t, call("192.0.2.1", "192.0.2.7"), codes.OK, 0)
		want(t, call("192.0.2.1", "192.0.2.8"), codes.ResourceExhausted, time.Minute)
		want(t, call("10.0.0.1", "192.0.2.1"), codes.ResourceExhausted, time.Minute)
		want(t, call("10.0.0.1", "192.0.2.7"), codes.OK, 0)
	})
}

func TestPolicyCountsOnlyTheListedStatuses(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		client := serve(t, enforce(t, "rules: [{name: misses, algorithm: sliding_log, rate: 2/min, count_status: [404]}]"))
		for range 5 {
			want(t, unary(t.Context(), client), codes.OK, 0)
		}
		for range 2 {
			_, err := client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "unknown"})
			want(t, err, codes.NotFound, 0)
		}
		want(t, unary(t.Context(), client), codes.ResourceExhausted, time.Minute)
	})
}

func TestAHandlersContextErrorCountsAsGRPCSendsIt(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		interceptor := enforce(t, "rules: [{name: slow, algorithm: sliding_log, rate: 1/min, count_status: [504]}]")
		timeOut := func(context.Context, any) (any, error) { return nil, context.DeadlineExceeded }
		_, _ = interceptor.Unary(t.Context(), nil, &grpc.UnaryServerInfo{}, timeOut)
		_, err := interceptor.Unary(t.Context(), nil, &grpc.UnaryServerInfo{}, timeOut)
		want(t, err, codes.ResourceExhausted, time.Minute)
	})
}

func TestPolicyTakesTheCostFromTheResponse(t *testing.T) {
	cost := metadata.Pairs("x-tokens", "12")
	for name, report := range map[string]func(context.Context, grpc.ServerStream) error{
		"unary trailer":  func(ctx context.Context, _ grpc.ServerStream) error { return grpc.SetTrailer(ctx, cost) },
		"unary header":   func(ctx context.Context, _ grpc.ServerStream) error { return grpc.SetHeader(ctx, cost) },
		"stream context": func(ctx context.Context, _ grpc.ServerStream) error { return grpc.SendHeader(ctx, cost) },
		"stream header":  func(_ context.Context, s grpc.ServerStream) error { return s.SendHeader(cost) },
		"stream trailer": func(_ context.Context, s grpc.ServerStream) error { s.SetTrailer(cost); return s.SendHeader(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				interceptor := enforce(t, "rules: [{name: tokens, rate: 1/s, burst: 10, cost_from_response: x-tokens}]")
				client, stop := connect([]grpc.ServerOption{
					grpc.ChainUnaryInterceptor(interceptor.Unary, func(ctx context.Context, r any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
						if err := report(ctx, nil); err != nil {
							return nil, err
						}
						return next(ctx, r)
					}),
					grpc.ChainStreamInterceptor(interceptor.Stream, func(_ any, s grpc.ServerStream, _ *grpc.StreamServerInfo, _ grpc.StreamHandler) error {
						if err := report(s.Context(), s); err != nil {
							return err
						}
						return s.SendMsg(&grpc_health_v1.HealthCheckResponse{})
					}),
				})
				defer stop()
				call := callKinds[strings.Fields(name)[0]]
				want(t, call(t.Context(), client), codes.OK, 0)
				synctest.Wait()
				want(t, call(t.Context(), client), codes.ResourceExhausted, 3*time.Second)
			})
		})
	}
}

func TestPolicySheds(t *testing.T) {
	const priorities = "rules: []\npriorities: [{priority: critical, match: {header.x-job: charge}}]\n"
	for name, options := range map[string][]grpclimit.PolicyOption{
		"fleet: {capacity: 1}":             nil,
		"worker: {capacity: 1, ramp: 1s}":  nil,
		"worker: {capacity: 99, ramp: 1s}": {grpclimit.WithUtilization(func() float64 { return 1 })},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				client := serve(t, enforce(t, priorities+"shedders: {"+name+"}", options...))
				want(t, stream(t.Context(), client), codes.OK, 0)
				for range 50 {
					time.Sleep(100 * time.Millisecond)
					want(t, unary(metadata.AppendToOutgoingContext(t.Context(), "x-job", "charge"), client), codes.OK, 0)
				}
				want(t, unary(t.Context(), client), codes.Unavailable, time.Second)
			})
		})
	}
}

func TestPolicyPacesAndFreesSlots(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		client, start := serve(t, enforce(t, `rules:
  - {name: pace, algorithm: leaky_bucket, rate: 1/s, queue: 5}
  - {name: calls, algorithm: concurrency, max: 1}`)), time.Now()
		want(t, unary(t.Context(), client), codes.OK, 0)
		hurried, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		want(t, unary(hurried, client), codes.ResourceExhausted, time.Second)
		want(t, unary(t.Context(), client), codes.OK, 0)
		if took := time.Since(start); took != time.Second {
			t.Errorf("the second turn came after %v, want 1s: the refused call must not take one", took)
		}
	})
}
