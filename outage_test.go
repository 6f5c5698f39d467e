package headgate_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

const year = 366 * 24 * time.Hour

// A fleet is two nodes that count each other, on virtual time. a has the faults.
type fleet struct {
	*testing.T
	a, b *headgate.Limiter
	link *remotetest.Node
}

func inFleet(t *testing.T, config headgate.Config, play func(f *fleet)) {
	for name, db := range map[string]*remotetest.Database{"one partition": {}, "by key, with a clock a year ahead": {ByKey: true, Skew: year}} {
		t.Run(name, func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				f := &fleet{T: t, link: db.NewNode(t, nil)}
				config.Store = f.link
				f.a, f.b = newLimiter(t, config), newLimiter(t, headgate.Config{Store: db.NewNode(t, nil)})
				time.Sleep(time.Second)
				play(f)
				f.recover()
			})
		})
	}
}

func (f *fleet) fail() { f.link.Set(remotetest.Faults{Down: true}) }

func (f *fleet) recover() {
	f.link.Set(remotetest.Faults{})
	time.Sleep(3 * time.Second)
}

func (f *fleet) admitted(on *headgate.Limiter, limit headgate.Limit, tries int) (n int64) {
	for range tries {
		if on.Allow(f.Context(), limit, "k").Allowed {
			n++
		}
	}
	return n
}

func (f *fleet) left(limit headgate.Limit) int64 {
	return f.b.Peek(f.Context(), limit, "k", 0).Remaining
}

func (f *fleet) want(what string, got, want int64) {
	f.Helper()
	if got != want {
		f.Errorf("%s: got %d, want %d", what, got, want)
	}
}

func TestAShareIsOfWhatWasLeftAndIsWrittenBack(t *testing.T) {
	for _, algorithm := range limits.Algorithms {
		t.Run(algorithm, func(t *testing.T) {
			inFleet(t, headgate.Config{}, func(f *fleet) {
				limit := storetest.Limit(algorithm, "quota", 100, year)
				f.admitted(f.a, limit, 60)
				for _, left := range []int64{40, 20, 10, 5, 3, 2, 1, 1} {
					f.want("left in the store", f.left(limit), left)
					f.fail()
					f.want(fmt.Sprint("admitted of ", left), f.admitted(f.a, limit, 100), left/2)
					f.recover()
				}
				f.want("pending", f.a.Stats().WriteBackPending, 0)
			})
		})
	}
}

func TestAllowIsWrittenBackToo(t *testing.T) {
	inFleet(t, headgate.Config{OnFailure: headgate.FailOpen}, func(f *fleet) {
		window, bucket := headgate.FixedWindow("w", headgate.Per(100, year)), headgate.TokenBucket("b", headgate.Per(1, time.Minute), 10)
		f.fail()
		f.want("admitted", f.admitted(f.a, window, 70)+f.admitted(f.a, bucket, 70), 140)
		f.recover()
		f.want("left in the window", f.left(window), 30)
		time.Sleep(time.Minute)
		f.want("left in a bucket that was emptied, and not put in debt", f.left(bucket), 1)
	})
}

func TestDenyOwesNothing(t *testing.T) {
	inFleet(t, headgate.Config{OnFailure: headgate.FailClosed}, func(f *fleet) {
		limit := headgate.FixedWindow("w", headgate.Per(100, year))
		f.admitted(f.a, limit, 1)
		f.fail()
		f.want("admitted", f.admitted(f.a, limit, 5), 0)
		f.recover()
		f.want("left", f.left(limit), 99)
		f.want("counters remembered", f.a.Stats().Keys, 0)
	})
}

func TestAWriteBackGoesToItsOwnWindow(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		window, counter := headgate.FixedWindow("w", headgate.Per(100, 6*time.Minute)), headgate.SlidingCounter("c", headgate.Per(100, 6*time.Minute))
		log := headgate.SlidingLog("l", headgate.Per(100, 6*time.Minute))
		f.fail()
		for _, limit := range []headgate.Limit{window, counter, log} {
			f.admitted(f.a, limit, 40)
		}
		time.Sleep(5 * time.Minute)
		f.admitted(f.a, log, 5)
		time.Sleep(4*time.Minute - 3*time.Second)
		f.admitted(f.a, window, 3)
		f.admitted(f.b, log, 1)
		f.recover()
		f.want("a fixed window", f.left(window), 97)
		f.want("a sliding counter, half way through the next window", f.left(counter), 80)
		f.want("a log", f.left(log), 94)
		time.Sleep(2 * time.Minute)
		f.want("the log, a period after the late charge was made", f.left(log), 99)
	})
}

func TestABucketIsOwedOnlyWhatHasNotDrained(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		limit := headgate.TokenBucket("b", headgate.Per(2, time.Minute), 10)
		f.admitted(f.a, limit, 1)
		f.fail()
		for range 30 {
			f.admitted(f.a, limit, 100)
			time.Sleep(time.Minute)
		}
		f.recover()
		f.want("left after half an hour at the node's share", f.left(limit), 6)
	})
}

func TestBlocksHoldThroughAnOutageAndFollowIt(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		seen, made := headgate.SlidingLog("seen", headgate.Per(10, time.Minute)), headgate.SlidingLog("made", headgate.Per(10, time.Minute))
		if err := f.b.Block(f.Context(), seen, "k", time.Hour); err != nil {
			f.Fatal(err)
		}
		f.admitted(f.a, seen, 1)
		f.fail()
		if err := f.a.Block(f.Context(), made, "k", time.Hour); !errors.Is(err, headgate.ErrStoreDown) {
			f.Errorf("a block in an outage: %v", err)
		}
		time.Sleep(2 * time.Minute)
		f.want("admitted while blocked", f.admitted(f.a, seen, 5)+f.admitted(f.a, made, 5), 0)
		f.recover()
		if d := f.b.Allow(f.Context(), made, "k"); d.Reason != headgate.Blocked || d.RetryAfter != 58*time.Minute-3*time.Second {
			f.Errorf("on the other node: %+v", d)
		}

		for _, limit := range []headgate.Limit{seen, made} {
			if err := f.b.Reset(f.Context(), limit, "k"); err != nil {
				f.Fatal(err)
			}
			f.a.Peek(f.Context(), limit, "k", 1)
		}
		f.fail()
		f.want("admitted once the node has seen the blocks lifted", f.admitted(f.a, seen, 1)+f.admitted(f.a, made, 1), 2)
	})
}

func TestARetriedWriteBackActsOnce(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		limit := headgate.FixedWindow("w", headgate.Per(100, year))
		f.fail()
		f.admitted(f.a, limit, 1) // too few to open the breaker
		f.link.Set(remotetest.Faults{LoseReplies: true})
		time.Sleep(10 * time.Second)
		f.want("left while no reply gets through", f.left(limit), 99)
		f.want("pending", f.a.Stats().WriteBackPending, 1)
		f.recover()
		f.want("left afterwards", f.left(limit), 99)
		f.want("pending afterwards", f.a.Stats().WriteBackPending, 0)
	})
}

func TestAWriteBackInDoubtIsGivenUpBeforeItsReceiptExpires(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		limit := headgate.FixedWindow("w", headgate.Per(100, year))
		f.fail()
		f.admitted(f.a, limit, 1)
		f.link.Set(remotetest.Faults{LoseReplies: true})
		time.Sleep(2 * time.Minute)
		f.recover()
		f.want("left", f.left(limit), 99)
		f.want("left out", f.a.Stats().WriteBackUnanswered, 1)
	})
}

func TestACallThatWasSentIsNotWrittenBack(t *testing.T) {
	for name, test := range map[string]struct {
		faults remotetest.Faults
		left   int64
	}{"its reply is lost": {remotetest.Faults{LoseReplies: true}, 99}, "it is lost": {remotetest.Faults{LoseRequests: true}, 100}} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, headgate.Config{}, func(f *fleet) {
				limit := headgate.FixedWindow("w", headgate.Per(100, year))
				f.link.Set(test.faults)
				f.want("admitted", f.admitted(f.a, limit, 1), 1)
				f.recover()
				f.want("left", f.left(limit), test.left)
				f.want("left out", f.a.Stats().WriteBackUnanswered, 1)
			})
		})
	}
}

func TestReservationsAreSettledAcrossAnOutage(t *testing.T) {
	for _, algorithm := range []string{"token_bucket", "fixed_window", "sliding_log", "sliding_counter"} {
		for _, mode := range []headgate.FailureMode{headgate.FailLocal, headgate.FailOpen} {
			t.Run(algorithm+"/"+mode.String(), func(t *testing.T) {
				inFleet(t, headgate.Config{OnFailure: mode}, func(f *fleet) {
					limit := storetest.Limit(algorithm, "tokens", 10_000, year)
					reserve := func() func(final int64) {
						r, _, _ := f.a.Reserve(f.Context(), limit.For("k").WithCost(100))
						time.Sleep(time.Second)
						return func(final int64) { _ = r.Settle(f.Context(), limit.For("k").WithCost(final)) }
					}
					before := []func(int64){reserve(), reserve()}
					f.fail()
					before[0](1)
					before[1](200)
					reserve()(20)
					during := reserve()
					f.recover()
					f.want("left", f.left(limit), 10_000-1-200-20-100)
					during(400)
					f.recover()
					f.want("left once the last is settled", f.left(limit), 10_000-1-200-20-400)
				})
			})
		}
	}
}

func TestSlotsFollowTheirHoldersThroughAnOutage(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		slots := headgate.Concurrency("slots", 10).WithLease(time.Minute)
		take := func(tries int) (held []*headgate.Reservation) {
			for range tries {
				if r, _, _ := f.a.Reserve(f.Context(), slots.For("k")); r != nil {
					held = append(held, r)
				}
			}
			return held
		}
		free := func(held []*headgate.Reservation) {
			for _, r := range held {
				_ = r.Settle(f.Context())
			}
		}
		before := take(6)
		f.fail()
		during := take(10)
		f.want("half of the free slots", int64(len(during)), 2)
		free(before[:2])
		more := take(10)
		f.want("the slots that this node freed", int64(len(more)), 2)
		f.recover()
		f.want("free once the store has heard of those", f.left(slots), 6)
		time.Sleep(20 * time.Second)
		f.want("free once the outage's holders have renewed", f.left(slots), 2)
		free(before[2:])
		free(during)
		free(more)
		f.want("free at the end", f.left(slots), 10)
	})
}

func TestAResetCancelsWhatIsOwed(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		limit := headgate.FixedWindow("w", headgate.Per(100, year))
		f.fail()
		f.admitted(f.a, limit, 10)
		_ = f.a.Block(f.Context(), limit, "k", time.Hour)
		_ = f.a.Reset(f.Context(), limit, "k")
		f.admitted(f.a, limit, 1)
		f.recover()
		f.want("admitted afterwards", f.admitted(f.b, limit, 100), 99)
	})
}

func TestDebtsStayWithinTheMemoryCap(t *testing.T) {
	const maxMemory, keys = 1 << 20, 5000
	inFleet(t, headgate.Config{MaxMemory: maxMemory}, func(f *fleet) {
		limit := headgate.FixedWindow("w", headgate.Per(100, year))
		f.fail()
		for i := range keys {
			f.a.Allow(f.Context(), limit, fmt.Sprint(i))
		}
		_ = f.a.Block(f.Context(), limit, "k", time.Hour)
		stats := f.a.Stats()
		if stats.Bytes > maxMemory || stats.WriteBackDropped == 0 || stats.WriteBackPending+stats.WriteBackDropped != keys+1 {
			f.Errorf("%+v", stats)
		}
		f.recover()
		f.want("pending", f.a.Stats().WriteBackPending, 0)
		f.want("admitted under the block", f.admitted(f.b, limit, 1), 0)
	})
}

func TestCloseSendsWhatIsOwed(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		limit := headgate.FixedWindow("w", headgate.Per(100, year))
		f.fail()
		f.admitted(f.a, limit, 1)
		f.link.Set(remotetest.Faults{})
		f.a.Close()
		f.want("left", f.left(limit), 99)
	})
}

func TestADistantStoreDegradesNothing(t *testing.T) {
	for _, roundTrip := range []time.Duration{30 * time.Millisecond, 70 * time.Millisecond, 90 * time.Millisecond} {
		t.Run(roundTrip.String(), func(t *testing.T) {
			inFleet(t, headgate.Config{}, func(f *fleet) {
				f.link.Set(remotetest.Faults{RoundTrip: roundTrip})
				f.a.Peek(f.Context(), headgate.FixedWindow("w", headgate.Per(1, year)), "", 1)
				time.Sleep(2 * time.Second)
				paced, quota := headgate.LeakyBucket("p", headgate.Per(1e6, time.Second), 1e6), headgate.FixedWindow("w", headgate.Per(1e6, year))
				failures := make(chan error)
				const calls = 2000
				for i := range calls {
					go func() {
						time.Sleep(time.Duration(i/20*13+i%3) * time.Millisecond) // in bursts
						d, _ := f.a.AllowAll(context.Background(), paced.For("k"), quota.For(fmt.Sprint(i)))
						failures <- d.Err
					}()
				}
				var degraded int64
				for range calls {
					if <-failures != nil {
						degraded++
					}
				}
				f.want("degraded calls", degraded, 0)
			})
		})
	}
}
