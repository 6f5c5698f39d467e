package envoy

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate"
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
	// Agent applies operators' live changes, and hears what was decided. It may be nil.
	Agent *ops.Agent
}

// A Service answers Envoy's rate limit calls.
type Service struct {
	limiter *headgate.Limiter
	options Options
	log     *slog.Logger
	config  atomic.Pointer[Config]
	metrics *metrics
	watcher *watch.Watcher // nil without files
	setting sync.Mutex     // held by SetConfig
}

// New loads the config at path. With an empty path, nothing is limited until
// [Service.SetConfig]. The Service does not close limiter.
func New(limiter *headgate.Limiter, path string, options Options) (*Service, error) {
	s := &Service{limiter: limiter, options: options, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler))}
	s.metrics = newMetrics(s.Config)
	if path == "" {
		s.config.Store(&Config{})
	} else if err := s.open(path); err != nil {
		return nil, err
	}
	ops.Enforces(options.Agent, s, (*Service).describe)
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
	hits, err := domain.match(make([]hit, 0, len(request.Descriptors)), request)
	if err != nil {
		return nil, s.invalid(err)
	}
	obey(s.options.Agent.Snapshot(), hits)
	verdict, err := newCall(ctx, s.limiter, start).charge(hits, domain != nil && domain.freeRefusals)
	if err != nil {
		return nil, s.failed(ctx, err)
	}
	s.conclude(hits, verdict)
	s.metrics.observe(hits, time.Since(start))

	response := &rls.RateLimitResponse{OverallCode: rls.RateLimitResponse_OK, Statuses: statusesOf(hits)}
	if s.options.Headers {
		response.ResponseHeadersToAdd = headersOf(hits, response.Statuses)
	}
	if s.options.Metadata {
		response.DynamicMetadata = metadataOf(request, hits)
	}
	result := resultOK
	switch {
	case domain == nil:
		result = resultUnknownDomain
	case verdict.refused && s.options.Shadow:
		result = resultShadowed
	case verdict.refused:
		result, response.OverallCode = resultOverLimit, rls.RateLimitResponse_OVER_LIMIT
	case verdict.delay > 0 && !s.options.Shadow:
		select {
		case <-time.After(verdict.delay):
		case <-ctx.Done():
			return nil, s.failed(ctx, ctx.Err())
		}
	}
	s.metrics.calls[result].Inc()
	if slices.ContainsFunc(hits, func(h hit) bool { return h.decision.Degraded() }) {
		s.metrics.degraded.Inc()
	}
	return response, nil
}

func (s *Service) invalid(err error) error {
	s.metrics.calls[resultInvalid].Inc()
	return status.Error(codes.InvalidArgument, err.Error())
}

// failed reports a call that got no decision: its caller left, or the Limiter
// found it invalid.
func (s *Service) failed(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return s.invalid(err)
	}
	s.metrics.calls[resultCanceled].Inc()
	return status.FromContextError(ctx.Err()).Err()
}
