package grpclimit_test

import (
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
)

// connect serves gRPC's health service in memory. Its Check is unary, and its
// Watch is a stream that stays open.
func connect(serverOptions []grpc.ServerOption, dialOptions ...grpc.DialOption) (client grpc_health_v1.HealthClient, stop func()) {
	listener, server := bufconn.Listen(1<<16), grpc.NewServer(serverOptions...)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient("passthrough:///memory", append(dialOptions,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))...)
	if err != nil {
		panic(err)
	}
	return grpc_health_v1.NewHealthClient(conn), func() { conn.Close(); server.GracefulStop() }
}

func serve(t *testing.T, interceptor *grpclimit.Interceptor, dialOptions ...grpc.DialOption) grpc_health_v1.HealthClient {
	client, stop := connect([]grpc.ServerOption{grpc.UnaryInterceptor(interceptor.Unary), grpc.StreamInterceptor(interceptor.Stream)}, dialOptions...)
	t.Cleanup(stop)
	return client
}

func newLimiter(t *testing.T) *headgate.Limiter {
	limiter := headgate.New(headgate.Config{})
	t.Cleanup(func() { limiter.Close() })
	return limiter
}

func always(checks ...headgate.Check) func(context.Context, string) []headgate.Check {
	return func(context.Context, string) []headgate.Check { return checks }
}

func unary(ctx context.Context, client grpc_health_v1.HealthClient) error {
	_, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	return err
}

// stream opens a stream that lasts until ctx ends.
func stream(ctx context.Context, client grpc_health_v1.HealthClient) error {
	watch, err := client.Watch(ctx, &grpc_health_v1.HealthCheckRequest{})
	if err == nil {
		_, err = watch.Recv()
	}
	return err
}

var callKinds = map[string]func(context.Context, grpc_health_v1.HealthClient) error{"unary": unary, "stream": stream}

func retryDelay(err error) time.Duration {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.RetryDelay.AsDuration()
		}
	}
	return 0
}

func want(t *testing.T, err error, code codes.Code, retryAfter time.Duration) {
	t.Helper()
	if status.Code(err) != code || retryDelay(err) != retryAfter {
		t.Errorf("got %v and a retry after %v, want %v and %v", err, retryDelay(err), code, retryAfter)
	}
}
