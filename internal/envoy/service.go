package envoy

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/watch"
)

// Options are the settings of a [Service].
type Options struct {
	LoadOptions
	// Shadow makes every overall code OK. Statuses and metrics are as without it.
	Shadow bool
	// Headers asks Envoy to add RateLimit-Limit, -Remaining and -Reset to its response.
	Headers bool
	// Metadata returns dynamic metadata: the request, and that of the limits it passed.
	Metadata bool
	// Log gets a line for each reload and warning. Nil discards them.
	Log *slog.Logger
}

// A Service answers Envoy's rate limit calls.
type Service struct {
	engine  *engine.Engine
	options Options
	log     *slog.Logger
	config  atomic.Pointer[Config]
	metrics *metrics
	watcher *watch.Watcher // nil without files
	setting sync.Mutex     // held by SetConfig
}

// New loads the config at path. With an empty path, nothing is limited until
// [Service.SetConfig]. The Service counts in the limiter of e, follows its agent
// and is heard by its observers.
func New(e *engine.Engine, path string, options Options) (*Service, error) {
	s := &Service{engine: e, options: options, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler))}
	s.metrics = newMetrics(s.Config)
	if path == "" {
		s.config.Store(&Config{})
	} else if err := s.open(path); err != nil {
		return nil, err
	}
	ops.Enforces(e.Agent(), s, (*Service).describe)
	return s, nil
}

// Config returns the config in force.
func (s *Service) Config() *Config { return s.config.Load() }

// ShouldRateLimit answers one call. Bad input is INVALID_ARGUMENT and charges
// nothing. A store that fails is no error: the failure mode answers, in time for
// ctx's deadline.
func (s *Service) ShouldRateLimit(ctx context.Context, request *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	start := time.Now()
	if err := validate(request); err != nil {
		return nil, s.invalid(err)
	}
	domain := s.Config().domains[request.Domain]
	c := newCall()
	defer c.free()
	hits, err := domain.match(c.hits, request)
	if err != nil {
		return nil, s.invalid(err)
	}
	client, clientAt := clientOf(request)
	c.hits, c.freeRefusals = hits, domain != nil && domain.freeRefusals
	if err := c.decide(ctx, s.engine, start, client, s.options.Shadow); err != nil {
		return nil, s.invalid(err)
	}
	v := &c.verdict
	if v.Reason == engine.Canceled {
		s.metrics.calls[resultCanceled].Inc()
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	s.metrics.latency.Observe(v.Took.Seconds())
	countByRule(hits)

	response := &rls.RateLimitResponse{OverallCode: rls.RateLimitResponse_OK, Statuses: statusesOf(hits, v.At)}
	if v.Name == engine.AddressBlock {
		response.Statuses[clientAt] = blockedStatus(v.RetryAfter)
	}
	if s.options.Headers {
		response.ResponseHeadersToAdd = headersOf(hits, response.Statuses)
	}
	if s.options.Metadata {
		response.DynamicMetadata = metadataOf(request, hits)
	}
	result := resultOK
	switch {
	case domain == nil && v.Allowed:
		result = resultUnknownDomain
	case !v.Allowed:
		result, response.OverallCode = resultOverLimit, rls.RateLimitResponse_OVER_LIMIT
	case c.refused:
		result = resultShadowed
	}
	s.metrics.calls[result].Inc()
	if v.Degraded {
		s.metrics.degraded.Inc()
	}
	return response, nil
}

func (s *Service) invalid(err error) error {
	s.metrics.calls[resultInvalid].Inc()
	return status.Error(codes.InvalidArgument, err.Error())
}
