package headgate_test

import (
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/storetest"
)

func TestEachNodeCountsAPerNodeLimitInFull(t *testing.T) {
	for _, algorithm := range limits.Algorithms {
		t.Run(algorithm, func(t *testing.T) {
			inFleet(t, headgate.Config{OnFailure: headgate.FailClosed}, func(f *fleet) {
				shared := storetest.Limit(algorithm, "guard", 10, year)
				guard := shared.PerNode()
				f.want("one node", f.admitted(f.a, guard, 4), 4)
				f.fail()
				f.want("the same in an outage", f.admitted(f.a, guard, 20), 6)
				f.recover()
				f.want("the other", f.admitted(f.b, guard, 20), 10)
				f.want("left of a shared limit of that name", f.left(shared), 10)
			})
		})
	}
	alone := newLimiter(t, headgate.Config{Nodes: 5})
	if left := alone.Peek(t.Context(), headgate.FixedWindow("a", headgate.Per(10, year)).PerNode(), "", 1).Remaining; left != 10 {
		t.Errorf("with Nodes and no store, %d are left of 10", left)
	}
}

func TestWhatAPerNodeLimitRefusesNeverReachesTheStore(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		guard, quota := headgate.FixedWindow("guard", headgate.Per(3, year)).PerNode(), headgate.FixedWindow("quota", headgate.Per(2, year))
		ask := func(key string) (headgate.Decision, []headgate.Decision) {
			return f.a.AllowAll(f.Context(), quota.For(key), guard.For(""))
		}
		ask("k")
		ask("k")
		if overall, each := ask("k"); overall.Limit != quota || each[1].Remaining != 1 {
			f.Errorf("a refusal by the store must not use the guard: %+v", each)
		}
		ask("other")

		f.fail() // so that a call would show
		if overall, each := ask("other"); overall.Limit != guard || overall.Reason != headgate.OverLimit || overall.Err != nil || !each[0].At.IsZero() {
			f.Errorf("got %+v", each)
		}
		f.recover()
		forced := headgate.FixedWindow("forced", headgate.Per(5, year))
		f.a.AllowAll(f.Context(), guard.For(""), forced.For("k").WithMode(headgate.Force))
		f.want("left after a Force check beside a refusal", f.left(forced), 4)
	})
}

func TestPerNodeSlotsStayOnTheirNode(t *testing.T) {
	inFleet(t, headgate.Config{}, func(f *fleet) {
		slots, tokens := headgate.Concurrency("slots", 1).PerNode(), headgate.FixedWindow("tokens", headgate.Per(100, year))
		r, _, _ := f.a.Reserve(f.Context(), slots.For("k"), tokens.For("k").WithCost(50))
		time.Sleep(time.Minute)
		f.want("free on the holder's node", f.a.Peek(f.Context(), slots, "k", 0).Remaining, 0)
		f.want("free on the other", f.left(slots), 1)
		token, err := r.Handoff(f.Context(), time.Minute)
		if err != nil {
			f.Fatal(err)
		}
		if r, err = f.a.Resume(token); err != nil || r.Settle(f.Context(), tokens.For("k").WithCost(10)) != nil {
			f.Fatal("the token was not settled", err)
		}
		f.want("free afterwards", f.a.Peek(f.Context(), slots, "k", 0).Remaining, 1)
		f.want("tokens left", f.left(tokens), 90)
		f.want("owed to the store", f.a.Stats().WriteBackPending, 0)
	})
}
