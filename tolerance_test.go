package headgate_test

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/storetest"
)

var (
	tolerantAlgorithms = []string{limits.TokenBucket, limits.FixedWindow, limits.SlidingLog, limits.SlidingCounter}
	// Each of a fleet's two nodes has an allowance of 25.
	tolerantQuota = headgate.FixedWindow("quota", headgate.Per(1000, year)).WithTolerance(0.05)
)

// distant puts the store 30 ms from a.
func (f *fleet) distant() { f.link.Set(remotetest.Faults{RoundTrip: 30 * time.Millisecond}) }

func (f *fleet) waits(call func()) bool {
	start := time.Now()
	call()
	return time.Since(start) > 0
}

func TestToleranceAdmitsItsAllowanceWithoutWaiting(t *testing.T) {
	for algorithm, allowance := range map[string]int64{limits.TokenBucket: 24, limits.FixedWindow: 25, limits.SlidingLog: 12, limits.SlidingCounter: 25} {
		t.Run(algorithm, func(t *testing.T) {
			inFleet(t, headgate.Config{}, func(f *fleet) {
				limit := storetest.Limit(algorithm, "quota", 1000, year).WithTolerance(0.05)
				f.distant()
				for i := range allowance + 2 {
					var d headgate.Decision
					if waited := f.waits(func() { d = f.a.Allow(f.Context(), limit, "k") }); i <= allowance && waited != (i == allowance) {
						f.Errorf("call %d waited: %v", i+1, waited)
					}
					if !d.Allowed || d.Err != nil || d.Remaining != 999-i || d.Used() != i+1 {
						f.Fatalf("call %d: %+v", i+1, d)
					}
					synctest.Wait() // for a report whose reply came with the call's
				}
				time.Sleep(time.Second)
				f.want("left in the store", f.left(limit), 1000-allowance-2)
				f.want("unreported", f.a.Stats().Unreported, 0)
			})
		})
	}
}

func TestAnAllowanceIsOfTheStatedOrTheCountedFleetWhicheverIsLarger(t *testing.T) {
	for nodes, allowance := range map[int]int64{1: 25, 5: 10} {
		inFleet(t, headgate.Config{Nodes: nodes}, func(f *fleet) {
			f.distant()
			unasked := int64(0)
			for !f.waits(func() { f.admitted(f.a, tolerantQuota, 1) }) {
				unasked++
			}
			f.want(fmt.Sprint("the allowance with Nodes ", nodes), unasked, allowance)
		})
	}
}

func TestANewKeyIsReportedAtOnceAndAKnownOneWithinHalfASecond(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		f.admitted(f.a, tolerantQuota, 1)
		synctest.Wait()
		f.want("left after a new key", f.left(tolerantQuota), 999)
		time.Sleep(time.Second)
		f.admitted(f.a, tolerantQuota, 2)
		synctest.Wait()
		f.want("left at once", f.left(tolerantQuota), 999)
		f.want("left as its own node tells", f.a.Allow(f.Context(), tolerantQuota, "k").Remaining, 996)
		time.Sleep(510 * time.Millisecond)
		f.want("left later", f.left(tolerantQuota), 996)
		f.want("tolerated", f.a.Stats().Tolerated, 4)
	})
}

func TestOneCallerGetsExactlyItsQuota(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		f.distant()
		f.want("admitted", f.admitted(f.a, tolerantQuota, 1100), 1000)
		f.want("admitted by a node that has not seen the key", f.admitted(f.b, tolerantQuota, 1), 1)
		time.Sleep(time.Second)
		f.want("admitted once it has", f.admitted(f.b, tolerantQuota, 100), 0)
	})
}

func TestAReportActsOnceThroughFaults(t *testing.T) {
	for name, faults := range map[string]remotetest.Faults{"lost replies": {LoseReplies: true}, "lost requests": {LoseRequests: true}, "down": {Down: true}} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, headgate.Config{}, func(f *fleet) {
				f.link.Set(faults)
				f.want("admitted", f.admitted(f.a, tolerantQuota, 20), 20)
				time.Sleep(10 * time.Second)
				f.want("unreported meanwhile", f.a.Stats().Unreported, 20)
				f.recover()
				f.want("left", f.left(tolerantQuota), 980)
				f.want("unreported", f.a.Stats().Unreported, 0)
			})
		})
	}
}

func TestAReportInDoubtForTooLongIsCountedAndNotRepeated(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		f.link.Set(remotetest.Faults{LoseReplies: true})
		f.admitted(f.a, tolerantQuota, 1)
		time.Sleep(2 * time.Minute)
		f.recover()
		f.want("left", f.left(tolerantQuota), 999)
		f.want("unanswered", f.a.Stats().WriteBackUnanswered, 1)
	})
}

func TestCloseReportsTheRest(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		f.distant()
		for key := range 3000 {
			f.a.AllowN(f.Context(), tolerantQuota, fmt.Sprint(key), 2)
		}
		f.a.Close()
		for key := range 3000 {
			if left := f.b.Peek(f.Context(), tolerantQuota, fmt.Sprint(key), 0).Remaining; left != 998 {
				f.Fatalf("key %d has %d left", key, left)
			}
		}
	})
}

func TestAReportGoesToItsOwnWindow(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		limit := headgate.FixedWindow("w", headgate.Per(1000, time.Minute)).WithTolerance(0.05)
		d := f.a.Allow(f.Context(), limit, "k")
		time.Sleep(d.ResetAfter - time.Millisecond)
		f.admitted(f.a, limit, 3)
		time.Sleep(time.Millisecond)
		f.admitted(f.a, limit, 2)
		time.Sleep(time.Second)
		f.want("left in the second window", f.left(limit), 998)
	})
}

func TestBlocksAndResetsUnderTolerance(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		f.admitted(f.a, tolerantQuota, 1)
		time.Sleep(time.Second)
		if err := f.b.Block(f.Context(), tolerantQuota, "k", time.Hour); err != nil {
			f.Fatal(err)
		}
		f.want("admitted on the node that blocked", f.admitted(f.b, tolerantQuota, 1), 0)
		f.want("admitted on the other", f.admitted(f.a, tolerantQuota, 1), 1)
		time.Sleep(510 * time.Millisecond)
		f.want("admitted after its report", f.admitted(f.a, tolerantQuota, 1), 0)

		if err := f.b.Reset(f.Context(), tolerantQuota, "k"); err != nil {
			f.Fatal(err)
		}
		time.Sleep(250 * time.Millisecond)
		f.want("admitted after a reset", f.admitted(f.a, tolerantQuota, 3), 3)
		if err := f.a.Reset(f.Context(), tolerantQuota, "k"); err != nil {
			f.Fatal(err)
		}
		time.Sleep(time.Second)
		f.want("left after a reset that found units unreported", f.left(tolerantQuota), 1000)
	})
}

func TestABlockThatIsMadeInAnOutageIsNotTolerated(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		f.fail()
		if err := f.a.Block(f.Context(), tolerantQuota, "k", time.Hour); !errors.Is(err, headgate.ErrStoreDown) {
			f.Fatal(err)
		}
		f.want("admitted in the outage", f.admitted(f.a, tolerantQuota, 30), 0)
		f.recover()
		f.want("admitted after it", f.admitted(f.a, tolerantQuota, 30), 0)
	})
}

func TestARefundThatIsSentLaterWakesWaiters(t *testing.T) {
	for name, before := range map[string]func(*fleet){
		"with a report":   func(f *fleet) { f.admitted(f.a, tolerantQuota, 1) },
		"after an outage": (*fleet).fail,
	} {
		t.Run(name, func(t *testing.T) {
			inFleet(t, headgate.Config{}, func(f *fleet) {
				r, _, _ := f.a.Reserve(f.Context(), tolerantQuota.For("k").WithCost(600))
				waited := make(chan error, 1)
				go func() { waited <- f.a.Wait(f.Context(), tolerantQuota.For("k").WithCost(500)) }()
				synctest.Wait()
				before(f)
				_ = r.Settle(f.Context(), tolerantQuota.For("k").WithCost(10)) // it reports the outage
				if f.recover(); len(waited) == 0 || <-waited != nil {
					f.Errorf("the waiter was not admitted, with %d left", f.left(tolerantQuota))
				}
			})
		})
	}
}

func TestAGroupIsToleratedOnlyAsAWhole(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		exact, other := headgate.FixedWindow("exact", headgate.Per(1, year)), headgate.FixedWindow("other", headgate.Per(100, year)).WithTolerance(0.05)
		f.distant()
		for i, step := range []struct {
			with           headgate.Check
			allowed, waits bool
		}{
			{other.For("j"), true, false},
			{exact.For("k"), true, true},
			{exact.For("k"), false, true},
			{other.For("j").WithCost(100), false, true},
		} {
			var d headgate.Decision
			waited := f.waits(func() { d, _ = f.a.AllowAll(f.Context(), tolerantQuota.For("k"), step.with) })
			if d.Allowed != step.allowed || waited != step.waits {
				f.Errorf("step %d: allowed %v, waited %v", i+1, d.Allowed, waited)
			}
		}
		time.Sleep(time.Second)
		f.want("left", f.left(tolerantQuota), 998)
	})
}

func TestASettlementNeverOvertakesItsCharge(t *testing.T) {
	for _, algorithm := range tolerantAlgorithms {
		for _, after := range []time.Duration{0, 10 * time.Millisecond, time.Second} {
			t.Run(fmt.Sprint(algorithm, " after ", after), func(t *testing.T) {
				inFleet(t, headgate.Config{}, func(f *fleet) {
					limit := storetest.Limit(algorithm, "tokens", 1000, year).WithTolerance(0.05)
					f.distant()
					for _, final := range []int64{3, 12, 0} {
						r, _, _ := f.a.Reserve(f.Context(), limit.For("k").WithCost(10))
						time.Sleep(after)
						if err := r.Settle(f.Context(), limit.For("k").WithCost(final)); err != nil {
							f.Fatal(err)
						}
					}
					time.Sleep(time.Second)
					f.want("left", f.left(limit), 985)
				})
			})
		}
	}
}

func TestAnotherNodeSettlesAToleratedReservation(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		f.admitted(f.a, tolerantQuota, 1)
		time.Sleep(time.Second)
		f.distant()
		r, _, _ := f.a.Reserve(f.Context(), tolerantQuota.For("k").WithCost(5))
		token, err := r.Handoff(f.Context(), time.Minute)
		if err == nil {
			r, err = f.b.Resume(token)
		}
		if err = errors.Join(err, r.Settle(f.Context(), tolerantQuota.For("k").WithCost(1))); err != nil {
			f.Fatal(err)
		}
		time.Sleep(time.Second)
		f.want("left", f.left(tolerantQuota), 998)
	})
}

func TestASettlementByATokenOfAnOutageNeverOvertakesItsCharge(t *testing.T) {
	for _, storeIsBack := range []bool{false, true} {
		inFleet(t, headgate.Config{}, func(f *fleet) {
			f.fail()
			r, _, _ := f.a.Reserve(f.Context(), tolerantQuota.For("k").WithCost(5))
			token, err := r.Handoff(f.Context(), time.Minute)
			if !errors.Is(err, headgate.ErrStoreDown) {
				f.Fatalf("handing off: %v", err)
			}
			if storeIsBack {
				f.link.Set(remotetest.Faults{})
			}
			if r, err = f.a.Resume(token); err == nil {
				err = r.Settle(f.Context(), tolerantQuota.For("k").WithCost(1))
			}
			if err != nil {
				f.Errorf("settling: %v", err)
			}
			f.recover()
			time.Sleep(time.Second)
			f.want("left", f.left(tolerantQuota), 999)
		})
	}
}

func TestDenyToleratesNothingInAnOutage(t *testing.T) {
	inFleet(t, headgate.Config{OnFailure: headgate.FailClosed}, func(f *fleet) {
		f.fail()
		time.Sleep(2 * time.Second)
		f.want("admitted", f.admitted(f.a, tolerantQuota, 10), 0)
	})
}

func TestPastItsMemoryANewKeyAsksFirst(t *testing.T) {
	inFleet(t, headgate.Config{MaxMemory: 64 << 10}, func(f *fleet) {
		f.distant()
		keys := 0
		for !f.waits(func() { f.a.Allow(f.Context(), tolerantQuota, fmt.Sprint(keys)) }) && keys < 1000 {
			keys++
		}
		if keys < 10 || keys > 100 {
			f.Errorf("%d keys were tolerated in 16 KiB", keys)
		}
	})
}

func TestToleranceIsValidatedAndLeavesQueuesAndSlotsExact(t *testing.T) {
	for _, share := range []float64{-0.1, 5, math.NaN()} {
		if err := tolerantQuota.WithTolerance(share).Validate(); !errors.Is(err, headgate.ErrInvalid) {
			t.Errorf("%v: %v", share, err)
		}
	}
	for _, limit := range []headgate.Limit{headgate.Concurrency("c", 1000), headgate.LeakyBucket("l", headgate.Per(1, time.Second), 1000)} {
		if share := limit.WithTolerance(0.05).Tolerance(); share != 0 {
			t.Errorf("%v has a tolerance of %v", limit, share)
		}
	}
}
