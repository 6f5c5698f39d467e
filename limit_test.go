package headgate_test

import (
	"errors"
	"go/build"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
)

func TestParseRate(t *testing.T) {
	for text, want := range map[string]string{
		"100/min": "100/min", "100 per minute": "100/min", " 100 PER  Minute ": "100/min", "100/m": "100/min", "100 / 60s": "100/min",
		"5/15m": "5/15m", "5 per 15 minutes": "5/15m", "10r/s": "10/s", "10 requests per second": "10/s", "10req/sec": "10/s",
		"1_000_000/month": "1000000/month", "3/Day": "3/day", "3/1 week": "3/week", "3/24h": "3/1d", "3/2 weeks": "3/14d",
		"0/s": "0/s", "1/1h30m": "1/90m", "1/1.5s": "1/1500ms", "2/1500us": "2/1.5ms", "1/year": "1/365d", "7/ms": "7/ms",
	} {
		if rate, err := headgate.ParseRate(text); err != nil || rate.String() != want {
			t.Errorf("ParseRate(%q) = %v, %v; want %s", text, rate, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "rate:", "100": "rate:", "-1/s": "rate:", "1.7/s": "17/10s", "1,000/min": "1_000", "1e3/s": "rate:", "/s": "rate:",
		"1000000000000001/s": "1000000000000000", "99999999999999999999/s": "1000000000000000", strings.Repeat("1", 1<<20): "100 bytes",
		"1/0s": "period:", "1/-1s": "period:", "1/367d": "366 days", "1/99999999999999999999d": "366 days", "1/10us": "1ms",
		"1/fortnight": "period:", "1/3 months": "90d", "1/": "period:", "1/60": "period:",
	} {
		if _, err := headgate.ParseRate(text); !errors.Is(err, headgate.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseRate(%.30q): %v; want an error with %q", text, err, want)
		}
	}
}

func FuzzParseRate(f *testing.F) {
	for _, seed := range []string{"100/min", "5 per 15 minutes", "1_000/month", "1/1.5ms", "1.7/s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rate, err := headgate.ParseRate(text)
		if err != nil {
			if !errors.Is(err, headgate.ErrInvalid) {
				t.Fatalf("error %v is not ErrInvalid", err)
			}
			return
		}
		if again, err := headgate.ParseRate(rate.String()); err != nil || again != rate {
			t.Fatalf("%q reads as %v, which reads as %v, %v", text, rate, again, err)
		}
		if err := headgate.FixedWindow("a", rate).Validate(); err != nil {
			t.Fatal(err)
		}
	})
}

func TestParsedDaysFollowTheCalendarOnlyInAFixedWindow(t *testing.T) {
	zone := time.FixedZone("east", 3600)
	rate, _ := headgate.ParseRate("10/day")
	if unit, in := headgate.FixedWindow("a", rate.In(zone)).Rate().Calendar(); unit != headgate.Day || in != zone {
		t.Errorf("fixed window: %v in %v", unit, in)
	}
	if got := headgate.SlidingLog("a", rate).Rate(); got != headgate.Per(10, 24*time.Hour) {
		t.Errorf("sliding log: %v", got)
	}
	rate, _ = headgate.ParseRate("10/month")
	if err := headgate.SlidingLog("a", rate).Validate(); err == nil || !strings.Contains(err.Error(), "10/30d") {
		t.Errorf("a month outside a fixed window: %v", err)
	}
}

func TestInvalidLimitsNameTheirField(t *testing.T) {
	perSecond := headgate.Per(1, time.Second)
	limiter := newLimiter(t, headgate.Config{})
	for field, limits := range map[string][]headgate.Limit{
		"limit": {{}, headgate.Limit{}.WithFailureMode(headgate.FailOpen)},
		"name":  {headgate.FixedWindow("", perSecond), headgate.FixedWindow("a b", perSecond), headgate.FixedWindow(strings.Repeat("a", 129), perSecond)},
		"rate": {
			headgate.FixedWindow("a", headgate.Per(-1, time.Second)), headgate.FixedWindow("a", headgate.Per(1e15+1, time.Second)),
			headgate.SlidingLog("a", headgate.Per(1e7+1, time.Second)),
		},
		"period": {
			headgate.FixedWindow("a", headgate.Rate{}), headgate.FixedWindow("a", headgate.Per(1, time.Millisecond+1)),
			headgate.FixedWindow("a", headgate.Per(1, 367*24*time.Hour)), headgate.FixedWindow("a", headgate.PerCalendar(1, 9, nil)),
			headgate.TokenBucket("a", headgate.PerCalendar(1, headgate.Day, nil), 1),
		},
		"burst":      {headgate.TokenBucket("a", perSecond, 0), headgate.TokenBucket("a", headgate.Per(1, 366*24*time.Hour), 101)},
		"queue":      {headgate.LeakyBucket("a", perSecond, -1), headgate.LeakyBucket("a", perSecond, 1e15)},
		"max":        {headgate.Concurrency("a", -1)},
		"lease":      {headgate.Concurrency("a", 1).WithLease(0)},
		"on_failure": {headgate.FixedWindow("a", perSecond).WithFailureMode(9)},
	} {
		for _, limit := range limits {
			d := limiter.Allow(t.Context(), limit, "k")
			if invalid, ok := errors.AsType[*headgate.InvalidError](d.Err); !ok || invalid.Field != field || d.Reason != headgate.Invalid || d.Allowed {
				t.Errorf("%v: %+v; want %s named", limit, d, field)
			}
		}
	}
}

func TestImportsOnlyTheStandardLibrary(t *testing.T) {
	const module = "github.com/headgate/headgate/"
	for folders := []string{"."}; len(folders) > 0; folders = folders[1:] {
		pkg, err := build.ImportDir(folders[0], 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, path := range pkg.Imports {
			if strings.HasPrefix(path, module+"internal/") {
				folders = append(folders, strings.TrimPrefix(path, module))
			} else if strings.Contains(path, ".") {
				t.Errorf("%s imports %s", folders[0], path)
			}
		}
	}
}
