package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

// flaky is Redis, but for one call after each failNext.
type flaky struct {
	redis
	failNext atomic.Bool
}

type redis = store.Shared

func (f *flaky) Shared(store.Seal) store.Shared { return f }

func (f *flaky) Apply(ctx context.Context, request *store.Request) error {
	if f.failNext.Swap(false) {
		return errors.New("connection reset")
	}
	return f.redis.Apply(ctx, request)
}

func TestAStoreThatFailsAtHandoffFollowsTheFailureMode(t *testing.T) {
	server := redistest.Start(t)
	for _, mode := range []string{"local", "allow", "deny"} {
		t.Run(mode, func(t *testing.T) {
			shared := must(redisstore.Open(server.URL(), redisstore.Options{Prefix: mode, Logger: slog.New(slog.DiscardHandler)}))
			defer shared.Close()
			f := &flaky{redis: shared.Shared(store.Seal{})}
			node := func() *Engine {
				return engineOn(newLimiter(t, headgate.Config{Store: f, Clock: stoppedClock, Timeout: time.Minute}), `rules:
- {name: a, rate: 100/hour, cost: 60, on_failure: `+mode+`}
- {name: b, algorithm: concurrency, max: 2}
- {name: c, rate: 5/hour, mode: shadow, on_failure: deny}`)
			}
			e, ctx := node(), t.Context()
			v := expect(t, e, Reserve, "200 a:40 b:1 c:4")
			f.failNext.Store(true)
			token := v.Handoff(ctx, time.Minute)
			if refused := mode == "deny"; !v.Degraded || (v.Status() == 503) != refused || (token == "") != refused {
				t.Fatalf("got token %q and %+v", token, v.Answer)
			}
			if !v.Allowed {
				testenv.Await(t, "the charges are taken back", func() bool {
					return summary(must(e.Decide(ctx, &rules.Request{}, Peek))) == "200 a:100 b:2 c:5"
				})
				return
			}
			end := Ending{Costs: map[string]int64{"a": 10}}
			if err := node().Settle(ctx, token, end); !errors.Is(err, headgate.ErrSettled) {
				t.Errorf("on another node: %v", err)
			}
			if err := errors.Join(e.Renew(ctx, token, time.Hour), e.Settle(ctx, token, end)); err != nil {
				t.Fatal(err)
			}
			if err := e.Settle(ctx, token, end); !errors.Is(err, headgate.ErrSettled) {
				t.Errorf("a second time: %v", err)
			}
			expect(t, e, Peek, "200 a:90 b:2 c:4")
		})
	}
}
