package engine

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/filestore"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/pgstore"
	"github.com/headgate/headgate/redisstore"
)

const risingPolicy = "rules: [{name: a, key: ip, algorithm: sliding_log, rate: 3/min, block_for: [15m, 1h, 6h], forgive_after: 2h}]"

// flood sends 12 requests at once to the nodes in turn, and returns the length of the lockout that they earn.
func flood(t *testing.T, nodes ...*Engine) time.Duration {
	var senders sync.WaitGroup
	for i := range 12 {
		senders.Go(func() { decide(t, nodes[i%len(nodes)], Once) })
	}
	senders.Wait()
	return decide(t, nodes[0], Peek).RetryAfter.Round(time.Minute)
}

func TestLockoutsRiseOnEveryStore(t *testing.T) {
	quiet := slog.New(slog.DiscardHandler)
	for name, open := range map[string]func(*testing.T) []headgate.Store{
		"memory": func(*testing.T) []headgate.Store { return []headgate.Store{nil} },
		"a directory": func(t *testing.T) []headgate.Store {
			s := must(filestore.Open(t.TempDir(), filestore.Options{Logger: quiet}))
			t.Cleanup(func() { s.Close() })
			return []headgate.Store{s}
		},
		"Redis": func(t *testing.T) (stores []headgate.Store) {
			url := redistest.Start(t).URL()
			for range 2 {
				s := must(redisstore.Open(url, redisstore.Options{Logger: quiet}))
				t.Cleanup(func() { s.Close() })
				stores = append(stores, s)
			}
			return stores
		},
		"PostgreSQL": func(t *testing.T) (stores []headgate.Store) {
			url := pgtest.Start(t).URL()
			for range 2 {
				s := must(pgstore.Open(url, pgstore.Options{Logger: quiet}))
				t.Cleanup(func() { s.Close() })
				stores = append(stores, s)
			}
			return stores
		},
	} {
		t.Run(name, func(t *testing.T) {
			var elapsed atomic.Int64
			var nodes []*Engine
			start := time.Now().Truncate(time.Second)
			for _, s := range open(t) {
				clock := func() time.Time { return start.Add(time.Duration(elapsed.Load())) }
				nodes = append(nodes, engineOn(newLimiter(t, headgate.Config{Store: s, Clock: clock, Timeout: time.Minute, OnFailure: headgate.FailClosed}), risingPolicy))
			}
			for i, step := range []struct{ after, want time.Duration }{
				{0, 15 * time.Minute},
				{15 * time.Minute, time.Hour},
				{3*time.Hour - time.Second, 6 * time.Hour},
				{6 * time.Hour, 6 * time.Hour},
				{8 * time.Hour, 15 * time.Minute},
				{time.Hour, time.Hour},
			} {
				elapsed.Add(int64(step.after))
				if got := flood(t, nodes...); got != step.want {
					t.Fatalf("lockout %d lasts %v, want %v", i+1, got, step.want)
				}
			}
		})
	}
}

func TestTheFirstRefusalTellsTheLengthOfItsLockout(t *testing.T) {
	onAFleet(t, risingPolicy, func(t *testing.T, a, b *Engine, _ *remotetest.Node) {
		var last time.Duration
		for i, want := range []time.Duration{15 * time.Minute, time.Hour, 6 * time.Hour} {
			time.Sleep(last)
			e := []*Engine{a, b}[i%2]
			for range 3 {
				decide(t, e, Once)
			}
			if v := decide(t, e, Once); v.RetryAfter != want {
				t.Errorf("got %+v, want %v", v.Answer, want)
			}
			last = want
		}
	})
}

func TestLockoutsRiseAcrossAFleetUnderATolerance(t *testing.T) {
	onAFleet(t, "rules: [{name: a, key: ip, rate: 100/min, tolerance: 10%, block_for: [15m, 1h]}]", func(t *testing.T, a, b *Engine, _ *remotetest.Node) {
		for i, want := range []time.Duration{15 * time.Minute, time.Hour} {
			e := []*Engine{a, b}[i]
			v := decide(t, e, Once)
			for v.Allowed {
				v = decide(t, e, Once)
			}
			if v.RetryAfter != want {
				t.Errorf("got %+v, want %v", v.Answer, want)
			}
			time.Sleep(want)
		}
	})
}

func TestALockoutInAnOutageRisesOnItsNodeAlone(t *testing.T) {
	onAFleet(t, risingPolicy, func(t *testing.T, a, b *Engine, link *remotetest.Node) {
		time.Sleep(flood(t, a))
		link.Set(remotetest.Faults{Down: true})
		if got := flood(t, a); got != time.Hour {
			t.Errorf("in the outage, after one lockout that the node saw: %v", got)
		}
		link.Set(healthy)
		time.Sleep(5 * time.Minute)
		if got := flood(t, a, b); got != time.Hour {
			t.Errorf("the fleet's second lockout lasts %v", got)
		}
	})
}
