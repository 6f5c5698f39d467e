package storetest

import (
	"bytes"
	"embed"
	"encoding/json"
	"io/fs"
	"testing"
	"time"
	_ "time/tzdata" // the vectors name time zones

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
)

// The vectors are decisions that were computed in exact fractions, apart from
// this code. Each case starts on an empty store. A retry_after_us of -1 stands
// for NeverFits.
//
//go:embed vectors/*.json
var vectorFiles embed.FS

type vectorCase struct {
	Name   string
	Limits map[string]vectorLimit
	Steps  []vectorStep
}

type vectorLimit struct {
	Name, Algorithm, Calendar, Timezone string
	Rate, Burst, Queue                  int64
	Period                              int64 `json:"period_us"`
}

type vectorStep struct {
	At        int64 `json:"at_us"`
	ChargedAt int64 `json:"charged_at_us"`
	Op        string
	Checks    []struct {
		Limit, Key string
		Cost       int64
	}
	Want []vectorAnswer
}

type vectorAnswer struct {
	Allowed    bool
	Remaining  int64
	RetryAfter int64 `json:"retry_after_us"`
	ResetAfter int64 `json:"reset_after_us"`
	Delay      int64 `json:"delay_us"`
}

func runVectors(t *testing.T, newStore NewStore) {
	names, err := fs.Glob(vectorFiles, "vectors/*.json")
	if err != nil || len(names) == 0 {
		t.Fatalf("no vectors: %v", err)
	}
	for _, name := range names {
		text, err := vectorFiles.ReadFile(name)
		must(t, err)
		var cases []vectorCase
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields()
		must(t, decoder.Decode(&cases))
		for _, c := range cases {
			t.Run(c.Name, func(t *testing.T) { c.run(t, newStore) })
		}
	}
}

func (c vectorCase) run(t *testing.T, newStore NewStore) {
	limiter, clock := NewLimiter(t, newStore(t))
	for i, step := range c.Steps {
		clock.Set(time.UnixMicro(step.At).Sub(Start))
		var checks []headgate.Check
		for _, check := range step.Checks {
			checks = append(checks, c.Limits[check.Limit].build(t).For(check.Key).WithCost(check.Cost))
		}
		got := step.run(t, limiter, checks)
		if len(got) != len(step.Want) {
			t.Fatalf("step %d: %d answers, want %d", i, len(got), len(step.Want))
		}
		for k, d := range got {
			answer := vectorAnswer{d.Allowed, d.Remaining, d.RetryAfter.Microseconds(), d.ResetAfter.Microseconds(), d.Delay.Microseconds()}
			if d.Reason == headgate.NeverFits && d.RetryAfter == 0 {
				answer.RetryAfter = -1
			}
			if answer != step.Want[k] || d.Err != nil {
				t.Fatalf("step %d (%s), check %d:\n got %+v, error %v\nwant %+v", i, step.Op, k, answer, d.Err, step.Want[k])
			}
		}
	}
}

func (s vectorStep) run(t *testing.T, limiter *headgate.Limiter, checks []headgate.Check) (answers []headgate.Decision) {
	ctx := t.Context()
	if s.Op == "allow" && len(checks) > 1 {
		_, answers = limiter.AllowAll(ctx, checks...)
		return answers
	}
	for _, c := range checks {
		switch s.Op {
		case "allow":
			answers = append(answers, limiter.AllowN(ctx, c.Limit(), c.Key(), c.Cost()))
		case "peek":
			answers = append(answers, limiter.Peek(ctx, c.Limit(), c.Key(), c.Cost()))
		case "charge":
			must(t, limiter.Charge(ctx, c.Limit(), c.Key(), c.Cost()))
		case "refund":
			must(t, limiter.Refund(ctx, c.Limit(), c.Key(), c.Cost(), time.UnixMicro(s.ChargedAt)))
		case "reset":
			must(t, limiter.Reset(ctx, c.Limit(), c.Key()))
		default:
			t.Fatalf("unknown operation %q", s.Op)
		}
	}
	return answers
}

func (v vectorLimit) build(t *testing.T) headgate.Limit {
	rate := headgate.Per(v.Rate, time.Duration(v.Period)*time.Microsecond)
	if v.Calendar != "" {
		zone, err := time.LoadLocation(v.Timezone)
		must(t, err)
		units := map[string]headgate.CalendarUnit{"day": headgate.Day, "week": headgate.Week, "month": headgate.Month}
		rate = headgate.PerCalendar(v.Rate, units[v.Calendar], zone)
	}
	limit, err := limits.Build(v.Algorithm, v.Name, rate, v.Burst, v.Queue)
	must(t, err)
	return limit
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
