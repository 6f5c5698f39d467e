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
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/logthrottle"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/watch"
)

// Options are the settings of a [Service].
type Options struct {
	LoadOptions
	// Shadow makes every overall code OK. Statuses and metrics are as without it.
	Shadow bool
	// Headers asks Envoy to add headers that describe the tightest limit to its
	// response, and RequestHeaders to the request that it forwards.
	Headers, RequestHeaders bool
	// HeaderNames and RequestHeaderNames default to [DefaultHeaderNames].
	HeaderNames, RequestHeaderNames HeaderNames
	// Metadata returns dynamic metadata: the request, and that of the limits it passed.
	Metadata bool
	// NearLimit is the share of a limit past which the metrics count a use as near
	// it. The default is 0.8.
	NearLimit float64
	// Stats has the settings of [LoadOptions.RatelimitMetrics].
	Stats StatsOptions
	// AwaitConfig makes calls UNAVAILABLE until the first config arrives. There is no
	// telling what is limited before then, so Envoy's own failure mode decides.
	AwaitConfig bool
	// Healthy says what the health checks wait for.
	Healthy Healthy
	// Log gets a line for each reload and warning. Nil discards them.
	Log *slog.Logger
}

// A Service answers Envoy's rate limit calls.
type Service struct {
	engine  *engine.Engine
	options Options
	log     *slog.Logger
	faults  *slog.Logger // for what callers can cause at will
	config  atomic.Pointer[Config]
	metrics *metrics
	watcher *watch.Watcher // nil without files
	setting sync.Mutex     // held by SetConfig
	stats   *stats         // nil without RatelimitMetrics
	health  *health.Server
}

// New loads the config at path. With an empty path, nothing is limited until
// [Service.SetConfig]. The Service counts in the limiter of e, follows its agent
// and is heard by its observers.
func New(e *engine.Engine, path string, options Options) (*Service, error) {
	options.HeaderNames = cmp.Or(options.HeaderNames, DefaultHeaderNames)
	options.RequestHeaderNames = cmp.Or(options.RequestHeaderNames, DefaultHeaderNames)
	options.NearLimit = cmp.Or(options.NearLimit, 0.8)
	s := &Service{engine: e, options: options, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)), health: health.NewServer()}
	s.metrics, s.faults = newMetrics(s.Config), logthrottle.New(s.log)
	if options.RatelimitMetrics {
		s.stats = newStats(options.Stats, s.Config, s.log)
	}
	s.config.Store(noConfig)
	s.updateHealth()
	if path != "" {
		if err := s.open(path); err != nil {
			return nil, err
		}
	}
	ops.Enforces(e.Agent(), s, (*Service).describe)
	return s, nil
}

// noConfig is in force until the first config arrives.
var noConfig = &Config{}

// Config returns the config in force.
func (s *Service) Config() *Config { return s.config.Load() }

// ShouldRateLimit answers one call. Bad input is INVALID_ARGUMENT and charges
// nothing. A store that fails is no error: the failure mode answers, in time for
// ctx's deadline.
func (s *Service) ShouldRateLimit(ctx context.Context, request *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	start := time.Now()
	if s.stats != nil {
		defer s.stats.countCall(start)
	}
	if err := validate(request); err != nil {
		return nil, s.invalid(err)
	}
	config := s.Config()
	if config == noConfig && s.options.AwaitConfig && !s.options.Shadow {
		s.countResult(resultNoConfig)
		s.faults.Warn("a call came before any config, and got an error; check that the xDS server has one for this node's ID")
		return nil, status.Error(codes.Unavailable, "no rate limit config has arrived yet")
	}
	domain := config.domains[request.Domain]
	c := newCall()
	defer c.free()
	hits, err := domain.match(c.hits, request)
	if err != nil {
		return nil, s.invalid(err)
	}
	client, clientAt := clientOf(request)
	c.hits, c.freeRefusals = hits, domain != nil && domain.freeRefusals
	c.spareQuota = s.options.QuotaMode && slices.ContainsFunc(hits, func(h hit) bool { return h.rule == nil })
	if err := c.decide(ctx, s.engine, start, client, s.options.Shadow); err != nil {
		return nil, s.invalid(err)
	}
	v := &c.verdict
	if v.Reason == engine.Canceled {
		s.countResult(resultCanceled)
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	s.metrics.latency.Observe(v.Took.Seconds())
	s.countByRule(request, hits, start)

	response := &rls.RateLimitResponse{OverallCode: rls.RateLimitResponse_OK, Statuses: statusesOf(hits, v.At)}
	if v.Name == engine.AddressBlock {
		response.Statuses[clientAt] = blockedStatus(v.RetryAfter)
	}
	if s.options.Headers {
		response.ResponseHeadersToAdd = headersOf(s.options.HeaderNames, hits, response.Statuses)
	}
	if s.options.RequestHeaders {
		response.RequestHeadersToAdd = headersOf(s.options.RequestHeaderNames, hits, response.Statuses)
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
	s.countResult(result)
	if v.Degraded {
		s.metrics.degraded.Inc()
		s.stats.count(storeErrors)
	}
	return response, nil
}

func (s *Service) invalid(err error) error {
	s.countResult(resultInvalid)
	return status.Error(codes.InvalidArgument, err.Error())
}
