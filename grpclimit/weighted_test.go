package grpclimit_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/headgate/headgate/internal/testenv"
)

func TestPolicyWeighsATrailerByTheCallsPrice(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		interceptor := enforce(t, "rules: [{name: spend, rate: 1/s, burst: 10, cost_from_response: {x-tokens: header.x-price}}]")
		client, stop := connect([]grpc.ServerOption{
			grpc.ChainUnaryInterceptor(interceptor.Unary, func(ctx context.Context, r any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				if err := grpc.SetTrailer(ctx, metadata.Pairs("x-tokens", "5")); err != nil {
					return nil, err
				}
				return next(ctx, r)
			}),
		})
		defer stop()
		ctx := metadata.AppendToOutgoingContext(t.Context(), "x-price", "2.5")
		want(t, callKinds["unary"](ctx, client), codes.OK, 0)
		synctest.Wait()
		want(t, callKinds["unary"](ctx, client), codes.ResourceExhausted, 4*time.Second) // it cost 13
	})
}
