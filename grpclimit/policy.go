package grpclimit

import (
	"context"
	"errors"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/policy"
)

// Policy enforces the current version of p on each call, shedders included. The rules see a
// call as the HTTP request that carries it: a POST to "/package.Service/Method",
// with its metadata as headers. count_status sees the HTTP status that stands for
// the handler's code, such as 401 for UNAUTHENTICATED, and cost_from_response
// reads the headers and trailers that the handler sets.
//
// If limiter has a shared store, the program joins the fleet that operators see:
// it reports its refusals, and follows their overrides, blocks and changes of
// mode. The first call for a store waits up to a second to read those.
//
// It panics if limiter, p or an option is nil.
func Policy(limiter *headgate.Limiter, p *policy.Policy, options ...PolicyOption) *Interceptor {
	must("Policy", errors.Join(store.CheckLimiter(limiter), (*rules.Live)(p).Check()))
	g := &gate{config: engine.Config{Limiter: limiter, Policy: (*rules.Live)(p), Agent: ops.Of(limiter)}}
	for _, option := range options {
		if option == nil {
			must("Policy", errors.New("an option is nil"))
		}
		option(g)
	}
	g.engine = engine.New(g.config)
	return &Interceptor{g.around}
}

// A PolicyOption is a setting of [Policy].
type PolicyOption func(*gate)

// WithAttrs supplies what a policy reads as attr.NAME, such as the user and the
// plan that an earlier interceptor has authenticated.
func WithAttrs(attrs func(context.Context) map[string]string) PolicyOption {
	return func(g *gate) { g.attrs = attrs }
}

// WithUtilization gives the policy's worker shedder a measure of load, from 0
// (idle) to 1 (full), in place of calls in flight. It must be quick.
func WithUtilization(utilization func() float64) PolicyOption {
	return func(g *gate) { g.config.Utilization = utilization }
}

type gate struct {
	config engine.Config
	engine *engine.Engine
	attrs  func(context.Context) map[string]string

	onRefusal func(context.Context, policy.Decision) error
}

func (g *gate) around(ctx context.Context, method string, handle handler) error {
	set := g.engine.Policy()
	v, err := g.engine.DecideUnder(ctx, set, g.describe(ctx, set, method), engine.Track|engine.Wait)
	if _, ok := errors.AsType[*rules.RequestError](err); ok {
		return status.Error(codes.InvalidArgument, err.Error())
	} else if err != nil {
		return misconfigured(ctx, err)
	}
	if err := g.ownRefusal(ctx, v); err != nil {
		return err
	}
	return serve(ctx, v, handle)
}

func (g *gate) describe(ctx context.Context, set *rules.Set, method string) *rules.Request {
	incoming, _ := metadata.FromIncomingContext(ctx)
	r := &rules.Request{Method: http.MethodPost, Path: method, Header: make(http.Header, len(incoming))}
	addFields(r.Header, incoming)
	r.Host = r.Header.Get(":authority")
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
		r.IP = set.ClientIP(p.Addr.String(), r.Header)
	}
	set.WarnOfMissingBody(ctx, nil, "the gRPC interceptors read no message")
	if g.attrs != nil {
		r.Attrs = g.attrs(ctx)
	} else {
		set.WarnOfMissingAttrs(ctx, nil)
	}
	return r
}

func addFields(header http.Header, md metadata.MD) {
	for name, values := range md {
		name = http.CanonicalHeaderKey(name)
		header[name] = append(header[name], values...)
	}
}
