package envoy_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/testenv"
)

const statsConfig = `
domain: d
descriptors:
  - {key: site, rate_limit: {unit: minute, requests_per_unit: 10}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}
  - {key: ip, detailed_metric: true, rate_limit: {unit: minute, requests_per_unit: 1000}}
  - key: tenant
    value_to_metric: true
    descriptors:
      - {key: path, value: "/img/*", rate_limit: {unit: minute, requests_per_unit: 1000}}
  - key: files
    value: "a*"
    share_threshold: true
    descriptors:
      - key: plan
        descriptors: [{key: user, detailed_metric: true, rate_limit: {unit: minute, requests_per_unit: 1000}}]
`

func startWithStats(t *testing.T, stats envoy.StatsOptions) *fixture {
	return start(t, nil, configDir(t, statsConfig), envoy.Options{LoadOptions: envoy.LoadOptions{RatelimitMetrics: true}, Stats: stats})
}

// wantStats takes whole lines, and for a line that starts with ! text that must be absent.
func wantStats(t *testing.T, f *fixture, lines ...string) {
	t.Helper()
	page := scrape(f.Service)
	for _, line := range lines {
		if text, absent := strings.CutPrefix(line, "!"); absent && strings.Contains(page, text) || !absent && !strings.Contains(page, "\n"+line+"\n") {
			t.Fatalf("want %s in:\n%s", line, page)
		}
	}
}

const ruleStat = "ratelimit_service_rate_limit_"

func TestTheMetricsOfEnvoyproxyRatelimit(t *testing.T) {
	f := startWithStats(t, envoy.StatsOptions{MaxDetailed: 100})
	if warnings := f.Config().Warnings; len(warnings) > 0 {
		t.Errorf("warnings: %v", warnings)
	}
	f.expect("site#7 -> OK 3", "site#2 -> OK 1", "site -> OK 0", "site#4 -> OVER_LIMIT over", "trial trial -> OK 0 0")
	f.send(request("d", "ip=192.0.2.1 ip=2001:db8::1 tenant=acme,path=/img/a files=ab,plan=pro,user=1 files=ac,plan=pro,user=2"))
	f.send(requestFromJSON(t, `{"domain": "d", "descriptors": [{"entries": [{"key": "a", "value": "b\"\n"}], "limit": {"unit": "DAY", "requests_per_unit": 5}}]}`))
	if _, err := f.ShouldRateLimit(t.Context(), request("d", "")); err == nil {
		t.Error("a call with no descriptors was answered")
	}
	wantStats(t, f,
		ruleStat+`total_hits{domain="d",key1="site"} 14`,
		ruleStat+`within_limit{domain="d",key1="site"} 10`,
		ruleStat+`near_limit{domain="d",key1="site"} 2`,
		ruleStat+`over_limit{domain="d",key1="site"} 4`,
		ruleStat+`shadow_mode{domain="d",key1="site"} 0`,
		ruleStat+`over_limit{domain="d",key1="trial"} 1`,
		ruleStat+`shadow_mode{domain="d",key1="trial"} 1`,
		ruleStat+`total_hits{domain="d",key1="ip_192_0_2_1"} 1`,
		ruleStat+`total_hits{domain="d",key1="ip_2001_db8__1"} 1`,
		ruleStat+`total_hits{domain="d",key1="tenant_acme",key2="path_/img/*"} 1`,
		ruleStat+`total_hits{domain="d",key1="files_a*",key2="plan_pro"} 2`,
		ruleStat+`total_hits{domain="d",key1="a_b\"\n"} 1`,
		`ratelimit_service_total_requests{grpc_method="ShouldRateLimit"} 8`,
		`ratelimit_service_response_time_seconds_bucket{grpc_method="ShouldRateLimit",le="+Inf"} 8`,
		`ratelimit_service_should_rate_limit_error{err_type="service_error"} 1`,
		`ratelimit_service_should_rate_limit_error{err_type="redis_error"} 0`,
		"ratelimit_service_config_load_success 1",
		"ratelimit_service_config_load_error 0",
		"ratelimit_service_global_shadow_mode 0",
	)
	wantStats(t, start(t, nil, configDir(t, statsConfig), envoy.Options{}), "!ratelimit_service")
}

func TestACostThatCrossesTheLimitIsSplit(t *testing.T) {
	f := startWithStats(t, envoy.StatsOptions{})
	f.expect("site#5 trial#4 -> OK 5 0", "site#8 -> OVER_LIMIT over")
	wantStats(t, f,
		ruleStat+`within_limit{domain="d",key1="site"} 5`, ruleStat+`near_limit{domain="d",key1="site"} 2`, ruleStat+`over_limit{domain="d",key1="site"} 3`,
		ruleStat+`near_limit{domain="d",key1="trial"} 1`, ruleStat+`shadow_mode{domain="d",key1="trial"} 3`,
	)
}

func TestDetailedSeriesAreCappedAndEndWhenIdle(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		f := startWithStats(t, envoy.StatsOptions{MaxDetailed: 3})
		f.send(request("d", "ip="+strings.Repeat("x", 2000)))
		f.send(request("d", "site ip=a files=a,plan=pro,user=1 files=a,plan=pro,user=2 ip=b ip=c ip=a"))
		wantStats(t, f, ruleStat+`total_hits{domain="d",key1="ip_a"} 2`, ruleStat+`total_hits{domain="d",key1="ip"} 3`,
			"headgate_envoy_detailed_overflow_total 3", "!ip_b", "!xxx")

		time.Sleep(40 * time.Minute)
		f.send(request("d", "files=a,plan=pro,user=1"))
		time.Sleep(40 * time.Minute)
		// A series that two descriptors add to must not fall when one of them ends.
		wantStats(t, f, "!ip_a", ruleStat+`total_hits{domain="d",key1="files_a*",key2="plan_pro"} 3`, ruleStat+`total_hits{domain="d",key1="site"} 1`)
		f.send(request("d", "ip=b"))
		wantStats(t, f, ruleStat+`total_hits{domain="d",key1="ip_b"} 1`)
	})
}

func TestARulesSeriesLastAsLongAsTheRule(t *testing.T) {
	f := startWithStats(t, envoy.StatsOptions{})
	f.send(request("d", "site trial"))
	next, err := envoy.Load(configDir(t, chargedConfig), envoy.LoadOptions{})
	must(t, err)
	f.SetConfig(next)
	f.send(request("d", "site"))
	wantStats(t, f, ruleStat+`total_hits{domain="d",key1="site"} 2`, "!trial", "ratelimit_service_config_load_success 2")
}

func TestTheCapHoldsUnderConcurrentCallsAndScrapes(t *testing.T) {
	f := startWithStats(t, envoy.StatsOptions{MaxDetailed: 20})
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for i := range 25 {
				f.send(request("d", fmt.Sprintf("ip=%d-%d", caller, i)))
			}
			scrape(f.Service)
		})
	}
	callers.Wait()
	wantStats(t, f, ruleStat+`total_hits{domain="d",key1="ip"} 80`)
}

// Envoy Gateway's mapping has no scale, so its users' dashboards expect milliseconds.
func TestTheResponseTimeIsInMillisecondsUnlessTheMappingScalesIt(t *testing.T) {
	unscaled, err := envoy.ParseStatMapping(`mappings: [{match: "ratelimit_server.*.response_time", name: ratelimit_service_response_time_seconds, labels: {grpc_method: $1}}]`)
	must(t, err)
	for mapping, want := range map[*envoy.StatMapping]string{nil: "2", unscaled: "2000"} {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			dir := configDir(t, "{domain: d, refusals: free, descriptors: [{key: a, rate_limit: {algorithm: leaky_bucket, period: 2s, requests_per_unit: 1, queue: 1}}]}")
			f := start(t, nil, dir, envoy.Options{LoadOptions: envoy.LoadOptions{RatelimitMetrics: true}, Stats: envoy.StatsOptions{Mapping: mapping}})
			f.send(request("d", "a"))
			f.send(request("d", "a")) // which waits for its turn
			wantStats(t, f, `ratelimit_service_response_time_seconds_sum{grpc_method="ShouldRateLimit"} `+want)
		})
	}
}

func TestAMappingOfTheUsersOwn(t *testing.T) {
	mapping, err := envoy.ParseStatMapping("\ufeff" + strings.ReplaceAll(`mappings:
  - {match: "ratelimit.service.rate_limit.*.*.total_hits", name: hits, labels: {rule: $2}}
  - {match: "ratelimit.service.rate_limit.*.*.near_limit", name: dropped, action: drop}
  - {match: "ratelimit_server.*.response_time", name: took, timer_type: histogram, histogram_options: {buckets: [900000, 60]}}
`, "\n", "\r\n"))
	must(t, err)
	f := startWithStats(t, envoy.StatsOptions{Mapping: mapping})
	f.send(request("d", "site"))
	wantStats(t, f, `hits{rule="site"} 1`, `took_bucket{le="900000"} 1`, "ratelimit_service_rate_limit_d_site_within_limit 1", "!dropped", "!site_near_limit")

	for _, bad := range []string{"mappings: [{match: a.b}]", "mappings: [{match: 'ratelimit_server.*.response_time', name: a, labels: {le: $1}}]", "["} {
		if _, err := envoy.ParseStatMapping(bad); err == nil {
			t.Errorf("%s was accepted", bad)
		}
	}
}
