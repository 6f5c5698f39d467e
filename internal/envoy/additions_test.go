package envoy_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/testenv"
)

const freeConfig = `
domain: d
refusals: free
descriptors:
  - {key: site, rate_limit: {unit: minute, requests_per_unit: 10}}
  - {key: user, rate_limit: {unit: minute, requests_per_unit: 2}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}
  - {key: tokens, rate_limit: {unit: minute, requests_per_unit: 100, overdraft: true}}
  - {key: small, quota_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}
  - {key: large, quota_mode: true, rate_limit: {unit: minute, requests_per_unit: 2}}
`

func TestFreeRefusals(t *testing.T) {
	for name, calls := range map[string][]string{
		"drain nothing": {
			"site user=a#2 -> OK 9 0",
			"site user=a trial -> OVER_LIMIT 9 over 1",
			"user=b#3 -> OVER_LIMIT over",
			"user=b user=b user=b -> OVER_LIMIT over over over",
			"user=b site -> OK 1 8",
		},
		"shadow never refuses": {"trial site -> OK 0 9", "trial site -> OK 0 8"},
		"one quota with room is enough": {
			"site small large -> OK 9 0 1",
			"user#3 small large -> OVER_LIMIT over over 1",
			"site small large -> OK 8 over 0",
			"site small large -> OVER_LIMIT 8 over over",
		},
		"an overdraft is charged and drains nothing": {
			"tokens=a#60 tokens=b#10 -> OK 40 90",
			"tokens=a#60 tokens=b#60 -> OVER_LIMIT over 30",
			"site tokens=a#0 -> OVER_LIMIT 10 over",
			"tokens=a#-30 -> OK 10",
			"site tokens=a#0 -> OK 9 10",
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(t *testing.T, store headgate.Store) {
				start(t, store, configDir(t, freeConfig), envoy.Options{}).expect(calls...)
			})
		})
	}
}

func TestFreeRefusalsAsTheDefault(t *testing.T) {
	options := envoy.Options{LoadOptions: envoy.LoadOptions{FreeRefusals: true}}
	start(t, nil, configDir(t, chargedConfig), options).expect("site user#3 -> OVER_LIMIT 10 over")
	start(t, nil, configDir(t, chargedConfig+"refusals: charged"), options).expect("site user#3 -> OVER_LIMIT 9 over")
}

func TestParallelCallsChargeOnlyWhatTheyAdmit(t *testing.T) {
	onEachStore(t, func(t *testing.T, store headgate.Store) {
		f := start(t, store, configDir(t, freeConfig), envoy.Options{})
		var admitted atomic.Int64
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() {
				if response, _ := f.ShouldRateLimit(t.Context(), request("d", "site small large")); response.GetOverallCode() == rls.RateLimitResponse_OK {
					admitted.Add(1)
				}
			})
		}
		callers.Wait()
		if admitted.Load() != 2 {
			t.Errorf("%d were admitted, want 2", admitted.Load())
		}
		f.expect("site#0 -> OK 8")
	})
}

func TestAlgorithmsAndPeriods(t *testing.T) {
	tests := []struct {
		limit    string
		admitted int
		retry    time.Duration
		reported string
	}{
		{"algorithm: token_bucket, unit: minute, requests_per_unit: 6, burst: 2", 2, 10 * time.Second, "6/1 MINUTE"},
		{"algorithm: Token_Bucket, period: 2h, requests_per_unit: 4", 4, 30 * time.Minute, "4/2 HOUR"},
		{"algorithm: leaky_bucket, unit: minute, requests_per_unit: 6, queue: 0", 1, 10 * time.Second, "6/1 MINUTE"},
		{"algorithm: sliding_log, period: 90s, requests_per_unit: 3", 3, 90 * time.Second, "3/90 SECOND"},
		{"algorithm: sliding_counter, unit: minute, requests_per_unit: 3", 3, 40 * time.Second, "3/1 MINUTE"},
		{"period: 15m, requests_per_unit: 2", 2, 860 * time.Second, "2/15 MINUTE"},
		{"period: 250ms, requests_per_unit: 2", 2, time.Second, "8/1 SECOND"},
		{"period: month, requests_per_unit: 1", 1, 16*24*time.Hour + 12*time.Hour - 40*time.Second, "1/1 MONTH"},
		{"period: day, timezone: Europe/Berlin, requests_per_unit: 1", 1, 11*time.Hour - 40*time.Second, "1/1 DAY"},
	}
	onEachStore(t, func(t *testing.T, store headgate.Store) {
		for _, test := range tests {
			f := start(t, store, configDir(t, "{domain: d, refusals: free, descriptors: [{key: k, rate_limit: {"+test.limit+"}}]}"), envoy.Options{})
			send := func() *rls.RateLimitResponse_DescriptorStatus { return f.send(request("d", "k")).Statuses[0] }
			admitted, status := 0, send()
			for ; status.Code == rls.RateLimitResponse_OK && admitted < 10; status = send() {
				admitted++
			}
			limit := status.CurrentLimit
			reported := fmt.Sprintf("%d/%d %v", limit.RequestsPerUnit, max(limit.UnitMultiplier.GetValue(), 1), limit.Unit)
			if retry := status.DurationUntilReset.AsDuration(); admitted != test.admitted || retry != test.retry || reported != test.reported {
				t.Errorf("%+v: admitted %d, retry after %v, reported as %s", test, admitted, retry, reported)
			}
			if f.pass(test.retry); send().Code != rls.RateLimitResponse_OK {
				t.Errorf("%s: still refused after %v", test.limit, test.retry)
			}
		}
	})
}

func TestAnUnusedCalendarWindowStillHasAnEnd(t *testing.T) {
	f := start(t, nil, configDir(t, "{domain: d, descriptors: [{key: k, rate_limit: {period: week, requests_per_unit: 1}}]}"), envoy.Options{})
	untilMonday := 3*24*time.Hour + 12*time.Hour - 40*time.Second
	if got := f.send(request("d", "k#0")).Statuses[0].DurationUntilReset.AsDuration(); got != untilMonday {
		t.Errorf("resets after %v, want %v", got, untilMonday)
	}
}

func TestLeakyBucketHoldsTheAnswerWithinTheDeadline(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		limiter := headgate.New(headgate.Config{})
		defer limiter.Close()
		service, err := envoy.New(engineOn(limiter), configDir(t, `{domain: d, refusals: free, descriptors: [
			{key: k, rate_limit: {algorithm: leaky_bucket, unit: second, requests_per_unit: 2, queue: 9}}]}`), envoy.Options{})
		must(t, err)
		begin := time.Now()
		for _, step := range []struct {
			timeout, answeredAt time.Duration
			code                rls.RateLimitResponse_Code
		}{
			{20 * time.Millisecond, 0, rls.RateLimitResponse_OK},
			{20 * time.Millisecond, 0, rls.RateLimitResponse_OVER_LIMIT},
			{time.Second, 500 * time.Millisecond, rls.RateLimitResponse_OK},
			{time.Second, time.Second, rls.RateLimitResponse_OK},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), step.timeout)
			response, err := service.ShouldRateLimit(ctx, request("d", "k"))
			cancel()
			if must(t, err); response.OverallCode != step.code || time.Since(begin) != step.answeredAt {
				t.Errorf("%+v: got %v at %v", step, response.OverallCode, time.Since(begin))
			}
		}
	})
}
