package httplimit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/testenv"
)

const vendorGap = 100 * time.Millisecond

var vendorLimit = headgate.LeakyBucket("vendor", headgate.Per(1, vendorGap), 100)

// A mockVendor notes when requests arrive, and answers one of them with a 429.
type mockVendor struct {
	refuse  int // counted from 1
	refusal http.Header

	mu       sync.Mutex
	arrivals []time.Time
}

func (v *mockVendor) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.arrivals = append(v.arrivals, time.Now()); len(v.arrivals) == v.refuse {
		for name, values := range v.refusal {
			w.Header()[name] = values
		}
		w.WriteHeader(http.StatusTooManyRequests)
	}
}

func (v *mockVendor) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	v.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}

func callVendor(ctx context.Context, transport http.RoundTripper, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func TestTransportPacesFortyWorkers(t *testing.T) {
	for _, limit := range []headgate.Limit{
		vendorLimit,
		headgate.LeakyBucket("short-queue", headgate.Per(10, time.Second), 3),
		headgate.TokenBucket("no-burst", headgate.Per(10, time.Second), 1),
	} {
		t.Run(limit.Name(), func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				limiter := headgate.New(headgate.Config{})
				defer limiter.Close()
				vendor := &mockVendor{refuse: 90, refusal: http.Header{"Retry-After": {"7"}}}
				work := func() {
					var workers sync.WaitGroup
					for range 40 {
						transport := &httplimit.Transport{Limiter: limiter, Limit: limit, Base: vendor}
						workers.Go(func() {
							for range 2 {
								if err := callVendor(t.Context(), transport, "http://vendor.test"); err != nil {
									t.Error(err)
								}
							}
						})
					}
					workers.Wait()
				}
				work()
				time.Sleep(time.Minute)
				work()

				if len(vendor.arrivals) != 160 {
					t.Fatalf("%d requests arrived, want 160", len(vendor.arrivals))
				}
				for i := 1; i < len(vendor.arrivals); i++ {
					want, special := map[int]time.Duration{80: time.Minute, 90: 7 * time.Second}[i]
					if !special {
						want = vendorGap
					}
					if gap := vendor.arrivals[i].Sub(vendor.arrivals[i-1]); gap != want {
						t.Errorf("request %d came %v after the one before, want %v", i+1, gap, want)
					}
				}
			})
		})
	}
}

func TestTransportReadsRetryAfter(t *testing.T) {
	for _, test := range []struct {
		retryAfter, date string
		maxPause, want   time.Duration
	}{
		{retryAfter: "30", want: 30 * time.Second},
		{retryAfter: "1.5", want: 1500 * time.Millisecond},
		{retryAfter: "Sat, 01 Jan 2000 00:00:20 GMT", want: 20 * time.Second},
		{retryAfter: "Sat, 01 Jan 2000 05:00:20 GMT", date: "Sat, 01 Jan 2000 05:00:00 GMT", want: 20 * time.Second},
		{retryAfter: "Fri, 31 Dec 1999 23:00:00 GMT", want: vendorGap},
		{retryAfter: "99999999999999999999", want: time.Hour},
		{retryAfter: "30", maxPause: 5 * time.Second, want: 5 * time.Second},
		{retryAfter: "30", maxPause: -1, want: vendorGap},
		{retryAfter: "", want: vendorGap},
		{retryAfter: "-5", want: vendorGap},
		{retryAfter: "NaN", want: vendorGap},
	} {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			limiter := headgate.New(headgate.Config{})
			defer limiter.Close()
			vendor := &mockVendor{refuse: 1, refusal: http.Header{"Retry-After": {test.retryAfter}, "Date": {test.date}}}
			transport := &httplimit.Transport{Limiter: limiter, Limit: vendorLimit, MaxPause: test.maxPause, Base: vendor}
			for range 2 {
				if err := callVendor(t.Context(), transport, "http://vendor.test"); err != nil {
					t.Fatal(err)
				}
			}
			if gap := vendor.arrivals[1].Sub(vendor.arrivals[0]); gap != test.want {
				t.Errorf("%+v paused for %v", test, gap)
			}
		})
	}
}

func TestTransportPausesOnlyTheRequestsOwnChecks(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		limiter := headgate.New(headgate.Config{})
		defer limiter.Close()
		vendor := &mockVendor{refuse: 1, refusal: http.Header{"Retry-After": {"60"}}}
		transport := &httplimit.Transport{Limiter: limiter, Base: vendor, Checks: func(r *http.Request) []headgate.Check {
			if r.URL.Path == "/status" {
				return nil
			}
			return []headgate.Check{vendorLimit.For(r.URL.Host)}
		}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		for _, url := range []string{"http://a.test", "http://b.test", "http://a.test/status"} {
			if err := callVendor(ctx, transport, url); err != nil {
				t.Errorf("%s: %v", url, err)
			}
		}

		body := &watchedBody{Reader: strings.NewReader("{}")}
		response, err := transport.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodPost, "http://a.test", body))
		if err == nil {
			response.Body.Close()
		}
		if !errors.Is(err, headgate.ErrDeadline) || !body.closed || time.Since(start) > 0 {
			t.Errorf("got %v after %v with the body closed: %v; want ErrDeadline at once", err, time.Since(start), body.closed)
		}
	})
}

type watchedBody struct {
	io.Reader
	closed bool
}

func (b *watchedBody) Close() error {
	b.closed = true
	return nil
}

func ExampleTransport() {
	vendor := httptest.NewServer(&mockVendor{refuse: 3, refusal: http.Header{"Retry-After": {"60"}}})
	defer vendor.Close()
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()

	client := &http.Client{
		Timeout: 30 * time.Second,
		Transport: &httplimit.Transport{
			Limiter: limiter,
			Limit:   headgate.LeakyBucket("vendor", headgate.Per(10, time.Second), 100),
		},
	}
	for range 4 {
		response, err := client.Get(vendor.URL)
		if err != nil {
			fmt.Println("paused past the timeout:", errors.Is(err, headgate.ErrDeadline))
			continue
		}
		response.Body.Close()
		fmt.Println(response.Status)
	}
	// Output:
	// 200 OK
	// 200 OK
	// 429 Too Many Requests
	// paused past the timeout: true
}

func TestOutboundRecipeQuotesTheExample(t *testing.T) {
	testenv.Quotes(t, "docs/recipes/outbound.md", "go", "httplimit/transport_test.go")
}
