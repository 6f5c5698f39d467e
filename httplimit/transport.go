package httplimit

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/outbound"
	"github.com/headgate/headgate/internal/store"
)

// Transport is an [http.RoundTripper] that paces requests to somebody else's
// service. Each request waits its turn as in [headgate.Limiter.Wait], so one whose
// deadline cannot be met fails at once with [headgate.ErrDeadline]. A leaky bucket
// gives an even pace, with no burst after an idle spell.
//
// A 429 with Retry-After pauses everybody who shares the limit, those already
// waiting included. The 429 itself goes back to the caller: Transport never repeats
// a request, though Base may when a connection breaks.
type Transport struct {
	// Limiter is required: without it every request fails with [headgate.ErrInvalid].
	// On a shared store the pace and the pauses are the fleet's.
	Limiter *headgate.Limiter
	// Limit paces all requests on one counter, at a cost of 1 each.
	Limit headgate.Limit
	// Checks, if set, replaces Limit with each request's own limits, keys and costs.
	// A request with none is sent at once.
	Checks func(*http.Request) []headgate.Check
	// MaxPause caps the pause that a response can ask for. The default is an hour;
	// a negative value ignores Retry-After.
	MaxPause time.Duration
	// Base sends the requests. The default is [http.DefaultTransport].
	Base http.RoundTripper
}

// RoundTrip waits for the request's turn and sends it.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	checks, err := t.wait(request)
	if err != nil {
		if request.Body != nil {
			request.Body.Close() // a RoundTripper must, even when it sends nothing
		}
		return nil, fmt.Errorf("waiting for the rate limit: %w", err)
	}
	response, err := t.base().RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusTooManyRequests {
		outbound.Pause(request.Context(), t.Limiter, checks, requestedPause(response.Header), t.MaxPause)
	}
	return response, err
}

func (t *Transport) wait(request *http.Request) ([]headgate.Check, error) {
	if t == nil {
		return nil, outbound.NoLimiter("Transport")
	}
	checks := []headgate.Check{t.Limit.For("")}
	if t.Checks != nil {
		if checks = t.Checks(request); len(checks) == 0 {
			return nil, nil
		}
	}
	if store.CheckLimiter(t.Limiter) != nil {
		return nil, outbound.NoLimiter("Transport")
	}
	return checks, t.Limiter.Wait(request.Context(), checks...)
}

// CloseIdleConnections passes [http.Client.CloseIdleConnections] on to Base.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base()}).CloseIdleConnections()
}

func (t *Transport) base() http.RoundTripper {
	if t == nil || t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

// requestedPause reads Retry-After, and returns 0 if it cannot. A date is counted
// from the response's own Date, so the two clocks need not agree.
func requestedPause(header http.Header) time.Duration {
	const longest = 366 * 24 * time.Hour
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, longest.Seconds()) * float64(time.Second))
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(until.Sub(now), longest)
}
