package headgate_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

// queue starts callers of Wait one after another, and notes how each ended.
type queue struct {
	*headgate.Limiter
	started time.Time
	callers sync.WaitGroup
}

type outcome struct {
	after time.Duration
	err   error
}

func inQueue(t *testing.T, config headgate.Config, play func(t *testing.T, q *queue)) {
	testenv.OnVirtualTime(t, func(t *testing.T) { play(t, &queue{Limiter: newLimiter(t, config), started: time.Now()}) })
}

func (q *queue) join(ctx context.Context, checks ...headgate.Check) *outcome {
	o := new(outcome)
	q.callers.Go(func() {
		o.err = q.Wait(ctx, checks...)
		o.after = time.Since(q.started)
	})
	synctest.Wait()
	return o
}

func (q *queue) expect(t *testing.T, o *outcome, after time.Duration, err error) {
	t.Helper()
	q.callers.Wait()
	if o.after != after || !errors.Is(o.err, err) {
		t.Errorf("Wait ended after %v with %v; want %v, %v", o.after, o.err, after, err)
	}
}

func TestWaitGoesInOrderWithoutIdleCreditOrPolling(t *testing.T) {
	var calls atomic.Int64
	counting := func() time.Time { calls.Add(1); return time.Now() }
	inQueue(t, headgate.Config{Clock: counting}, func(t *testing.T, q *queue) {
		limit := headgate.TokenBucket("a", headgate.Per(1, time.Second), 10)
		q.Allow(t.Context(), limit, "k")
		time.Sleep(30 * time.Second)
		var outcomes []*outcome
		for range 100 {
			outcomes = append(outcomes, q.join(t.Context(), limit.For("k")))
		}
		for i, o := range outcomes {
			q.expect(t, o, time.Duration(30+max(i-9, 0))*time.Second, nil)
		}
		if calls.Load() > 200 {
			t.Errorf("%d calls to the store for 100 callers", calls.Load())
		}
	})
}

func TestASmallCostDoesNotOvertakeALargeOne(t *testing.T) {
	inQueue(t, headgate.Config{}, func(t *testing.T, q *queue) {
		limit := headgate.TokenBucket("a", headgate.Per(1, time.Second), 10)
		q.AllowN(t.Context(), limit, "k", 8)
		large, small := q.join(t.Context(), limit.For("k").WithCost(10)), q.join(t.Context(), limit.For("k"))
		q.expect(t, large, 8*time.Second, nil)
		q.expect(t, small, 9*time.Second, nil)
	})
}

func TestWaitFailsAtOnceOnlyWhenItsTurnIsTooLate(t *testing.T) {
	for _, algorithm := range limits.Algorithms {
		for _, ahead := range []int{3, 4, 11} {
			limit := storetest.Limit(algorithm, "a", 3, 10*time.Second)
			// lineUp puts callers ahead, spread over a period, then one more.
			lineUp := func(maxDelay time.Duration) (last outcome) {
				inQueue(t, headgate.Config{}, func(t *testing.T, q *queue) {
					for i := range ahead {
						q.join(t.Context(), limit.For("k"))
						time.Sleep(time.Duration(max(2-i, 0)) * time.Second)
					}
					q.started = time.Now()
					o := q.join(t.Context(), limit.For("k").WithMaxDelay(maxDelay))
					q.callers.Wait()
					last = *o
				})
				return last
			}
			turn := lineUp(time.Hour).after
			if o := lineUp(turn + time.Millisecond); o.err != nil || o.after != turn {
				t.Errorf("%s behind %d, with time for its turn at %v: %+v", algorithm, ahead, turn, o)
			}
			tooShort := turn - time.Millisecond
			if algorithm == "sliding_counter" {
				tooShort = turn / 5 // its outlook is only a lower bound
			}
			if o := lineUp(tooShort); !errors.Is(o.err, headgate.ErrDeadline) || o.after != 0 {
				t.Errorf("%s behind %d, with %v for its turn at %v: %+v", algorithm, ahead, tooShort, turn, o)
			}
		}
	}
}

func TestAMissedDeadlineChargesNothing(t *testing.T) {
	inQueue(t, headgate.Config{}, func(t *testing.T, q *queue) {
		limit := headgate.LeakyBucket("a", headgate.Per(1, time.Second), 9)
		q.AllowN(t.Context(), limit, "k", 5)
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
		defer cancel()
		q.expect(t, q.join(ctx, limit.For("k")), 0, context.DeadlineExceeded)
		q.expect(t, q.join(t.Context(), limit.For("k").WithCost(11)), 0, headgate.ErrNeverFits)
		q.expect(t, q.join(t.Context(), limit.For("k").WithCost(-1)), 0, headgate.ErrInvalid)
		q.expect(t, q.join(t.Context(), limit.For("k")), 5*time.Second, nil)
	})
}

func TestGivingUp(t *testing.T) {
	// A leaky bucket's turn is forfeit; a place in line passes to the next caller.
	for algorithm, want := range map[string]time.Duration{"leaky_bucket": 2 * time.Second, "token_bucket": time.Second} {
		inQueue(t, headgate.Config{}, func(t *testing.T, q *queue) {
			limit, _ := limits.Build(algorithm, "a", headgate.Per(1, time.Second), 1, 5)
			q.Allow(t.Context(), limit, "k")
			ctx, cancel := context.WithCancel(t.Context())
			quitter, next := q.join(ctx, limit.For("k")), q.join(t.Context(), limit.For("k"))
			cancel()
			q.expect(t, quitter, 0, context.Canceled)
			q.expect(t, next, want, nil)
		})
	}
}

func TestOneKeysWaitDoesNotHoldUpOthers(t *testing.T) {
	inQueue(t, headgate.Config{}, func(t *testing.T, q *queue) {
		site, user := storetest.Limit("token_bucket", "site", 100, time.Minute), storetest.Limit("token_bucket", "user", 1, time.Minute)
		audit := storetest.Limit("sliding_log", "audit", 100, time.Hour)
		q.Allow(t.Context(), user, "a")
		a := q.join(t.Context(), site.For(""), user.For("a"), audit.For("").WithMode(headgate.Force))
		q.expect(t, q.join(t.Context(), site.For(""), user.For("b")), 0, nil)
		q.expect(t, a, time.Minute, nil)
		if left := q.Peek(t.Context(), audit, "", 0).Remaining; left != 99 {
			t.Errorf("a Force check was charged %d times", 100-left)
		}
	})
}

func TestWaitersQueueAnewAfterABlock(t *testing.T) {
	inQueue(t, headgate.Config{}, func(t *testing.T, q *queue) {
		limit := headgate.LeakyBucket("a", headgate.Per(1, time.Second), 9)
		q.Allow(t.Context(), limit, "k")
		first, second := q.join(t.Context(), limit.For("k")), q.join(t.Context(), limit.For("k"))
		if err := q.Block(t.Context(), limit, "k", 10*time.Second); err != nil {
			t.Fatal(err)
		}
		q.expect(t, first, 10*time.Second, nil)
		q.expect(t, second, 11*time.Second, nil)
	})
}

func TestFreedUnitsWakeWaiters(t *testing.T) {
	limit := headgate.TokenBucket("tokens", headgate.Per(1000, time.Minute), 1000)
	for name, free := range map[string]func(*queue, *headgate.Reservation) error{
		"a settlement": func(_ *queue, r *headgate.Reservation) error {
			return r.Settle(context.Background(), limit.For("k").WithCost(10))
		},
		"a refund": func(q *queue, _ *headgate.Reservation) error {
			return q.Refund(context.Background(), limit, "k", 990, q.started)
		},
		"a reset": func(q *queue, _ *headgate.Reservation) error { return q.Reset(context.Background(), limit, "k") },
	} {
		for _, shared := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", shared ", shared), func(t *testing.T) {
				testenv.OnVirtualTime(t, func(t *testing.T) {
					var config headgate.Config
					if shared {
						config.Store = new(remotetest.Database).NewNode(t, nil)
					}
					q := &queue{Limiter: newLimiter(t, config), started: time.Now()}
					r, _, _ := q.Reserve(t.Context(), limit.For("k").WithCost(1000))
					first := q.join(t.Context(), limit.For("k").WithCost(500))
					time.Sleep(100 * time.Millisecond)
					if err := free(q, r); err != nil {
						t.Fatal(err)
					}
					second := q.join(t.Context(), limit.For("k").WithMaxDelay(time.Second))
					q.expect(t, first, 100*time.Millisecond, nil)
					q.expect(t, second, 100*time.Millisecond, nil)
				})
			})
		}
	}
}

func TestCloseEndsEveryWait(t *testing.T) {
	inQueue(t, headgate.Config{}, func(t *testing.T, q *queue) {
		bucket, paced := headgate.TokenBucket("a", headgate.Per(1, time.Hour), 1), headgate.LeakyBucket("b", headgate.Per(1, time.Hour), 5)
		q.AllowAll(t.Context(), bucket.For(""), paced.For(""))
		first, behind, delayed := q.join(t.Context(), bucket.For("")), q.join(t.Context(), bucket.For("")), q.join(t.Context(), paced.For(""))
		time.Sleep(time.Second)
		q.Close()
		for _, o := range []*outcome{first, behind, delayed, q.join(t.Context(), bucket.For(""))} {
			q.expect(t, o, time.Second, context.Canceled)
		}
	})
}
