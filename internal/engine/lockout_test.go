package engine

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
)

const (
	timeout     = 100 * time.Millisecond
	loginPolicy = "rules: [{name: login, key: ip, algorithm: sliding_log, rate: 5/15min, count_status: 401, block_for: 15m}]"
)

var (
	healthy = remotetest.Faults{}
	stalled = remotetest.Faults{LoseRequests: true}
	slow    = remotetest.Faults{RoundTrip: 70 * time.Millisecond}
)

// onAFleet gives test two of three nodes on virtual time, and the first one's connection.
func onAFleet(t *testing.T, policy string, test func(t *testing.T, a, b *Engine, link *remotetest.Node)) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for calls that outlast the store
		var db remotetest.Database
		node := func(link *remotetest.Node) *Engine {
			return engineOn(newLimiter(t, headgate.Config{Store: link, Nodes: 3, Timeout: timeout}), policy)
		}
		link := db.NewNode(t, nil)
		a, b := node(link), node(db.NewNode(t, nil))
		synctest.Wait()
		test(t, a, b, link)
	})
}

func withinOneTimeout(t *testing.T, work func()) {
	t.Helper()
	start := time.Now()
	if work(); time.Since(start) > timeout {
		t.Errorf("took %v", time.Since(start))
	}
}

func decide(t *testing.T, e *Engine, intent Intent) *Verdict {
	return must(e.Decide(t.Context(), &rules.Request{IP: rules.ParseAddr("192.0.2.1")}, intent))
}

func TestAStallLocksNobodyOutOfTheFleet(t *testing.T) {
	for name, test := range map[string]struct {
		policy  string
		attempt func(t *testing.T, a *Engine, stall func())
	}{
		"as a wrong password ends": {loginPolicy, func(t *testing.T, a *Engine, stall func()) {
			v := decide(t, a, Track)
			stall()
			withinOneTimeout(t, func() { _ = v.Finish(t.Context(), Ending{Status: 401}) })
		}},
		"under forward-auth": {loginPolicy, func(t *testing.T, a *Engine, stall func()) {
			stall()
			withinOneTimeout(t, func() { decide(t, a, Once) })
		}},
		"at a refusal by the share": {"rules: [{name: a, key: ip, rate: 30/hour, cost: 10, block_for: 1h}]", func(t *testing.T, a *Engine, stall func()) {
			stall()
			go decide(t, a, Once)
			time.Sleep(time.Millisecond)
			withinOneTimeout(t, func() {
				if v := decide(t, a, Once); !v.Degraded || v.RetryAfter != time.Hour {
					t.Errorf("the node itself must lock the key out: %+v", v.Answer)
				}
			})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onAFleet(t, test.policy, func(t *testing.T, a, b *Engine, link *remotetest.Node) {
				test.attempt(t, a, func() {
					link.Set(stalled)
					time.AfterFunc(timeout/2, func() { link.Set(healthy) }) // the next call would get through
				})
				time.Sleep(30 * time.Second)
				for _, e := range []*Engine{a, b} {
					if v := decide(t, e, Peek); !v.Allowed || v.Degraded {
						t.Errorf("after the stall: %+v", v.Answer)
					}
				}
			})
		})
	}
}

func TestASlowStoreDegradesNothingAndLosesNoLockout(t *testing.T) {
	for name, test := range map[string]struct {
		policy   string
		intent   Intent
		attempts int
	}{
		"a refusal":    {"rules: [{name: login, key: ip, rate: 5/15min, block_for: 15m}]", Once, 6},
		"forward-auth": {loginPolicy, Once, 5},
		"the proxy":    {loginPolicy, Track, 5},
		"the API":      {loginPolicy, Reserve, 5},
	} {
		t.Run(name, func(t *testing.T) {
			onAFleet(t, test.policy, func(t *testing.T, a, b *Engine, link *remotetest.Node) {
				link.Set(slow)
				for i := range test.attempts {
					var v *Verdict
					withinOneTimeout(t, func() { v = decide(t, a, test.intent) })
					if v.Degraded || v.Allowed != (i < 5) || v.RetryAfter >= 15*time.Minute {
						t.Errorf("attempt %d, before any lockout is written: %+v", i+1, v.Answer)
					}
					if test.intent == Reserve {
						token := v.Handoff(t.Context(), time.Minute)
						withinOneTimeout(t, func() { must(0, a.Settle(t.Context(), token, Ending{Status: 401})) })
					}
					withinOneTimeout(t, func() { must(0, v.Finish(t.Context(), Ending{Status: 401})) })
					time.Sleep(time.Second)
				}
				expect(t, b, Peek, "429 login:0:blocked")
			})
		})
	}
}

func TestALockoutThatWasNotWrittenIsNotReported(t *testing.T) {
	onAFleet(t, "rules: [{name: a, key: ip, rate: 1/min, block_for: 1h}]", func(t *testing.T, a, _ *Engine, link *remotetest.Node) {
		decide(t, a, Once)
		link.Set(remotetest.Faults{RoundTrip: 10 * time.Millisecond})
		time.AfterFunc(time.Millisecond, func() { link.Set(remotetest.Faults{Down: true}) })
		if v := decide(t, a, Once); v.Reason != OverLimit || v.Degraded || v.RetryAfter > time.Minute {
			t.Errorf("got %+v", v.Answer)
		}
	})
}

func TestAttemptsCountWhenTheGroupIsFull(t *testing.T) {
	text := "rules:\n- {name: login, key: ip, rate: 1/min, count_status: 401, block_for: 1h}"
	for i := range rules.MaxApplied - 1 {
		text += "\n- {rate: 9/min, name: r" + time.Duration(i).String() + "}"
	}
	e := newEngine(t, text)
	if first, second := decide(t, e, Once), decide(t, e, Once); !first.Allowed || second.Reason != Blocked {
		t.Errorf("got %+v, then %+v", first.Answer, second.Answer)
	}
}
