package envoy

import (
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/health/grpc_health_v1"
)

// Healthy says when a [Service] passes its health checks. The store has no say,
// since the failure mode answers without it.
type Healthy string

// The zero value is HealthyAlways.
const (
	HealthyAlways     Healthy = "always"
	HealthyWithConfig Healthy = "with-config" // once a config has loaded, even an empty one
	HealthyWithDomain Healthy = "with-domain" // while the config has a domain
)

// Healthy reports whether the config is what [Options.Healthy] waits for.
func (s *Service) Healthy() bool {
	switch s.options.Healthy {
	case HealthyWithConfig:
		return s.Config() != noConfig
	case HealthyWithDomain:
		return len(s.Config().domains) > 0
	}
	return true
}

// updateHealth has no effect once the gRPC server drains.
func (s *Service) updateHealth() {
	status := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if s.Healthy() {
		status = grpc_health_v1.HealthCheckResponse_SERVING
	}
	// envoyproxy/ratelimit's health checks ask for "ratelimit".
	for _, name := range []string{"", "ratelimit", rls.RateLimitService_ServiceDesc.ServiceName} {
		s.health.SetServingStatus(name, status)
	}
}
