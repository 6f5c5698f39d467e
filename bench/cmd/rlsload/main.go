// Command rlsload puts load on any Envoy rate limit service, and reports its
// throughput and latency:
//
//	rlsload -domain edge -descriptor remote_address={key} 127.0.0.1:8083
//
// With -idle it is instead a service that answers OK and does nothing else, which
// shows what gRPC alone costs.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
)

func main() {
	var l load
	flag.StringVar(&l.domain, "domain", "bench", "the domain of every call")
	flag.Func("descriptor", "a descriptor such as a=1,b={key}; repeat it for several (default key={key})", l.addDescriptor)
	flag.IntVar(&l.keys, "keys", 10_000, "how many values {key} takes, at random")
	flag.IntVar(&l.callers, "callers", 64, "calls in flight")
	flag.IntVar(&l.connections, "connections", 1, "connections that the callers share")
	flag.DurationVar(&l.duration, "duration", 5*time.Second, "how long to run")
	flag.DurationVar(&l.timeout, "timeout", time.Second, "each call's deadline; Envoy's is 20ms")
	asJSON := flag.Bool("json", false, "print JSON")
	idle := flag.Bool("idle", false, "serve on ADDRESS, and answer every call with OK")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: rlsload [flags] ADDRESS")
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *idle {
		err = serveIdle(ctx, flag.Arg(0))
	} else {
		err = report(ctx, &l, flag.Arg(0), *asJSON)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "rlsload:", err)
		os.Exit(1)
	}
}

func report(ctx context.Context, l *load, address string, asJSON bool) error {
	r, err := l.run(ctx, address)
	switch {
	case err != nil:
		return err
	case r.OK+r.OverLimit == 0:
		return errors.New("no call was answered: " + r.LastError)
	case asJSON:
		return json.NewEncoder(os.Stdout).Encode(r)
	}
	fmt.Printf("%.0f calls/s: %d OK, %d over limit, %d failed\np50 %v, p99 %v, longest %v\n",
		r.PerSecond, r.OK, r.OverLimit, r.Failed, r.P50, r.P99, r.Longest)
	if r.Failed > 0 {
		fmt.Println("last error:", r.LastError)
	}
	return nil
}

type idleService struct{}

func (idleService) ShouldRateLimit(context.Context, *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	return &rls.RateLimitResponse{OverallCode: rls.RateLimitResponse_OK}, nil
}

func serveIdle(ctx context.Context, address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	rls.RegisterRateLimitServiceServer(server, idleService{})
	context.AfterFunc(ctx, server.Stop)
	return server.Serve(listener)
}
