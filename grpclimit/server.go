// Package grpclimit has gRPC interceptors: [Limit], [Shed] and [Policy] protect a
// server, and a [Pacer] paces a client.
//
// A limit refuses with RESOURCE_EXHAUSTED. A shedder refuses with UNAVAILABLE, and
// so does the deny failure mode during an outage. Both carry RetryInfo, unless
// waiting would not help.
package grpclimit

import (
	"context"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/shed"
)

// An Interceptor admits or refuses a server's calls. A stream is one call: it is
// decided when it opens and holds its slots until it ends. Slots are given back
// however a handler ends, by panic too.
type Interceptor struct {
	// around calls handle if the call is admitted.
	around func(ctx context.Context, method string, handle handler) error
}

// A handler serves a call of either kind, and notes its metadata in response.
type handler func(response *responseMetadata) error

// Unary is a [grpc.UnaryServerInterceptor].
func (i *Interceptor) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
	err = i.around(ctx, info.FullMethod, func(response *responseMetadata) (err error) {
		reply, err = next(response.watchContext(ctx), request)
		return err
	})
	return reply, err
}

// Stream is a [grpc.StreamServerInterceptor].
func (i *Interceptor) Stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	return i.around(stream.Context(), info.FullMethod, func(response *responseMetadata) error {
		return next(server, response.watchStream(stream))
	})
}

// Limit charges each call to the checks that the function returns for it, all or
// nothing; a call with none passes. They may include concurrency limits, and a
// leaky bucket holds the call until its turn. method reads "/package.Service/Method".
func Limit(limiter *headgate.Limiter, checks func(ctx context.Context, method string) []headgate.Check) *Interceptor {
	return &Interceptor{func(ctx context.Context, method string, handle handler) error {
		group := checks(ctx, method)
		if len(group) == 0 {
			return handle(nil)
		}
		reservation, decision, _ := limiter.Reserve(ctx, group...)
		if decision.Reason == headgate.Invalid {
			return misconfigured(ctx, decision.Err)
		} else if !decision.Allowed {
			return refusal(ctx, decision.Reason.String(), decision.Limit.Name(), decision.RetryAfter)
		}
		// A slot that cannot be given back expires with its lease.
		defer func() { _ = reservation.Settle(ctx) }()
		if err := awaitTurn(ctx, decision.Delay); err != nil {
			return err
		}
		return handle(nil)
	}}
}

// Shed asks shedder about each call, at the priority that the function returns for
// it; with a nil function every call is [shed.Normal]. Put it before [Limit] in a
// chain, so that a call that is shed uses no quota.
func Shed(shedder shed.Shedder, priority func(ctx context.Context, method string) shed.Priority) *Interceptor {
	if priority == nil {
		priority = func(context.Context, string) shed.Priority { return shed.Normal }
	}
	return &Interceptor{func(ctx context.Context, method string, handle handler) error {
		ticket := shedder.Admit(ctx, priority(ctx, method))
		defer ticket.Done()
		if !ticket.Allowed {
			return refusal(ctx, engine.Overloaded, "", ticket.RetryAfter)
		}
		return handle(nil)
	}}
}

// awaitTurn fails at once for a turn that comes after the deadline.
func awaitTurn(ctx context.Context, delay time.Duration) error {
	if delay <= 0 {
		return nil
	}
	if missesDeadline(ctx, delay) {
		return queueTooLong(delay)
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

func missesDeadline(ctx context.Context, delay time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && delay > 0 && time.Until(deadline) < delay
}

func queueTooLong(delay time.Duration) error {
	return retryable(codes.ResourceExhausted, "the rate limit's queue is longer than the deadline", delay)
}

// refusal names the rule, and never the key, which may be a secret.
func refusal(ctx context.Context, reason, rule string, retryAfter time.Duration) error {
	switch {
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case reason == engine.Overloaded:
		return retryable(codes.Unavailable, "the server is overloaded", retryAfter)
	case reason == engine.StoreDown, reason == engine.Canceled:
		return retryable(codes.Unavailable, "the rate limit cannot be checked", retryAfter)
	}
	violation := &errdetails.QuotaFailure_Violation{Subject: rule, Description: reason}
	return retryable(codes.ResourceExhausted, "rate limit exceeded: "+rule, retryAfter,
		&errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{violation}})
}

func retryable(code codes.Code, message string, retryAfter time.Duration, more ...protoadapt.MessageV1) error {
	var details []protoadapt.MessageV1
	if retryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(retryAfter)})
	}
	detailed, err := status.New(code, message).WithDetails(append(details, more...)...)
	if err != nil {
		return status.Error(code, message)
	}
	return detailed.Err()
}
