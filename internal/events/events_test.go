package events

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/remote/remotetest"
)

func TestOneEventForEachKeyWindowAndThresholdAcrossAFleet(t *testing.T) {
	run(t, func(f *fleet) {
		nodes := []*node{f.start(), f.start(), f.start()}
		f.answerWith(http.StatusOK, 300*time.Millisecond)
		var requests sync.WaitGroup
		for i := range 3 * 120 {
			requests.Go(func() { nodes[i%3].use([]string{"/api a", "/api b soft"}[i%2], 1) })
		}
		requests.Wait()
		f.want(promptly, "a 100%", "a 80%", "b 100%", "b 150%", "b 80%")
		f.start().use("/api a", 1)
		f.want(time.Minute)
	})
}

func TestAnEventsBody(t *testing.T) {
	run(t, func(f *fleet) {
		var ahead atomic.Int64
		n := f.startWith(headgate.Config{Clock: func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }})
		n.use("/api acme", 79)
		n.decide("/api acme", 1, engine.Peek)
		f.want(promptly)
		n.use("/api acme", 2)
		first := f.received(promptly)
		const want = `[{"id":"evt_e2db43efe04cd910a4221fd4ac64d0b4","type":"quota.threshold_reached","timestamp":"2000-01-01T00:00:05Z","rule":"daily","key":"acme",` +
			`"threshold":"80%","used":81,"limit":100,"window":{"start":"2000-01-01T00:00:00Z","end":"2000-01-02T00:00:00Z"}}]`
		if got, _ := json.Marshal(first); string(got) != want {
			f.Errorf("got  %s\nwant %s", got, want)
		}
		ahead.Store(int64(24 * time.Hour))
		n.use("/api acme", 80)
		if next := f.received(promptly); len(next) != 1 || next[0].ID == first[0].ID {
			f.Errorf("the next window gave %v", next)
		}
	})
}

func TestPlansAndModes(t *testing.T) {
	run(t, func(f *fleet) {
		n := f.start()
		n.use("/api a", 9)
		n.use("/api b unlimited", 500)
		n.use("/api c", 101)
		f.want(promptly)
		n.use("/api a small", 0)
		f.want(promptly, "a 80%")
		n.use("/api a large", 991)
		f.want(promptly, "a 100%")
		n.use("/trial d", 1)
		n.use("/trial d", 1)
		if got := f.received(promptly); len(got) != 1 || !got[0].Shadow || got[0].Threshold != "1" {
			f.Errorf("a shadow rule gave %v", got)
		}
	})
}

func TestASettlementCrossesAThreshold(t *testing.T) {
	run(t, func(f *fleet) {
		first, second := f.start(), f.start()
		token := first.decide("/api a", 10, engine.Reserve).Handoff(f.Context(), time.Minute)
		f.want(promptly)
		if err := second.engine.Settle(f.Context(), token, engine.Ending{Costs: map[string]int64{"daily": 120}}); err != nil {
			f.Fatal(err)
		}
		f.want(promptly, "a 100%", "a 80%")
	})
}

func TestAThresholdThatIsCrossedInAnOutageIsSentAfterIt(t *testing.T) {
	run(t, func(f *fleet) {
		nodes := []*node{f.start(), f.start()}
		time.Sleep(promptly)
		reserved := nodes[0].decide("/api settled", 1, engine.Reserve)
		for _, n := range nodes {
			n.store.Set(remotetest.Faults{Down: true})
			n.use("/api both", 45)
		}
		nodes[0].use("/api one", 45) // most of a node's share, and not of the limit
		_ = reserved.Finish(f.Context(), engine.Ending{Costs: map[string]int64{"daily": 85}})
		f.want(time.Minute)
		for _, n := range nodes {
			n.store.Set(remotetest.Faults{})
		}
		f.want(2*promptly, "both 80%", "settled 80%")
	})
}

func TestOneEventForEachLockout(t *testing.T) {
	run(t, func(f *fleet) {
		nodes := []*node{f.start(), f.start(), f.start()}
		for _, n := range nodes {
			n.store.Set(remotetest.Faults{RoundTrip: 10 * time.Millisecond})
		}
		flood := func(request string) {
			var requests sync.WaitGroup
			for i := range 30 {
				requests.Go(func() {
					_ = nodes[i%3].decide(request, 1, engine.Track).Finish(f.Context(), engine.Ending{Status: http.StatusUnauthorized})
				})
			}
			requests.Wait()
		}
		flood("/login a")
		flood("/password b")
		f.want(promptly, "a 15m0s", "b 15m0s")
		flood("/login a")
		flood("/password b")
		f.want(15 * time.Minute)
		flood("/login a")
		f.want(promptly, "a 1h0m0s")

		nodes[0].store.Set(remotetest.Faults{Down: true})
		for range 5 {
			nodes[0].use("/password c", 1)
			time.Sleep(time.Second)
		}
		nodes[0].store.Set(remotetest.Faults{})
		f.want(2*promptly, "c 15m0s")
	})
}

func TestAnEventOutlastsAReceiverThatIsDownForAnHour(t *testing.T) {
	run(t, func(f *fleet) {
		n := f.startWith(headgate.Config{})
		f.answerWith(http.StatusBadGateway, 0)
		n.use("/api a", 100)
		f.want(time.Hour)
		f.answerWith(http.StatusOK, 0)
		f.want(lastRetry+failingPause, "a 100%", "a 80%")
	})
}

func TestUndeliveredEventsOutlastTheirNode(t *testing.T) {
	for name, stop := range map[string]func(f *fleet, n *node){
		"the node runs on": func(*fleet, *node) {},
		"it is stopped":    func(_ *fleet, n *node) { n.Close() },
		"it is cut off":    func(_ *fleet, n *node) { n.store.Set(remotetest.Faults{Down: true}) },
		"it is cut off now and then": func(_ *fleet, n *node) {
			n.store.Set(remotetest.Faults{Down: true})
			time.Sleep(time.Minute)
			n.store.Set(remotetest.Faults{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fleet) {
				const keys = 500 // several pages
				n := f.start()
				f.answerWith(http.StatusBadGateway, 0)
				for i := range keys {
					n.use(fmt.Sprint("/api t", i), 80)
				}
				time.Sleep(1100 * time.Millisecond)
				next := f.start()
				stop(f, n)
				const down = time.Minute
				f.want(down)
				if tried := len(f.tried()); tried > 2*int(down.Seconds()+100) || n.Stats().Oldest < down {
					f.Errorf("%d attempts, and the figures %+v", tried, n.Stats())
				}
				f.answerWith(http.StatusOK, 0)
				ids := map[string]bool{}
				got := f.received(2 * time.Minute)
				for _, e := range f.tried() {
					ids[e.ID] = true
				}
				if len(got) != keys || len(ids) != keys || next.Stats().Pending != 0 {
					f.Fatalf("%d events under %d ids, and %d are pending", len(got), len(ids), next.Stats().Pending)
				}
				next.Close()
				last := f.start()
				if f.want(time.Minute); last.Stats() != (Stats{}) {
					f.Errorf("a later node has %+v", last.Stats())
				}
			})
		})
	}
}

func TestASlowReceiverSlowsNoDecisionAndABadEventNoOther(t *testing.T) {
	run(t, func(f *fleet) {
		n, started := f.startWith(headgate.Config{}), time.Now()
		f.answerWith(http.StatusOK, time.Hour)
		for i := range 100 {
			n.use(fmt.Sprint("/api bad", i), 80)
		}
		if synctest.Wait(); time.Since(started) != 0 || len(f.tried()) != mostInFlight {
			f.Fatalf("the decisions took %v, with %d attempts under way", time.Since(started), len(f.tried()))
		}
		f.answerBy(func(e Event) (int, time.Duration) {
			if strings.HasPrefix(e.Key, "bad") {
				return http.StatusUnprocessableEntity, 0
			}
			return http.StatusOK, 0
		})
		time.Sleep(time.Minute)
		n.use("/api good", 80)
		f.want(promptly, "good 80%")
	})
}

func TestRetryAfterIsObeyedAndAnEventEndsAfterThreeDays(t *testing.T) {
	run(t, func(f *fleet) {
		n := f.startWith(headgate.Config{})
		f.answerWith(http.StatusTooManyRequests, 0)
		n.use("/api a", 80)
		if f.want(599 * time.Second); len(f.tried()) != 5 {
			f.Errorf("%d attempts in ten minutes", len(f.tried()))
		}
		n.enqueue(Event{ID: "old", Timestamp: time.Now().Add(-eventLife)})
		if f.want(mostPause); n.Stats().Expired != 1 || n.Stats().Pending != 1 {
			f.Errorf("%+v", n.Stats())
		}
	})
}

func TestTheOutboxIsBoundedAndKeepsRoomForThresholds(t *testing.T) {
	var o outbox
	o.init()
	fill := func(kind string) (n int) {
		for o.add(newEntry(Event{ID: fmt.Sprint(kind, n), Type: kind}, strings.Repeat("x", 16_000))) {
			n++
		}
		return n
	}
	if lockouts, full, thresholds := fill(LockoutStarted), o.full.Load(), fill(ThresholdReached); lockouts != 1024 || full || thresholds != 1024 || !o.full.Load() {
		t.Fatalf("%d lockouts and %d thresholds", lockouts, thresholds)
	}
	e, _ := o.take()
	if o.remove(e); o.full.Load() || !o.add(newEntry(Event{ID: "next"}, e.body)) {
		t.Error("a delivery made no room")
	}
}

func TestAThresholdThatFoundNoRoomIsTriedByTheNextRequest(t *testing.T) {
	run(t, func(f *fleet) {
		n := f.startWith(headgate.Config{})
		n.outbox.full.Store(true)
		n.use("/api a", 80)
		f.want(promptly)
		n.outbox.full.Store(false)
		n.use("/api a", 1)
		if f.want(promptly, "a 80%"); n.Stats() != (Stats{Delivered: 1, NoRoom: 1}) {
			f.Errorf("%+v", n.Stats())
		}
		usage := engine.Usage{Rule: n.engine.Policy().Rules[0], Key: "a", Used: 90}
		usage.Limit, usage.Window.End = usage.Rule.Limit, 1
		n.Used(usage)
		synctest.Wait()
		if allocations := testing.AllocsPerRun(100, func() { n.Used(usage) }); allocations > 0 {
			f.Errorf("a request past a threshold allocates %v times", allocations)
		}
	})
}

func TestAReceiversSettings(t *testing.T) {
	for settings, want := range map[[2]string]string{
		{"billing.example/SECRET", testSecret}:        "must be http or https",
		{"ftp://127.0.0.1/SECRET", testSecret}:        "must be http or https",
		{"http://127.0.0.1/", "SECRET"}:               "at least 24 random bytes",
		{"http://127.0.0.1/", "whsec_U0VDUkVU"}:       "at least 24 random bytes",
		{"http://127.0.0.1/", " "}:                    "at least 24 random bytes",
		{"http://127.0.0.1/", testSecret + " SECRET"}: "at least 24 random bytes",
	} {
		if _, err := NewReceiver(settings[0], settings[1]); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q: %v", settings, err)
		}
	}
	server := httptest.NewServer(http.RedirectHandler("/elsewhere", http.StatusFound))
	receiver, _ := NewReceiver(server.URL+"/SECRET", testSecret)
	if err := receiver.post(t.Context(), "id", "{}"); fmt.Sprint(err) != "the receiver answered 302 Found" {
		t.Errorf("a redirect gave %v", err)
	}
	server.Close()
	if err := receiver.post(t.Context(), "id", "{}"); err == nil || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("with the receiver down: %v", err)
	}
}
