package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
)

const queueAndFleet = `
rules: [{name: pace, key: ip, algorithm: leaky_bucket, rate: 1/s, queue: 20}]
shedders: {fleet: {capacity: 10, reserved: 0}}`

var otherClient = &rules.Request{IP: rules.ParseAddr("192.0.2.2")}

func TestABurstThatQueuesIsNotShedByItself(t *testing.T) {
	onAFleet(t, queueAndFleet, func(t *testing.T, a, b *Engine, link *remotetest.Node) {
		link.Set(remotetest.Faults{RoundTrip: 2 * time.Millisecond})
		var burst sync.WaitGroup
		for range 20 {
			burst.Go(func() {
				v := decide(t, a, Track|Wait)
				if must(0, v.Finish(t.Context(), Ending{})); !v.Allowed {
					t.Errorf("one of the burst got %+v", v.Answer)
				}
			})
		}
		time.Sleep(500 * time.Millisecond)
		v := must(b.Decide(t.Context(), otherClient, Track|Wait))
		if must(0, v.Finish(t.Context(), Ending{})); !v.Allowed {
			t.Errorf("another client got %+v", v.Answer)
		}
		burst.Wait()
	})
}

func TestAskingAgainWithoutSlotsFitsInOneTimeout(t *testing.T) {
	const policy = "rules: [{name: pace, algorithm: leaky_bucket, rate: 1/s, queue: 5, on_failure: deny}, {name: slots, algorithm: concurrency, max: 1}]"
	onAFleet(t, policy, func(t *testing.T, a, _ *Engine, link *remotetest.Node) {
		holder := decide(t, a, Track|Wait)
		defer func() { _ = holder.Finish(t.Context(), Ending{}) }()
		link.Set(remotetest.Faults{RoundTrip: timeout / 5})
		time.AfterFunc(timeout/10, func() { link.Set(stalled) })
		withinOneTimeout(t, func() {
			if v := decide(t, a, Track|Wait); !v.Degraded {
				t.Errorf("the second call was answered, or never made: %+v", v.Answer)
			}
		})
	})
}

func TestACallerThatServesTheDelayHoldsNoSlotOfTheFleet(t *testing.T) {
	e := newEngine(t, queueAndFleet)
	for range 12 {
		if v := decide(t, e, Reserve); !v.Allowed || v.Handoff(t.Context(), time.Minute) == "" {
			t.Fatalf("got %+v", v.Answer)
		}
	}
	if v := must(e.Decide(t.Context(), otherClient, Reserve)); !v.Allowed {
		t.Errorf("another client got %+v", v.Answer)
	}
}

func TestOneTokenSettlesTheEstimateAndTheSlotsOfTheTurn(t *testing.T) {
	onAFleet(t, `rules:
- {name: pace, algorithm: leaky_bucket, rate: 1/s, queue: 5}
- {name: tokens, algorithm: fixed_window, rate: 100/day, cost: 30}
- {name: slots, algorithm: concurrency, max: 1}`, func(t *testing.T, a, b *Engine, _ *remotetest.Node) {
		decide(t, a, Once)
		token := decide(t, a, Reserve|Wait).Handoff(t.Context(), time.Minute)
		time.Sleep(30 * time.Second)
		expect(t, b, Peek, "429 pace:6 tokens:40 slots:0:over_limit")
		must(0, b.Settle(t.Context(), token, Ending{Costs: map[string]int64{"tokens": 5}}))
		expect(t, b, Peek, "200 pace:6 tokens:65 slots:1")
	})
}

func TestADeadlineKeepsAChecksOwnLongestDelay(t *testing.T) {
	for _, test := range []struct {
		own, deadline   time.Duration
		allowed, misses bool
	}{
		{time.Hour, time.Hour, true, false},
		{time.Hour, time.Second, false, true},
		{time.Second, time.Hour, false, false},
	} {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			e := New(Config{Limiter: newLimiter(t, headgate.Config{})})
			checks := []headgate.Check{headgate.LeakyBucket("a", headgate.Per(1, time.Minute), 5).For("").WithMaxDelay(test.own)}
			ctx, cancel := context.WithTimeout(t.Context(), test.deadline)
			defer cancel()
			must(e.DecideChecks(ctx, checks, Track|Wait))
			if v := must(e.DecideChecks(ctx, checks, Track|Wait)); v.Allowed != test.allowed || v.Deciding.MissesDeadline != test.misses || ctx.Err() != nil {
				t.Errorf("%+v: got %+v", test, v.Answer)
			}
		})
	}
}

func TestObserversHearTheFinalVerdictOnce(t *testing.T) {
	type callerKey struct{}
	testenv.OnVirtualTime(t, func(t *testing.T) {
		var heard []string
		agent := ops.Local(t.Context())
		set := must(rules.Parse("policy.yaml", []byte(`rules:
- {name: pace, algorithm: leaky_bucket, rate: 1/s, queue: 5}
- {name: exempt, rate: 1/s, overrides: [{match: {ip: 192.0.2.2}, unlimited: true}]}`)))
		e := New(Config{Limiter: newLimiter(t, headgate.Config{}), Policy: rules.Fixed(set), Agent: agent, Observers: []Observer{
			func(ctx context.Context, v *Verdict) {
				heard = append(heard, fmt.Sprint(ctx.Value(callerKey{}), " ", v.Outcome(), " ", v.Reason, " ", v.Took))
			},
		}})
		send := func(name string, meanwhile func(hangUp func())) {
			ctx, hangUp := context.WithCancel(context.WithValue(t.Context(), callerKey{}, name))
			defer hangUp()
			defer time.AfterFunc(time.Second/2, func() { meanwhile(hangUp) }).Stop()
			must(e.Decide(ctx, otherClient, Once|Wait))
		}
		send("first", nil)
		send("second", func(func()) {})
		send("third", func(hangUp func()) { hangUp() })
		send("fourth", func(func()) {
			rule := set.Rule("exempt")
			subject := agent.Subject(ops.Counter{Rule: rule.Name, Keyspace: rule, Limit: rule.Limit})
			_, _, err := agent.Make(t.Context(), ops.Change{Kind: ops.Block, Rule: rule.Name, Subject: subject}, time.Hour)
			must(0, err)
		})
		if want := []string{"first admitted  0s", "second delayed  0s", "third refused canceled 0s", "fourth refused blocked 0s"}; !slices.Equal(heard, want) {
			t.Errorf("heard %q", heard)
		}
		total := map[string]int64{}
		for outcome, counts := range must(agent.Traffic(t.Context())).Rules[ops.Everything] {
			for _, count := range counts {
				total[outcome] += count
			}
		}
		if got := fmt.Sprint(total); got != "map[admitted:1 delayed:1 refused:1]" {
			t.Errorf("the console counts %s", got)
		}
	})
}
