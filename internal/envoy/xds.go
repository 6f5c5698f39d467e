package envoy

import (
	"context"
	"crypto/tls"
	"math/rand/v2"
	"net"
	"strings"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
)

const (
	configType = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig"
	// maxResponseBytes is room for the most descriptors that a config may have.
	maxResponseBytes = 64 << 20
	// maxRejectionBytes keeps a NACK well below any server's limit on a message.
	maxRejectionBytes = 16 << 10

	firstRetry, longestRetry = 200 * time.Millisecond, 5 * time.Second
	// rejectionPause paces a server that answers each NACK with the same config again,
	// as go-control-plane does.
	rejectionPause = time.Second
	// reminderInterval is how often the log repeats that the server cannot be reached.
	reminderInterval = time.Minute
)

// XDSServer says where a config comes from, and how this node presents itself there.
type XDSServer struct {
	// Address is HOST:PORT.
	Address string
	// NodeID and NodeMetadata let the server choose a config.
	NodeID       string
	NodeMetadata map[string]string
	// Headers are sent as gRPC metadata.
	Headers map[string]string
	// TLS is called for each connection, so that it can follow renewed files. Nil is no TLS.
	TLS func() *tls.Config
}

// Subscribe takes configs from a management server until ctx ends, by the
// state-of-the-world variant of ADS. A config with any error is rejected whole. The
// last good one stays in force through that, and through any failure of the server.
func (s *Service) Subscribe(ctx context.Context, server XDSServer) {
	sub := &subscription{Service: s, server: server, node: &core.Node{Id: server.NodeID, UserAgentName: "headgate"}}
	sub.node.Metadata = &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for key, value := range server.NodeMetadata {
		sub.node.Metadata.Fields[key] = structpb.NewStringValue(value)
	}
	s.log.Info("taking the Envoy config by xDS", "address", server.Address, "node", server.NodeID)
	sub.run(metadata.NewOutgoingContext(ctx, metadata.New(server.Headers)))
}

type subscription struct {
	*Service
	server XDSServer
	node   *core.Node

	accepted string    // the version of the config in force
	rejected rejection // of the last response, if it was bad
	warnedAt time.Time // of the outage in progress
}

type rejection struct{ version, problem string }

func (s *subscription) run(ctx context.Context) {
	connected := s.metrics.connected.WithLabelValues()
	for retry := firstRetry; ; retry = min(2*retry, longestRetry) {
		began := time.Now()
		err := s.connect(ctx)
		if connected.Set(0); ctx.Err() != nil {
			return
		}
		if status.Code(err) == codes.ResourceExhausted { // it may be a config that is too large to receive
			s.reject("", err)
		}
		if time.Since(s.warnedAt) >= reminderInterval {
			s.warnedAt = time.Now()
			s.log.Warn("no stream to the xDS server; trying again", "address", s.server.Address, "has_config", s.Config() != noConfig, "error", err)
		}
		if time.Since(began) > time.Minute {
			retry = firstRetry
		}
		pause(ctx, retry/2+rand.N(retry/2))
	}
}

// connect follows one stream, and returns why it ended.
func (s *subscription) connect(ctx context.Context) error {
	security := insecure.NewCredentials()
	if s.server.TLS != nil {
		security = credentials.NewTLS(s.server.TLS())
	}
	// The dialer's TCP keepalive finds a server that has vanished. Servers hang up on
	// gRPC's own pings unless they are minutes apart.
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	conn, err := grpc.NewClient("passthrough:///"+s.server.Address, grpc.WithTransportCredentials(security), grpc.WithContextDialer(dial))
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := discovery.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(ctx, grpc.MaxCallRecvMsgSize(maxResponseBytes))
	if err != nil {
		return err
	}
	s.metrics.connected.WithLabelValues().Set(1)
	for request := s.firstRequest(); ; {
		_ = stream.Send(request) // receive gives the reason
		response, err := receive(stream)
		if err != nil {
			return err
		}
		if !s.warnedAt.IsZero() {
			s.warnedAt = time.Time{}
			s.log.Info("the xDS server answers again", "address", s.server.Address)
		}
		request = s.answer(ctx, response)
	}
}

// firstRequest makes the server send its config, whatever this node has. A server
// stays silent if it is given its own version, and both of the obvious ones can be
// that: Envoy Gateway counts from 1 again after a restart, and its version is empty
// once the last limit is deleted.
func (s *subscription) firstRequest() *discovery.DiscoveryRequest {
	request := &discovery.DiscoveryRequest{Node: s.node, TypeUrl: configType}
	if s.Config() != noConfig {
		request.VersionInfo = s.accepted + " (from an earlier stream)"
	}
	return request
}

// answer returns the ACK of a response that it has put in force, or else a NACK.
func (s *subscription) answer(ctx context.Context, response *discovery.DiscoveryResponse) *discovery.DiscoveryRequest {
	request := &discovery.DiscoveryRequest{Node: s.node, TypeUrl: configType, ResponseNonce: response.Nonce}
	var config *Config
	err := status.Errorf(codes.InvalidArgument, "the response has the type %q, which was not asked for", response.TypeUrl)
	if response.TypeUrl == configType {
		config, err = ParseResources(s.source(), response.Resources, s.options.LoadOptions)
	}
	if err != nil {
		if repeated := s.reject(response.VersionInfo, err); repeated {
			pause(ctx, rejectionPause)
		}
		problem := s.rejected.problem
		request.ErrorDetail = status.New(codes.InvalidArgument, strings.ToValidUTF8(problem[:min(len(problem), maxRejectionBytes)], "")).Proto()
	} else {
		// Envoy Gateway sends a new version at any change to any route.
		changed := config.version != s.Config().version
		if changed {
			s.SetConfig(config)
		}
		if changed || s.rejected != (rejection{}) {
			s.reloaded(s.source(), nil)
		}
		s.accepted, s.rejected = response.VersionInfo, rejection{}
	}
	request.VersionInfo = s.accepted
	return request
}

// reject reports a bad config, unless it is the one that was last reported.
func (s *subscription) reject(version string, err error) (repeated bool) {
	now := rejection{version, err.Error()}
	if now == s.rejected {
		return true
	}
	s.rejected = now
	s.reloaded(s.source(), err)
	return false
}

func (s *subscription) source() string { return "xds://" + s.server.Address }

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
