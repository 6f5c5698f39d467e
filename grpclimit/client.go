package grpclimit

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/outbound"
	"github.com/headgate/headgate/internal/store"
)

// A Pacer paces a client's calls to somebody else's service. Each call, or the
// opening of a stream, waits its turn as in [headgate.Limiter.Wait]; one whose
// deadline cannot be met fails at once with DEADLINE_EXCEEDED.
//
// A RESOURCE_EXHAUSTED with RetryInfo pauses everybody who shares the limit, those
// already waiting included. The error itself goes back to the caller: a Pacer never
// repeats a call. Retries that gRPC makes under a service config happen below it,
// and are not paced.
type Pacer struct {
	// Limiter is required: without it every call fails with INTERNAL.
	// On a shared store the pace and the pauses are the fleet's.
	Limiter *headgate.Limiter
	// Limit paces all calls on one counter, at a cost of 1 each.
	Limit headgate.Limit
	// Checks, if set, replaces Limit with each call's own limits, keys and costs. A
	// call with none goes at once.
	Checks func(ctx context.Context, method string) []headgate.Check
	// MaxPause caps the pause that a server can ask for. The default is an hour; a
	// negative value ignores RetryInfo.
	MaxPause time.Duration
}

// Unary is a [grpc.UnaryClientInterceptor].
func (p *Pacer) Unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	checks, err := p.wait(ctx, method)
	if err != nil {
		return err
	}
	err = invoke(ctx, method, request, reply, conn, options...)
	p.pauseIfAsked(ctx, checks, err)
	return err
}

// Stream is a [grpc.StreamClientInterceptor].
func (p *Pacer) Stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	checks, err := p.wait(ctx, method)
	if err != nil {
		return nil, err
	}
	// RecvMsg repeats its error, which must not start the pause again.
	var once sync.Once
	finished := func(err error) { once.Do(func() { p.pauseIfAsked(ctx, checks, err) }) }
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		finished(err)
		return nil, err
	}
	return watchedStream{stream, finished}, nil
}

// A watchedStream calls finished with the stream's status, which gRPC gives only through RecvMsg.
type watchedStream struct {
	grpc.ClientStream
	finished func(error)
}

func (s watchedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if err != nil {
		s.finished(err)
	}
	return err
}

func (p *Pacer) wait(ctx context.Context, method string) ([]headgate.Check, error) {
	if p == nil {
		return nil, waitError{outbound.NoLimiter("Pacer")}
	}
	checks := []headgate.Check{p.Limit.For("")}
	if p.Checks != nil {
		if checks = p.Checks(ctx, method); len(checks) == 0 {
			return nil, nil
		}
	}
	if store.CheckLimiter(p.Limiter) != nil {
		return nil, waitError{outbound.NoLimiter("Pacer")}
	}
	if err := p.Limiter.Wait(ctx, checks...); err != nil {
		return nil, waitError{err}
	}
	return checks, nil
}

func (p *Pacer) pauseIfAsked(ctx context.Context, checks []headgate.Check, err error) {
	if status.Code(err) != codes.ResourceExhausted {
		return
	}
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			outbound.Pause(ctx, p.Limiter, checks, info.GetRetryDelay().AsDuration(), p.MaxPause)
		}
	}
}

// A waitError has a gRPC status, and still matches the Limiter's sentinels.
type waitError struct{ cause error }

func (e waitError) Error() string { return "waiting for the rate limit: " + e.cause.Error() }
func (e waitError) Unwrap() error { return e.cause }

func (e waitError) GRPCStatus() *status.Status {
	code := codes.ResourceExhausted
	switch {
	case errors.Is(e.cause, headgate.ErrStoreDown):
		code = codes.Unavailable
	case errors.Is(e.cause, headgate.ErrDeadline), errors.Is(e.cause, context.DeadlineExceeded):
		code = codes.DeadlineExceeded
	case errors.Is(e.cause, context.Canceled):
		code = codes.Canceled
	case errors.Is(e.cause, headgate.ErrInvalid):
		code = codes.Internal
	}
	return status.New(code, e.Error())
}
