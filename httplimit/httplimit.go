// Package httplimit puts limits on net/http: [Limit] and [Policy] guard a
// server's handlers.
//
// The middleware answers a refused request itself, with 429 or 503, Retry-After
// and an application/problem+json body. It holds a request that a leaky bucket
// delays, and passes the rest on unchanged. Streams and WebSockets work through
// it and cost one request each. A concurrency slot is held until the handler
// returns or panics.
package httplimit

import (
	"errors"
	"net/http"
	"net/netip"
	"sync"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/httpgate"
	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/policy"
)

// Limit returns middleware that applies one limit to each client address, or to
// each key of [WithKey]. A leaky bucket holds a request for at most 30 seconds.
//
// It panics if limiter or an option is nil, or if limit is not valid; check one
// made from input with [headgate.Limit.Validate].
func Limit(limiter *headgate.Limiter, limit headgate.Limit, options ...LimitOption) func(http.Handler) http.Handler {
	must("Limit", store.CheckLimiter(limiter))
	var s limitSettings
	apply("Limit", &s, options)
	set, err := rules.Single(limit, s.rule)
	must("Limit", err)
	return middleware(engine.Config{Limiter: limiter, Policy: rules.Fixed(set)}, s.attrs, s.onRefusal)
}

// Policy returns middleware that enforces the current version of p on each request. The
// handlers that one such middleware wraps share its worker shedder.
//
// If limiter has a shared store, the program joins the fleet that operators see:
// it reports its refusals, and follows their overrides, blocks and changes of
// mode. The first call for a store waits up to a second to read those.
//
// It panics if limiter, p or an option is nil.
func Policy(limiter *headgate.Limiter, p *policy.Policy, options ...PolicyOption) func(http.Handler) http.Handler {
	must("Policy", errors.Join(store.CheckLimiter(limiter), (*rules.Live)(p).Check()))
	s := policySettings{engine: engine.Config{Limiter: limiter, Policy: (*rules.Live)(p), Agent: ops.Of(limiter)}}
	apply("Policy", &s, options)
	return middleware(s.engine, s.attrs, s.onRefusal)
}

func apply[S any, O ~func(*S)](function string, settings *S, options []O) {
	for _, option := range options {
		if option == nil {
			must(function, errors.New("an option is nil"))
		}
		option(settings)
	}
}

func must(function string, err error) {
	if err != nil {
		panic("httplimit: " + function + ": " + err.Error())
	}
}

type attrsFunc = func(*http.Request) map[string]string

func middleware(config engine.Config, attrs attrsFunc, onRefusal httpgate.RefusalHandler) func(http.Handler) http.Handler {
	config.Timed = onRefusal != nil
	e := engine.New(config)
	warn := sync.OnceFunc(func() {
		logqueue.Default().Warn("a gin or echo handler wrote no status, so count_status keeps its charge: write one, as docs/recipes/frameworks.md shows")
	})
	return func(next http.Handler) http.Handler {
		if next == nil {
			panic("httplimit: the handler to guard is nil")
		}
		return &httpgate.Gate{Engine: e, Next: next, Attrs: attrs, UnseenStatus: warn, OnRefusal: onRefusal}
	}
}

// A LimitOption is a setting of [Limit].
type LimitOption func(*limitSettings)

type limitSettings struct {
	rule  rules.SingleOptions
	attrs attrsFunc

	onRefusal httpgate.RefusalHandler
}

// WithKey counts requests by key, such as a user's id. Requests with an empty
// key are counted by address, on separate counters. It panics if key is nil.
func WithKey(key func(*http.Request) string) LimitOption {
	if key == nil {
		must("WithKey", errors.New("the function is nil"))
	}
	const attr = "key"
	return func(s *limitSettings) {
		s.rule.KeyAttr = attr
		s.attrs = func(r *http.Request) map[string]string { return map[string]string{attr: key(r)} }
	}
}

// WithTrustedProxies takes the client's address from a header, such as
// X-Forwarded-For, Forwarded or X-Real-IP, when the peer is in one of networks.
// Without it, every client behind a proxy shares the proxy's counter.
func WithTrustedProxies(header string, networks ...netip.Prefix) LimitOption {
	return func(s *limitSettings) { s.rule.ClientIPHeader, s.rule.TrustedProxies = header, networks }
}

// A PolicyOption is a setting of [Policy].
type PolicyOption func(*policySettings)

type policySettings struct {
	engine engine.Config
	attrs  attrsFunc

	onRefusal httpgate.RefusalHandler
}

// WithAttrs supplies what a policy reads as attr.NAME, such as the user and the
// plan that an earlier middleware has authenticated.
func WithAttrs(attrs func(*http.Request) map[string]string) PolicyOption {
	return func(s *policySettings) { s.attrs = attrs }
}

// WithUtilization gives the policy's worker shedder a measure of load, from 0
// (idle) to 1 (full), in place of requests in flight. It must be quick.
func WithUtilization(utilization func() float64) PolicyOption {
	return func(s *policySettings) { s.engine.Utilization = utilization }
}
