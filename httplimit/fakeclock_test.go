package httplimit_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

func TestTheQuotaRenewsAtMidnight(t *testing.T) {
	var now atomic.Int64 // the limiter may read the clock from other goroutines
	now.Store(time.Date(2027, time.March, 1, 23, 0, 0, 0, time.UTC).UnixNano())
	limiter := headgate.New(headgate.Config{Clock: func() time.Time { return time.Unix(0, now.Load()) }})
	defer limiter.Close()

	daily := headgate.FixedWindow("daily", headgate.PerCalendar(250, headgate.Day, time.UTC))
	limiter.AllowN(t.Context(), daily, "acme", 250)
	if d := limiter.Allow(t.Context(), daily, "acme"); d.Allowed || d.RetryAfter != time.Hour {
		t.Fatalf("with the quota spent: %+v", d)
	}
	now.Add(int64(time.Hour))
	if d := limiter.Allow(t.Context(), daily, "acme"); !d.Allowed {
		t.Fatalf("at midnight: %+v", d)
	}
}

func TestTheLockoutEndsAfter15Minutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := policy.Load("../examples/policies/login.yaml")
		if err != nil {
			t.Fatal(err)
		}
		limiter := headgate.New(headgate.Config{})
		defer limiter.Close()
		handler := httplimit.Policy(limiter, p)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusUnauthorized) // every password is wrong
		}))
		login := func(want int) {
			t.Helper()
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/login", nil))
			if response.Code != want {
				t.Fatalf("got %d, want %d", response.Code, want)
			}
		}

		for range 5 {
			login(http.StatusUnauthorized)
		}
		time.Sleep(15*time.Minute - time.Second) // takes no real time
		login(http.StatusTooManyRequests)
		time.Sleep(time.Second)
		login(http.StatusUnauthorized)
	})
}

func TestTheFakeClockRecipeQuotesTheseTests(t *testing.T) {
	testenv.Quotes(t, "docs/recipes/fake-clock.md", "go", "httplimit/fakeclock_test.go")
}
