package engine

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/redisstore"
)

// onEachStore gives test two nodes that share a store and a policy.
func onEachStore(t *testing.T, text string, test func(t *testing.T, a, b *Engine)) {
	t.Run("memory", func(t *testing.T) {
		l := newLimiter(t, headgate.Config{Clock: stoppedClock})
		test(t, engineOn(l, text), engineOn(l, text))
	})
	t.Run("redis", func(t *testing.T) {
		url := redistest.Start(t).URL()
		node := func() *Engine {
			store := must(redisstore.Open(url, redisstore.Options{Logger: slog.New(slog.DiscardHandler)}))
			t.Cleanup(func() { store.Close() })
			return engineOn(newLimiter(t, headgate.Config{
				Store: store, Clock: stoppedClock, Timeout: 30 * time.Second, OnFailure: headgate.FailClosed,
			}), text)
		}
		test(t, node(), node())
	})
}

func reserve(t *testing.T, e *Engine, want string) string {
	t.Helper()
	return expect(t, e, Reserve, want).Handoff(t.Context(), time.Minute)
}

func TestAnyNodeSettlesOnce(t *testing.T) {
	const text = `rules:
- {name: in, key: ip, rate: 100/min, cost: 60}
- {name: out, key: ip, rate: 100/min, cost: 10}
- {name: calls, rate: 9/min}
- {name: slots, algorithm: concurrency, max: 2}`
	onEachStore(t, text, func(t *testing.T, a, b *Engine) {
		ctx, token := t.Context(), reserve(t, a, "200 in:40 out:90 calls:8 slots:1")
		expect(t, b, Reserve, "429 in:40:over_limit out:90 calls:8 slots:1")
		must(0, b.Renew(ctx, token, time.Hour))

		wantField(t, b.Settle(ctx, token, Ending{Costs: map[string]int64{"inn": 1}}), "rule")
		wantField(t, b.Settle(ctx, token, Ending{Costs: map[string]int64{"in": -1}}), "costs.in")
		wantField(t, b.Settle(ctx, token, Ending{Costs: map[string]int64{"slots": 1}}), "costs.slots")
		wantField(t, b.Settle(ctx, token, Ending{Status: 20}), "status")
		wantField(t, b.Settle(ctx, "nonsense", Ending{}), "reservation")

		end := Ending{Costs: map[string]int64{"in": 25, "out": 45}}
		must(0, b.Settle(ctx, token, end))
		for _, err := range []error{a.Settle(ctx, token, end), b.Settle(ctx, token, end), a.Renew(ctx, token, time.Hour)} {
			if !errors.Is(err, headgate.ErrSettled) {
				t.Errorf("a second time: %v", err)
			}
		}
		expect(t, a, Peek, "200 in:75 out:55 calls:8 slots:2")
	})
}

func TestSettlingWithAStatus(t *testing.T) {
	onEachStore(t, "rules: [{name: login, key: ip, rate: 2/s, count_status: 401, block_for: 1h}]", func(t *testing.T, a, b *Engine) {
		ctx := t.Context()
		must(0, b.Settle(ctx, reserve(t, a, "200 login:1"), Ending{Status: 200}))
		first := reserve(t, a, "200 login:1")
		for range 3 {
			_ = b.Settle(ctx, first, Ending{Status: 401}) // a retry must not count again
		}
		must(0, b.Settle(ctx, reserve(t, a, "200 login:0"), Ending{Status: 401}))
		if v := expect(t, a, Reserve, "429 login:0:blocked"); v.RetryAfter != time.Hour {
			t.Errorf("retry after %v", v.RetryAfter)
		}
	})
}

func TestSettlingOutlivesTheRule(t *testing.T) {
	onEachStore(t, "rules: [{name: a, rate: 10/s, cost: 5}]", func(t *testing.T, a, b *Engine) {
		emptied := engineOn(b.Limiter(), "rules: []")
		must(0, emptied.Settle(t.Context(), reserve(t, a, "200 a:5"), Ending{Costs: map[string]int64{"a": 1}}))
		must(0, a.Settle(t.Context(), reserve(t, emptied, "200"), Ending{Costs: map[string]int64{"a": 7}}))
		expect(t, a, Peek, "200 a:9")
	})
}
