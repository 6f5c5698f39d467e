// Package xdstest runs a go-control-plane management server on loopback, set up as
// Envoy Gateway sets up its own for the rate limit service.
package xdstest

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"testing"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	conf "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/headgate/headgate/internal/testenv"
)

// NodeID is the only node that a [Server] has a config for.
const NodeID = "envoy-ratelimit"

// A Server keeps its address through restarts, and nothing else.
type Server struct {
	Addr string

	t     testing.TB
	tls   *tls.Config
	grpc  *grpc.Server
	cache cache.SnapshotCache

	mu       sync.Mutex
	requests []*discovery.DiscoveryRequest
	headers  metadata.MD
}

// New returns a Server that does not listen until [Server.Start]. tlsConfig may be nil.
func New(t testing.TB, tlsConfig *tls.Config) *Server {
	s := &Server{Addr: testenv.FreeAddr(t), t: t, tls: tlsConfig}
	s.Stop()
	t.Cleanup(s.Stop)
	return s
}

// Start listens.
func (s *Server) Start() {
	s.t.Helper()
	listener, err := net.Listen("tcp", s.Addr)
	if err != nil {
		s.t.Fatal(err)
	}
	var options []grpc.ServerOption
	if s.tls != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(s.tls)))
	}
	running := grpc.NewServer(append(options, grpc.WaitForHandlers(true))...)
	discovery.RegisterAggregatedDiscoveryServiceServer(running, server.NewServer(s.t.Context(), s.cache, server.CallbackFuncs{
		StreamOpenFunc: func(ctx context.Context, _ int64, _ string) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.headers, _ = metadata.FromIncomingContext(ctx)
			return nil
		},
		StreamRequestFunc: func(_ context.Context, _ int64, request *discovery.DiscoveryRequest) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.requests = append(s.requests, request)
			return nil
		},
	}))
	s.grpc = running
	go func() { _ = running.Serve(listener) }()
}

// Stop cuts every stream off, and forgets the config and the requests.
func (s *Server) Stop() {
	if s.grpc != nil {
		s.grpc.Stop()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.grpc, s.cache, s.requests = nil, cache.NewSnapshotCache(false, cache.IDHash{}, nil), nil
}

// Set publishes resources that are written in JSON. With none it does as Envoy
// Gateway does, and the version that it sends is empty.
func (s *Server) Set(version string, configs ...string) {
	s.t.Helper()
	resources := map[resource.Type][]types.Resource{}
	for _, text := range configs {
		resources[resource.RateLimitConfigType] = append(resources[resource.RateLimitConfigType], Config(s.t, text))
	}
	snapshot, err := cache.NewSnapshot(version, resources)
	if err == nil {
		err = s.cache.SetSnapshot(s.t.Context(), NodeID, snapshot)
	}
	if err != nil {
		s.t.Fatal(err)
	}
}

// Config reads a resource that is written in JSON.
func Config(t testing.TB, text string) *conf.RateLimitConfig {
	t.Helper()
	config := new(conf.RateLimitConfig)
	if err := protojson.Unmarshal([]byte(text), config); err != nil {
		t.Fatal(err)
	}
	return config
}

// Requests returns those that have arrived since the start.
func (s *Server) Requests() []*discovery.DiscoveryRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Headers returns the gRPC metadata of the last stream.
func (s *Server) Headers() metadata.MD {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.headers
}

// AwaitACK waits until a node has accepted a version.
func (s *Server) AwaitACK(version string) {
	s.t.Helper()
	s.await("an ACK of version "+version, func(r *discovery.DiscoveryRequest) bool { return r.ErrorDetail == nil && r.VersionInfo == version })
}

// AwaitNACK waits until a node that has a version in force rejects another, and gives its reason.
func (s *Server) AwaitNACK(inForce string) string {
	s.t.Helper()
	return s.await("a NACK", func(r *discovery.DiscoveryRequest) bool { return r.ErrorDetail != nil && r.VersionInfo == inForce }).ErrorDetail.Message
}

func (s *Server) await(what string, is func(*discovery.DiscoveryRequest) bool) (found *discovery.DiscoveryRequest) {
	s.t.Helper()
	testenv.Await(s.t, what, func() bool {
		for _, request := range s.Requests() {
			if request.ResponseNonce != "" && is(request) {
				found = request
			}
		}
		return found != nil
	})
	return found
}
