package engine

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/meter"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
)

// A bubble's clock starts on 1 January 2000.
const (
	day          = 24 * time.Hour
	meteredMonth = "{name: m, key: attr.tenant, algorithm: fixed_window, rate: 100/month, anchor: attr.since, meter: true"
)

func tenant(since string, cost int64) *rules.Request {
	return &rules.Request{Attrs: map[string]string{"tenant": "acme", "since": since}, Cost: &cost}
}

// wantTotals takes each window as "MM-DD MM-DD USED".
func wantTotals(t *testing.T, e *Engine, want ...string) {
	t.Helper()
	var got []string
	query := meter.Query{Series: SeriesOf(e.Policy().Rule("m").Limit), Zone: time.UTC, Windows: meter.All}
	must(0, meter.Of(e.Limiter()).Read(t.Context(), query, func(total meter.Total) bool {
		start, end := WindowIn(headgate.Limit{}, total.Window)
		got = append(got, fmt.Sprint(start.Format("01-02 "), end.Format("01-02 "), total.Used))
		return true
	}))
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("got totals %q, want %q", got, want)
	}
}

// onEachKindOfStore runs on virtual time.
func onEachKindOfStore(t *testing.T, policy string, test func(t *testing.T, e *Engine)) {
	for name, db := range map[string]*remotetest.Database{"memory": nil, "shared": {}, "by key": {ByKey: true}} {
		t.Run(name, func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				var config headgate.Config
				if db != nil {
					config.Store = db.NewNode(t, nil)
				}
				test(t, engineOn(newLimiter(t, config), policy))
			})
		})
	}
}

func TestOnlyAdmittedRequestsAreMetered(t *testing.T) {
	policy := "rules: [" + meteredMonth + ", soft: true, count_status: 2xx}, {name: other, algorithm: fixed_window, rate: 4/day, cost: 1}]"
	onEachKindOfStore(t, policy, func(t *testing.T, e *Engine) {
		ctx := t.Context()
		must(e.Decide(ctx, tenant("", 1), Peek))
		must(e.Decide(ctx, tenant("", 2), Once))
		must(0, must(e.Decide(ctx, tenant("", 4), Track)).Finish(ctx, Ending{Status: 200}))
		must(0, must(e.Decide(ctx, tenant("", 8), Track)).Finish(ctx, Ending{Status: 500}))
		preflight := tenant("", 16)
		preflight.Method, preflight.Header = "OPTIONS", http.Header{"Origin": {"https://a.example"}, "Access-Control-Request-Method": {"PUT"}}
		must(e.Decide(ctx, preflight, Once))
		must(e.Decide(ctx, tenant("", 200), Once))
		if must(e.Decide(ctx, tenant("", 32), Once)).Allowed {
			t.Error("the other rule did not refuse")
		}
		must(0, e.Limiter().Reset(ctx, e.Policy().Rule("m").Limit, "acme"))
		wantTotals(t, e, "01-01 02-01 206")
	})
}

func TestARequestThatLeavesItsQueueIsNotMetered(t *testing.T) {
	onEachKindOfStore(t, "rules: ["+meteredMonth+"}, {name: pace, algorithm: leaky_bucket, rate: 1/s, queue: 5, cost: 1}]", func(t *testing.T, e *Engine) {
		must(e.Decide(t.Context(), tenant("", 1), Once|Wait))
		must(e.Decide(t.Context(), tenant("", 2), Once|Wait))
		ctx, leave := context.WithCancel(t.Context())
		time.AfterFunc(time.Second/2, leave)
		must(e.Decide(ctx, tenant("", 4), Once|Wait))
		wantTotals(t, e, "01-01 02-01 3")
	})
}

// steppedEngine is on a clock that moves only when told to, so days pass without heartbeats.
func steppedEngine(t *testing.T, config headgate.Config, policy string) (e *Engine, advance func(time.Duration)) {
	var ahead atomic.Int64
	config.Clock = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	return engineOn(newLimiter(t, config), policy), func(d time.Duration) { ahead.Add(int64(d)) }
}

func TestASettlementAfterTheEdgeRefundsTheOldWindowAndChargesTheNew(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		e, advance := steppedEngine(t, headgate.Config{Store: new(remotetest.Database).NewNode(t, nil)}, "rules: ["+meteredMonth+"}]")
		ctx := t.Context()
		reserve := func(since string) string { return must(e.Decide(ctx, tenant(since, 30), Reserve)).Handoff(ctx, 30*day) }
		more, less := reserve("15"), reserve("20") // the second is in the window of the first
		advance(15 * day)
		must(e.Decide(ctx, tenant("20", 1), Once))
		for _, token := range []string{less, more} {
			end := Ending{Costs: map[string]int64{"m": map[string]int64{less: 10, more: 35}[token]}}
			must(0, e.Settle(ctx, token, end))
			if err := e.Settle(ctx, token, end); !errors.Is(err, headgate.ErrSettled) {
				t.Errorf("a repeat: %v", err)
			}
		}
		if used := must(e.Decide(ctx, tenant("20", 1), Peek)).Rules[0].Used; used != 6 {
			t.Errorf("the new window has used %d, want 6", used)
		}
		wantTotals(t, e, "12-15 01-15 40", "12-20 01-20 6")
	})
}

func TestWhatIsAdmittedInAnOutageGoesToItsOwnWindow(t *testing.T) {
	for _, mode := range []headgate.FailureMode{headgate.FailLocal, headgate.FailOpen} {
		for _, faults := range []remotetest.Faults{{Down: true}, {LoseReplies: true}, {LoseRequests: true}} {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				store := new(remotetest.Database).NewNode(t, nil)
				e, advance := steppedEngine(t, headgate.Config{Store: store, OnFailure: mode}, "rules: ["+meteredMonth+", count_status: 2xx}]")
				ctx := t.Context()
				served := must(e.Decide(ctx, tenant("15", 1), Track))
				failed := must(e.Decide(ctx, tenant("15", 2), Track))
				store.Set(faults)
				_ = served.Finish(ctx, Ending{Costs: map[string]int64{"m": 5}})
				_ = failed.Finish(ctx, Ending{Status: 500})
				must(e.Decide(ctx, tenant("20", 10), Once)) // the node knows the window that is in use
				advance(15 * day)
				must(0, must(e.Decide(ctx, tenant("20", 40), Track)).Finish(ctx, Ending{Costs: map[string]int64{"m": 20}}))
				advance(10 * day)
				time.Sleep(10 * time.Second)
				store.Set(remotetest.Faults{})
				time.Sleep(10 * time.Second)
				wantTotals(t, e, "12-15 01-15 15", "12-20 01-20 20")
			})
		}
	}
}

func TestWriteBackKeepsTheAnchor(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		store := new(remotetest.Database).NewNode(t, nil)
		e, advance := steppedEngine(t, headgate.Config{Store: store}, "rules: ["+meteredMonth+", soft: true}]")
		store.Set(remotetest.Faults{Down: true})
		must(e.Decide(t.Context(), tenant("15", 7), Once))
		advance(20 * day)
		must(e.Decide(t.Context(), tenant("15", 150), Once))
		advance(20 * day)
		store.Set(remotetest.Faults{})
		time.Sleep(5 * time.Second)
		r := must(e.Decide(t.Context(), tenant("", 1), Peek)).Rules[0]
		if start, _ := r.Window(); r.Degraded || r.Overage() != 50 || start.Format("01-02") != "01-15" {
			t.Errorf("from %v: %+v", start, r.Answer)
		}
	})
}

func TestAnUnlimitedKeyIsMeteredAtItsCost(t *testing.T) {
	onEachKindOfStore(t, "rules: ["+meteredMonth+", overrides: {match: {attr.tenant: acme}, unlimited: true}}]", func(t *testing.T, e *Engine) {
		v := must(e.DecideKey(t.Context(), "m", []string{"acme"}, tenant("", 500), Once))
		if !v.Allowed || v.Deciding != nil || strings.Contains(summary(v), "over") {
			t.Errorf("got %s", summary(v))
		}
		wantTotals(t, e, "01-01 02-01 500")
	})
}

func TestATolerantRuleIsMeteredExactly(t *testing.T) {
	policy := "rules: [" + strings.Replace(meteredMonth, "100/", "10000/", 1) + ", tolerance: 10%, soft: true, count_status: 2xx}]"
	onEachKindOfStore(t, policy, func(t *testing.T, e *Engine) {
		time.Sleep(time.Second) // for the node to learn the size of the fleet
		ctx, want := t.Context(), int64(0)
		for i := range int64(600) {
			v := must(e.Decide(ctx, tenant("15", 20), Track))
			if v.Used < want+20 {
				t.Fatalf("request %d: used %d, after %d", i, v.Used, want)
			}
			must(0, v.Finish(ctx, Ending{Costs: map[string]int64{"m": i % 41}}))
			want += i % 41
			time.Sleep(10 * time.Millisecond)
		}
		wantTotals(t, e, fmt.Sprint("12-15 01-15 ", want))
		time.Sleep(time.Second)
		if got := must(e.Decide(ctx, tenant("15", 0), Peek)).Used; got != want {
			t.Errorf("the counter has %d, want %d", got, want)
		}
	})
}

func TestASettlementThatGetsNoAnswerIsMeteredOnce(t *testing.T) {
	const policy = "rules: [" + meteredMonth + "}]"
	for _, faults := range []remotetest.Faults{{LoseReplies: true}, {LoseRequests: true}, {Down: true}, {RoundTrip: 150 * time.Millisecond}} {
		for _, byKey := range []bool{false, true} {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				db, ctx := &remotetest.Database{ByKey: byKey}, t.Context()
				store := db.NewNode(t, nil)
				first, second := engineOn(newLimiter(t, headgate.Config{Store: store}), policy), engineOn(newLimiter(t, headgate.Config{Store: db.NewNode(t, nil)}), policy)
				token, end := must(first.Decide(ctx, tenant("", 90), Reserve)).Handoff(ctx, time.Hour), Ending{Costs: map[string]int64{"m": 7}}
				store.Set(faults)
				if err := first.Settle(ctx, token, end); !errors.Is(err, headgate.ErrStoreDown) {
					t.Fatalf("%+v: %v", faults, err)
				}
				if err := second.Settle(ctx, token, end); err != nil && !errors.Is(err, headgate.ErrSettled) {
					t.Fatalf("%+v, on another node: %v", faults, err)
				}
				time.Sleep(time.Minute)
				store.Set(remotetest.Faults{})
				time.Sleep(20 * time.Second)
				wantTotals(t, second, "01-01 02-01 7")
			})
		}
	}
}

func TestAClaimThatIsNoAnchorIsLoggedAndLocksNobodyOut(t *testing.T) {
	secret, file := strings.Repeat("s", 32), filepath.Join(t.TempDir(), "secret")
	must(0, os.WriteFile(file, []byte(secret), 0o600))
	policy := fmt.Sprintf("jwt: {secret_file: %q}\nrules: [{name: m, key: jwt.sub, algorithm: fixed_window, rate: 9/month, anchor: jwt.since, meter: true}]", file)
	var log strings.Builder
	e := New(Config{
		Limiter: newLimiter(t, headgate.Config{Clock: stoppedClock}), Log: slog.New(slog.NewTextHandler(&log, nil)),
		Policy: rules.Fixed(must(rules.Parse("policy.yaml", []byte(policy)))),
	})
	for sub, since := range map[string]any{"first-customer": "3/4/2026", "other-customer": 1773567000} {
		encode := base64.RawURLEncoding.EncodeToString
		token := encode([]byte(`{"alg":"HS256"}`)) + "." + encode(must(json.Marshal(map[string]any{"sub": sub, "since": since, "exp": 1 << 33})))
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write([]byte(token))
		must(e.Decide(t.Context(), &rules.Request{Header: http.Header{"Authorization": {"Bearer " + token + "." + encode(mac.Sum(nil))}}}, Once))
	}
	wantTotals(t, e, "01-01 02-01 1", "12-15 01-15 1")
	if got := log.String(); strings.Count(got, "jwt.since does not show which number is the day") != 1 || strings.Contains(got, "customer") {
		t.Errorf("logged %s", got)
	}
}
