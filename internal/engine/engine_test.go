package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/shed"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func stoppedClock() time.Time { return time.Unix(1_800_000_000, 0) }

func newLimiter(t *testing.T, config headgate.Config) *headgate.Limiter {
	l := headgate.New(config)
	t.Cleanup(func() { l.Close() })
	return l
}

func engineOn(l *headgate.Limiter, text string) *Engine {
	return New(Config{Limiter: l, Policy: rules.Fixed(must(rules.Parse("policy.yaml", []byte(text))))})
}

func newEngine(t *testing.T, text string) *Engine {
	return engineOn(newLimiter(t, headgate.Config{Clock: stoppedClock}), text)
}

// summary reads "STATUS RULE:REMAINING…", with the reason of a rule that refuses.
func summary(v *Verdict) string {
	text := fmt.Sprint(v.Status())
	for _, r := range v.Rules {
		text += strings.TrimSuffix(fmt.Sprintf(" %s:%d:%s", r.Rule.Name, r.Remaining, r.Reason), ":")
	}
	return text
}

func expect(t *testing.T, e *Engine, intent Intent, want string) *Verdict {
	t.Helper()
	v := must(e.Decide(t.Context(), &rules.Request{IP: rules.ParseAddr("192.0.2.1")}, intent))
	if got := summary(v); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	return v
}

func wantField(t *testing.T, err error, field string) {
	t.Helper()
	if e, ok := errors.AsType[*rules.RequestError](err); !ok || e.Field != field {
		t.Errorf("got %v, want an error in %s", err, field)
	}
}

func TestPeekChargesAndBlocksNothing(t *testing.T) {
	e := newEngine(t, "rules: [{name: a, rate: 1/s, block_for: 1h}, {name: b, algorithm: concurrency, max: 3}]")
	expect(t, e, Peek, "200 a:1 b:3")
	if v := expect(t, e, Once, "200 a:0"); len(v.Skipped) != 1 || v.NeedsFinish() {
		t.Errorf("Once must pass over the concurrency rule: %+v", v.Skipped)
	}
	for range 2 {
		expect(t, e, Peek, "429 a:0:over_limit b:3")
	}
	expect(t, e, Once, "429 a:0:over_limit")
	expect(t, e, Peek, "429 a:0:blocked b:3")
}

func TestShadowRulesAreCountedAndObserved(t *testing.T) {
	e := newEngine(t, "rules: [{name: a, rate: 2/s}, {name: s, rate: 1/s, mode: shadow}]")
	var seen []string
	e.config.Observers = []Observer{func(_ context.Context, v *Verdict) { seen = append(seen, v.Name+" "+summary(v)) }}
	for _, intent := range []Intent{Peek, Once, Track, Once} {
		must(e.Decide(t.Context(), &rules.Request{}, intent))
	}
	if want := []string{"a 200 a:1 s:0", "a 200 a:0 s:0:over_limit", "a 429 a:0:over_limit s:0:over_limit"}; !slices.Equal(seen, want) {
		t.Errorf("observed %q", seen)
	}
}

func TestNoSlotsPassesOverConcurrencyRules(t *testing.T) {
	e := newEngine(t, "rules: [{name: a, algorithm: concurrency, max: 0}, {name: b, rate: 5/s}]")
	e.config.NoSlots = true
	expect(t, e, Track, "200 b:4")
}

func TestOnceCountsEveryAttempt(t *testing.T) {
	e := newEngine(t, "rules: [{name: a, rate: 2/s, count_status: 401, block_for: 1h}]")
	expect(t, e, Once, "200 a:1")
	expect(t, e, Once, "200 a:0")
	expect(t, e, Once, "429 a:0:blocked")
}

func TestDecideKey(t *testing.T) {
	e := newEngine(t, `rules:
- {name: a, key: ip, rate: 10/s, cost: 2}
- {name: slots, match: {path: /x}, algorithm: concurrency, max: 1}`)
	ctx, key := t.Context(), []string{"192.0.2.1:80"}
	if got := summary(must(e.DecideKey(ctx, "a", key, &rules.Request{Cost: new(int64(5))}, Once))); got != "200 a:5" {
		t.Errorf("got %s", got)
	}
	expect(t, e, Once, "200 a:3")

	_, err := e.DecideKey(ctx, "a", key, &rules.Request{Cost: new(int64(-1))}, Once)
	wantField(t, err, "cost")
	_, err = e.DecideKey(ctx, "slots", nil, &rules.Request{}, Once)
	wantField(t, err, "reserve")
	wantField(t, e.Block(ctx, "b", key, time.Minute), "rule")
	wantField(t, e.Block(ctx, "a", nil, time.Minute), "key")

	if err := e.Block(ctx, "a", key, time.Minute); err != nil {
		t.Fatal(err)
	}
	if v := expect(t, e, Once, "429 a:0:blocked"); v.RetryAfter != time.Minute {
		t.Errorf("retry after %v", v.RetryAfter)
	}
}

func TestTooManyRulesForOneRequest(t *testing.T) {
	policy := func(enforced, shadow int) string {
		text := "rules:"
		for i := range enforced + shadow {
			text += fmt.Sprintf("\n- {name: r%d, rate: 1/s, match: {ip: 192.0.2.1}, mode: %s}", i, rules.Modes[min(i/enforced, 1)])
		}
		return text
	}
	r := &rules.Request{IP: rules.ParseAddr("192.0.2.1")}
	if v := must(newEngine(t, policy(63, 3)).Decide(t.Context(), r, Once)); !v.Allowed || len(v.Rules) != 64 || len(v.Skipped) != 2 {
		t.Errorf("%d rules applied and %d were passed over", len(v.Rules), len(v.Skipped))
	}
	if _, err := newEngine(t, policy(65, 0)).Decide(t.Context(), r, Once); err == nil || !strings.Contains(err.Error(), "at most 64") {
		t.Errorf("got %v", err)
	}
}

func TestFleetShedderModes(t *testing.T) {
	for mode, want := range map[string]string{
		"enforce": "503 [{fleet_shedder false}]", "shadow": "200 [{fleet_shedder true}]", "off": "200 []",
	} {
		e := newEngine(t, "shedders: {fleet: {capacity: 1, reserved: 0, mode: "+mode+"}}")
		expect(t, e, Reserve, "200")
		if v := must(e.Decide(t.Context(), &rules.Request{}, Track)); fmt.Sprint(v.Status(), " ", v.Sheds) != want {
			t.Errorf("%s: got %d %v", mode, v.Status(), v.Sheds)
		}
		expect(t, e, Once, "200")
		e.config.NoSlots = true
		expect(t, e, Track, "200")
	}
}

func TestWorkerShedderSurvivesAReload(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "policy.yaml")
		write := func(mode string) string {
			text := "{rules: [{name: a, rate: 0/s, match: {path: /no}}], shedders: {worker: {capacity: 1, ramp: 10s, mode: " + mode + "}}}"
			return must(path, os.WriteFile(path, []byte(text), 0o600))
		}
		live := must(rules.Open(write("shadow")))
		e := New(Config{Limiter: newLimiter(t, headgate.Config{}), Policy: live})

		must(e.Decide(t.Context(), &rules.Request{Path: "/no"}, Track))
		time.Sleep(time.Minute)
		if e.Shedding(shed.Low) != 0 {
			t.Error("a refused request is still counted as in flight")
		}
		busy := expect(t, e, Track, "200")
		time.Sleep(time.Minute)
		if v := expect(t, e, Track, "200"); !slices.Equal(v.Sheds, []Shed{{WorkerShedder, true}}) {
			t.Errorf("in shadow mode: %v", v.Sheds)
		}
		must(write("enforce"), live.Reload())
		expect(t, e, Track, "503")

		must(0, busy.Finish(t.Context(), Ending{}))
		time.Sleep(time.Minute)
		expect(t, e, Track, "200")
	})
}
