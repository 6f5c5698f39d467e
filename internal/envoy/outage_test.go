package envoy_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/redistest"
)

// The store's own timeout is a minute here, so the breaker never opens, and only
// the call's deadline can bring the failure mode's answer in time.
func TestAStoppedRedisIsAnsweredWithinEnvoysDeadline(t *testing.T) {
	for mode, want := range map[headgate.FailureMode][2]rls.RateLimitResponse_Code{
		headgate.FailLocal:  {rls.RateLimitResponse_OK, rls.RateLimitResponse_OVER_LIMIT},
		headgate.FailOpen:   {rls.RateLimitResponse_OK, rls.RateLimitResponse_OK},
		headgate.FailClosed: {rls.RateLimitResponse_OVER_LIMIT, rls.RateLimitResponse_OVER_LIMIT},
	} {
		for name, config := range map[string]string{"charged": chargedConfig, "free": freeConfig} {
			t.Run(fmt.Sprint(mode, "/", name), func(t *testing.T) {
				redis := redistest.Start(t)
				limiter := headgate.New(headgate.Config{
					Store: openRedis(t, redis.URL()), OnFailure: mode, Timeout: time.Minute, Clock: func() time.Time { return epoch },
				})
				defer limiter.Close()
				service, err := envoy.New(engineOn(limiter), configDir(t, config), envoy.Options{})
				must(t, err)
				conn, _ := dialGRPC(t, service)
				client := rls.NewRateLimitServiceClient(conn)
				_, err = client.ShouldRateLimit(t.Context(), request("d", "site"))
				must(t, err)
				redis.Pause()
				defer redis.Resume()

				if got := spendTwiceWithin20ms(t, client, want); got != want {
					t.Errorf("got %v, want %v", got, want)
				}
			})
		}
	}
}

// spendTwiceWithin20ms spends a user's whole limit twice, in calls that may need two
// trips to the store. A busy machine can miss a deadline, or make the node find
// itself overloaded, when allow acts as local. It then starts again as another user.
func spendTwiceWithin20ms(t *testing.T, client rls.RateLimitServiceClient, want [2]rls.RateLimitResponse_Code) (answers [2]rls.RateLimitResponse_Code) {
	t.Helper()
	for user := range 1000 {
		for i := range answers {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			response, err := client.ShouldRateLimit(ctx, request("d", fmt.Sprintf("user=%d user=%[1]d", user)))
			if cancel(); status.Code(err) != codes.DeadlineExceeded {
				must(t, err)
			}
			answers[i] = response.GetOverallCode()
		}
		overloaded := want[1] == rls.RateLimitResponse_OK && answers[1] == rls.RateLimitResponse_OVER_LIMIT
		if !overloaded && !slices.Contains(answers[:], rls.RateLimitResponse_UNKNOWN) {
			return answers
		}
	}
	t.Fatalf("no two calls in a row were answered in time and by a node that was not overloaded; the last got %v", answers)
	return answers
}
