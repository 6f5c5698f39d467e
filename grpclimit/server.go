// Package grpclimit has gRPC interceptors: [Limit], [Shed] and [Policy] protect a
// server, and a [Pacer] paces a client.
//
// A limit refuses with RESOURCE_EXHAUSTED. A shedder refuses with UNAVAILABLE, and
// so does the deny failure mode during an outage. Both carry RetryInfo, unless
// waiting would not help.
package grpclimit

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"

	"google.golang.org/grpc"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/shed"
)

// An Interceptor admits or refuses a server's calls. A stream is one call: it is
// decided when it opens and holds its slots until it ends. Slots are given back
// however a handler ends, by panic too.
type Interceptor struct {
	// around calls handle if the call is admitted.
	around func(ctx context.Context, method string, handle handler) error
}

// A handler serves a call of either kind. It passes place down the chain, and notes
// the call's metadata in response. Either may be nil.
type handler func(place *engine.Place, response *responseMetadata) error

var errZeroInterceptor = errors.New("grpclimit: an Interceptor must be made by Limit, Shed or Policy")

func (i *Interceptor) intercept(ctx context.Context, method string, handle handler) error {
	if i == nil || i.around == nil {
		return misconfigured(ctx, errZeroInterceptor)
	}
	return i.around(ctx, method, handle)
}

// Unary is a [grpc.UnaryServerInterceptor].
func (i *Interceptor) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
	err = i.intercept(ctx, info.FullMethod, func(place *engine.Place, response *responseMetadata) (err error) {
		reply, err = next(response.watchContext(place.In(ctx)), request)
		return err
	})
	return reply, err
}

// Stream is a [grpc.StreamServerInterceptor].
func (i *Interceptor) Stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	return i.intercept(stream.Context(), info.FullMethod, func(place *engine.Place, response *responseMetadata) error {
		if place != nil {
			stream = streamUnder{stream, place.In(stream.Context())}
		}
		return next(server, response.watchStream(stream))
	})
}

// streamUnder is a stream with another context.
type streamUnder struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamUnder) Context() context.Context { return s.ctx }

// Limit charges each call to the checks that the function returns for it, all or
// nothing; a call with none passes. They may include concurrency limits, and a
// leaky bucket holds the call until its turn. A turn that would miss the call's
// deadline is refused at once, uncharged. method reads "/package.Service/Method".
//
// It panics if checks is nil. With a nil limiter, a call that has checks fails with
// INTERNAL, and the log says why.
func Limit(limiter *headgate.Limiter, checks func(ctx context.Context, method string) []headgate.Check) *Interceptor {
	if checks == nil {
		must("Limit", errors.New("the function that gives a call's checks is nil"))
	}
	var e *engine.Engine
	unusable := store.CheckLimiter(limiter)
	if unusable == nil {
		e = engine.New(engine.Config{Limiter: limiter})
	}
	return &Interceptor{func(ctx context.Context, method string, handle handler) error {
		group := checks(ctx, method)
		if len(group) == 0 {
			return handle(nil, nil)
		}
		if unusable != nil {
			return misconfigured(ctx, unusable)
		}
		v, err := e.DecideChecks(ctx, group, engine.Track|engine.Wait)
		if err != nil {
			return misconfigured(ctx, err)
		}
		return serve(ctx, v, handle)
	}}
}

// serve answers a refused call, or else has it handled and tells the engine how it ended.
func serve(ctx context.Context, v *engine.Verdict, handle handler) error {
	if !v.Allowed {
		return asThePolicySays(ctx, v, refusalOf(ctx, v))
	}
	var end engine.Ending
	var response *responseMetadata
	if slices.ContainsFunc(v.Rules, func(r engine.Result) bool { return r.Rule.CostFromResponse != nil }) {
		response = &responseMetadata{header: http.Header{}}
	}
	defer func() {
		end.Header = response.fields()
		_ = v.Finish(ctx, end) // a slot that cannot be given back expires with its lease
	}()
	err := handle(nil, response)
	// A client that hangs up gets no status, so it cannot earn a refund that way.
	if ctx.Err() == nil {
		end.Status = httpStatus(codeOf(err))
	}
	return err
}

// Shed asks shedder about each call, at the priority that the function returns for
// it; with a nil function every call is [shed.Normal]. Put it before [Limit] in a
// chain, so that a call that is shed uses no quota. A call that then waits in a leaky
// bucket gives up its place with shedder until its turn.
//
// It panics if shedder is nil.
func Shed(shedder shed.Shedder, priority func(ctx context.Context, method string) shed.Priority) *Interceptor {
	if isUnmade(shedder) {
		must("Shed", errors.New("the shedder is nil or empty: make one with shed.NewFleet or shed.NewWorker"))
	}
	if priority == nil {
		priority = func(context.Context, string) shed.Priority { return shed.Normal }
	}
	return &Interceptor{func(ctx context.Context, method string, handle handler) error {
		level := priority(ctx, method)
		ticket := shedder.Admit(ctx, level)
		if !ticket.Allowed {
			ticket.Done()
			return refusal(ctx, engine.Overloaded, "", ticket.RetryAfter)
		}
		place := engine.NewPlace(ctx, shedder, level, ticket)
		defer place.Done()
		return handle(place, nil)
	}}
}

// isUnmade reports nil, and the nil or zero value of one of package shed's shedders.
func isUnmade(shedder shed.Shedder) bool {
	switch shedder.(type) {
	case *shed.Fleet, *shed.Worker:
		value := reflect.ValueOf(shedder)
		return value.IsNil() || value.Elem().IsZero()
	}
	return shedder == nil
}

func must(function string, err error) {
	if err != nil {
		panic("grpclimit: " + function + ": " + err.Error())
	}
}
