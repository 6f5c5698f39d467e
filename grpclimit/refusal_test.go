package grpclimit_test

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

func TestAPolicysRefusalBecomesAStatus(t *testing.T) {
	for _, c := range []struct {
		fields, message, trailer string
		code                     codes.Code
		retryAfter               time.Duration
	}{
		{"rate: 0/s", "not allowed: a", "", codes.ResourceExhausted, 0},
		{"rate: 0/s, refusal: {status: 403, body: Go away, headers: {X-Why: listed}}", "Go away", "listed", codes.PermissionDenied, 0},
		{"rate: 1/min, refusal: {status: 402, body: <p>Pay</p>, content_type: text/html}", "rate limit exceeded: a", "", codes.ResourceExhausted, time.Minute},
	} {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			client := serve(t, enforce(t, "rules: [{name: a, "+c.fields+"}]"))
			_ = unary(t.Context(), client) // it uses up a rate of 1
			var trailer metadata.MD
			_, err := client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{}, grpc.Trailer(&trailer))
			want(t, err, c.code, c.retryAfter)
			want(t, stream(t.Context(), client), c.code, c.retryAfter)
			if status.Convert(err).Message() != c.message || append(trailer["x-why"], "")[0] != c.trailer {
				t.Errorf("%s: got %v with %v", c.fields, err, trailer)
			}
		})
	}
}

func TestAProgramGivesItsOwnErrors(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		client := serve(t, enforce(t, "rules: [{name: a, rate: 1/min, block_for: 1h}]", grpclimit.WithRefusalHandler(func(_ context.Context, d policy.Decision) error {
			if d.Reason == "blocked" {
				return status.Error(codes.Aborted, d.Rule)
			}
			return nil
		})))
		want(t, unary(t.Context(), client), codes.OK, 0)
		want(t, unary(t.Context(), client), codes.ResourceExhausted, time.Hour)
		want(t, stream(t.Context(), client), codes.Aborted, 0)
	})
}
