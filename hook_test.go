package headgate_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/testenv"
)

func ExampleConfig_onDecision() {
	limiter := headgate.New(headgate.Config{
		OnDecision: func(_ context.Context, e headgate.Event) {
			if !e.Decision.Allowed {
				fmt.Println(e.Decision.Limit.Name(), "refused a call:", e.Decision.Reason)
			}
		},
	})
	defer limiter.Close()

	api := headgate.TokenBucket("api", headgate.Per(1, time.Hour), 1)
	limiter.Allow(context.Background(), api, "k1")
	limiter.Allow(context.Background(), api, "k1")
	// Output: api refused a call: over_limit
}

func TestTheHookHearsEveryCallThatMayCharge(t *testing.T) {
	type marker struct{}
	for _, roundTrip := range []time.Duration{0, 10 * time.Millisecond} {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			var heard []string
			config := headgate.Config{OnDecision: func(ctx context.Context, e headgate.Event) {
				if ctx.Value(marker{}) == nil || len(e.Each) != len(e.Checks) || time.Since(e.Start) != e.Took || e.Decision.Allowed && e.Took < roundTrip {
					t.Errorf("heard %+v", e)
				}
				heard = append(heard, fmt.Sprint(e.Checks[0].Key(), len(e.Checks), e.Decision.Reason))
			}}
			if roundTrip > 0 {
				node := new(remotetest.Database).NewNode(t, nil)
				node.Set(remotetest.Faults{RoundTrip: roundTrip})
				config.Store = node
				t.Cleanup(func() { time.Sleep(time.Minute) }) // for calls that outlast the store
			}
			l, ctx := headgate.New(config), context.WithValue(t.Context(), marker{}, true)
			defer l.Close()
			limit := headgate.TokenBucket("a", headgate.Per(1, time.Second), 1)
			l.Allow(ctx, limit, "allow")
			l.AllowN(ctx, limit, "n", 2)
			l.AllowN(ctx, limit, "bad", -1)
			l.Peek(ctx, limit, "peek", 1)
			l.AllowAll(ctx, limit.For("all"), limit.For("other"))
			l.Reserve(ctx, limit.For("reserve"))
			if err := l.Wait(ctx, limit.For("allow")); err != nil {
				t.Fatal(err)
			}
			if want := []string{"allow1 ", "n1 never_fits", "bad1 invalid", "all2 ", "reserve1 ", "allow1 over_limit", "allow1 "}; !slices.Equal(heard, want) {
				t.Errorf("heard %q", heard)
			}
		})
	}
}
