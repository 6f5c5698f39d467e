package envoy

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
)

const (
	maxMessageBytes = 1 << 20
	// streamWorkers keep their grown stacks from call to call, which a goroutine for
	// each call cannot. Calls beyond them still get a goroutine.
	streamWorkers = 256
	// flowWindow is fixed because calls are tiny, and sizing it costs a ping for each.
	flowWindow = 1 << 20
)

// A GRPCServer serves a [Service] over gRPC, with health checks and reflection.
type GRPCServer struct {
	server *grpc.Server
	health *health.Server
}

// NewGRPCServer uses TLS unless tlsConfig is nil. Clients are asked to reconnect
// after maxConnectionAge, which spreads them over new nodes; 0 means never.
func NewGRPCServer(service *Service, tlsConfig *tls.Config, maxConnectionAge time.Duration) *GRPCServer {
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxHeaderListSize(maxMessageBytes), // the default is 16 MiB
		grpc.ConnectionTimeout(10 * time.Second),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.StaticStreamWindowSize(flowWindow),
		grpc.StaticConnWindowSize(flowWindow),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: maxConnectionAge, MaxConnectionAgeGrace: 2 * maxHold}),
		// The default hangs up on an Envoy whose cluster has connection_keepalive.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 500 * time.Millisecond, PermitWithoutStream: true}),
	}
	if tlsConfig != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(tlsConfig)))
	}
	g := &GRPCServer{grpc.NewServer(options...), service.health}
	rls.RegisterRateLimitServiceServer(g.server, service)
	grpc_health_v1.RegisterHealthServer(g.server, g.health)
	reflection.Register(g.server)
	return g
}

// Serve returns when the server is stopped or the listener fails.
func (g *GRPCServer) Serve(listener net.Listener) error { return g.server.Serve(listener) }

// Drain fails the health checks from now on. Calls are still answered.
func (g *GRPCServer) Drain() { g.health.Shutdown() }

// Stop accepts no more calls and waits for those in flight. When ctx ends it cuts
// off the rest and returns ctx's error.
func (g *GRPCServer) Stop(ctx context.Context) error {
	g.Drain()
	spare := context.AfterFunc(ctx, g.server.Stop)
	g.server.GracefulStop()
	if spare() {
		return nil
	}
	return ctx.Err()
}
