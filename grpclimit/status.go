package grpclimit

import (
	"context"
	"net/http"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/logqueue"
)

func refusalOf(ctx context.Context, v *engine.Verdict) error {
	if v.Reason == engine.OverLimit && v.Deciding.MissesDeadline && ctx.Err() == nil {
		return retryable(codes.ResourceExhausted, "the rate limit's queue is longer than the deadline", v.RetryAfter)
	}
	return refusal(ctx, v.Reason, v.Name, v.RetryAfter)
}

// refusal names the rule, and never the key, which may be a secret.
func refusal(ctx context.Context, reason, rule string, retryAfter time.Duration) error {
	switch {
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case reason == engine.Overloaded:
		return retryable(codes.Unavailable, "the server is overloaded", retryAfter)
	case reason == engine.StoreDown, reason == engine.Canceled, reason == engine.TableNotLoaded:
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

// codeOf is the code that gRPC sends for a handler's error.
func codeOf(err error) codes.Code {
	if s, ok := status.FromError(err); ok {
		return s.Code()
	}
	return status.FromContextError(err).Code()
}

func misconfigured(ctx context.Context, err error) error {
	logqueue.Default().ErrorContext(ctx, "the rate limit cannot judge a call", "error", err)
	return status.Error(codes.Internal, "the rate limit cannot judge this call")
}

// httpStatus follows the mapping in google/rpc/code.proto.
func httpStatus(code codes.Code) int {
	switch code {
	case codes.OK:
		return http.StatusOK
	case codes.InvalidArgument, codes.FailedPrecondition, codes.OutOfRange:
		return http.StatusBadRequest
	case codes.Unauthenticated:
		return http.StatusUnauthorized
	case codes.PermissionDenied:
		return http.StatusForbidden
	case codes.NotFound:
		return http.StatusNotFound
	case codes.AlreadyExists, codes.Aborted:
		return http.StatusConflict
	case codes.ResourceExhausted:
		return http.StatusTooManyRequests
	case codes.Canceled:
		return 499
	case codes.Unimplemented:
		return http.StatusNotImplemented
	case codes.Unavailable:
		return http.StatusServiceUnavailable
	case codes.DeadlineExceeded:
		return http.StatusGatewayTimeout
	}
	return http.StatusInternalServerError
}
