package shed_test

import (
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/redisstore"
	"github.com/headgate/headgate/shed"
)

// onEachStore runs test with the limiters of two nodes that share a store.
func onEachStore(t *testing.T, test func(t *testing.T, a, b *headgate.Limiter)) {
	t.Run("memory", func(t *testing.T) {
		limiter := headgate.New(headgate.Config{})
		t.Cleanup(func() { limiter.Close() })
		test(t, limiter, limiter)
	})
	t.Run("redis", func(t *testing.T) {
		url := redistest.Start(t).URL()
		node := func() *headgate.Limiter {
			store, err := redisstore.Open(url, redisstore.Options{})
			if err != nil {
				t.Fatal(err)
			}
			limiter := headgate.New(headgate.Config{Store: store, Timeout: time.Minute})
			t.Cleanup(func() { limiter.Close(); store.Close() })
			return limiter
		}
		test(t, node(), node())
	})
}

func newFleet(t *testing.T, limiter *headgate.Limiter, config shed.FleetConfig) *shed.Fleet {
	t.Helper()
	f, err := shed.NewFleet(limiter, config)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func wantShed(t *testing.T, f *shed.Fleet, priority shed.Priority, allowed bool) {
	t.Helper()
	ticket := f.Admit(t.Context(), priority)
	ticket.Done()
	if !ticket.Shed || ticket.Allowed != allowed || ticket.RetryAfter != time.Second {
		t.Errorf("%v got %+v, want it shed and allowed=%v", priority, ticket, allowed)
	}
}

func TestFleetReservesAShareForCritical(t *testing.T) {
	onEachStore(t, func(t *testing.T, a, b *headgate.Limiter) {
		config := shed.FleetConfig{Capacity: 10, Reserved: 0.2}
		nodeA, nodeB := newFleet(t, a, config), newFleet(t, b, config)

		endReads := hold(t, nodeA, shed.Normal, 5)
		hold(t, nodeB, shed.Low, 3)
		wantShed(t, nodeB, shed.High, false)

		// Critical requests fill their own share before they take from the rest.
		endReads()
		hold(t, nodeA, shed.Critical, 2)
		hold(t, nodeB, shed.Normal, 5)()
		hold(t, nodeA, shed.Critical, 5)
		wantShed(t, nodeB, shed.High, false)
		hold(t, nodeB, shed.Critical, 20)
	})
}

func TestFleetKeepsItsCountsWhenReconfigured(t *testing.T) {
	onEachStore(t, func(t *testing.T, limiter, _ *headgate.Limiter) {
		f := newFleet(t, limiter, shed.FleetConfig{Capacity: 2, Mode: shed.Shadow})
		configure := func(config shed.FleetConfig) {
			if err := f.Configure(config); err != nil {
				t.Fatal(err)
			}
		}
		hold(t, f, shed.Normal, 2)
		wantShed(t, f, shed.Normal, true)

		configure(shed.FleetConfig{Capacity: 3})
		hold(t, f, shed.Normal, 1)
		if f.Configure(shed.FleetConfig{Capacity: 9, Reserved: 2}) == nil {
			t.Error("a share of 2 was accepted")
		}
		wantShed(t, f, shed.Normal, false)

		configure(shed.FleetConfig{Capacity: 3, Mode: shed.Off})
		if ticket := f.Admit(t.Context(), shed.Low); !ticket.Allowed || ticket.Shed {
			t.Errorf("when off got %+v", ticket)
		}
	})
}

func TestARefusedGroupTakesNoSlot(t *testing.T) {
	onEachStore(t, func(t *testing.T, limiter, _ *headgate.Limiter) {
		f := newFleet(t, limiter, shed.FleetConfig{Capacity: 1})
		closed := headgate.FixedWindow("closed", headgate.Per(0, time.Hour)).For("")
		for _, priority := range priorities {
			if _, d, _ := limiter.Reserve(t.Context(), append([]headgate.Check{closed}, f.Checks(priority)...)...); d.Allowed {
				t.Fatalf("%v passed a limit of 0", priority)
			}
		}
		hold(t, f, shed.Normal, 1)
	})
}
