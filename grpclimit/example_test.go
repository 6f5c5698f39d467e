package grpclimit_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/policy"
	"github.com/headgate/headgate/shed"
)

// callThrice calls a server on behalf of one tenant, and prints the codes.
func callThrice(serverOptions []grpc.ServerOption, dialOptions ...grpc.DialOption) {
	client, stop := connect(serverOptions, dialOptions...)
	defer stop()
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(context.Background(), "x-tenant", "acme"), time.Minute)
	defer cancel()
	for range 3 {
		fmt.Println(status.Code(unary(ctx, client)))
	}
}

func ExampleLimit() {
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()

	perTenant := headgate.TokenBucket("calls", headgate.Per(1, time.Minute), 2)
	inFlight := headgate.Concurrency("in-flight", 20)
	limit := grpclimit.Limit(limiter, func(ctx context.Context, _ string) []headgate.Check {
		tenant := strings.Join(metadata.ValueFromIncomingContext(ctx, "x-tenant"), ",")
		return []headgate.Check{perTenant.For(tenant), inFlight.For(tenant)}
	})
	worker, err := shed.NewWorker(shed.WorkerConfig{Capacity: 200})
	if err != nil {
		panic(err)
	}
	shedding := grpclimit.Shed(worker, nil)
	options := []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(shedding.Unary, limit.Unary),
		grpc.ChainStreamInterceptor(shedding.Stream, limit.Stream),
	}

	callThrice(options)
	// Output:
	// OK
	// OK
	// ResourceExhausted
}

func ExamplePolicy() {
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()

	p, err := policy.Parse("policy.yaml", []byte(`
version: 1
rules:
  - name: calls
    match: {path: /grpc.health.v1.Health/*}
    key: header.x-tenant
    rate: 2/hour
`))
	if err != nil {
		panic(err)
	}
	guard := grpclimit.Policy(limiter, p)
	options := []grpc.ServerOption{grpc.UnaryInterceptor(guard.Unary), grpc.StreamInterceptor(guard.Stream)}

	callThrice(options)
	// Output:
	// OK
	// OK
	// ResourceExhausted
}

func ExamplePacer() {
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()

	pacer := &grpclimit.Pacer{
		Limiter: limiter,
		Limit:   headgate.LeakyBucket("vendor", headgate.Per(10, time.Second), 100),
	}
	options := []grpc.DialOption{grpc.WithUnaryInterceptor(pacer.Unary), grpc.WithStreamInterceptor(pacer.Stream)}

	start := time.Now()
	callThrice(nil, options...)
	fmt.Println("paced:", time.Since(start) > 190*time.Millisecond)
	// Output:
	// OK
	// OK
	// OK
	// paced: true
}
