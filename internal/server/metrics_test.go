package server

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/testenv"
)

func TestMetricsCountByRuleAndOutcome(t *testing.T) {
	n := newTestNode(t, apiPolicy)
	n.wantMetrics(`headgate_decisions_total{outcome="refused",rule="api"} 0`)
	for range 4 {
		n.call("POST", "/v1/check", `{"rule": "vendor"}`)
		n.call("POST", "/v1/check", `{"rule": "vendor", "peek": true}`)
		n.call("POST", "/v1/check", `{"path": "/api/new", "attrs": {"user": "u"}}`)
	}
	n.check(`{"path": "/api", "host": "shop.example", "method": "GET", "cost": 6}`, 429)
	n.wantMetrics(
		`headgate_decisions_total{outcome="admitted",rule="vendor"} 1`,
		`headgate_decisions_total{outcome="delayed",rule="vendor"} 2`,
		`headgate_decisions_total{outcome="refused",rule="vendor"} 1`,
		`headgate_decisions_total{outcome="admitted",rule="api"} 4`,
		`headgate_decisions_total{outcome="refused",rule="api"} 0`,
		`headgate_decisions_total{outcome="refused",rule="search"} 1`,
		`headgate_decisions_total{outcome="shadow_refused",rule="trial"} 3`,
		`headgate_requests_total{outcome="admitted"} 5`,
		`headgate_requests_total{outcome="delayed"} 2`,
		`headgate_requests_total{outcome="refused"} 2`,
		`headgate_decision_duration_seconds_count 9`,
		`headgate_delay_seconds_count 2`,
		`headgate_keys 3`,
		`headgate_store_degraded 0`,
	)
	if problems, err := testutil.GatherAndLint(n.Metrics.Registry); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
}

func TestTrafficAddsNoSeriesAndEvictionsAreCounted(t *testing.T) {
	n := newTestNodeWith(t, "version: 1\nrules: [{name: api, key: path, rate: 1/hour}]", headgate.Config{MaxMemory: 64 << 10})
	before := strings.Count(ownSeries(n.metrics()), "\n")
	for i := range 10_000 {
		n.serve("POST", "/v1/check", fmt.Sprintf(`{"path": "/%d", "method": "M%[1]d", "host": "h%[1]d"}`, i))
	}
	after := ownSeries(n.metrics())
	if strings.Count(after, "\n") != before || strings.Contains(after, "headgate_evictions_total 0\n") {
		t.Errorf("%d series became:\n%s", before, after)
	}
}

func TestSheddingShowsInTheAPIAndTheMetrics(t *testing.T) {
	n := newTestNode(t, roomyPolicy+`
priorities: [{priority: critical, match: {path: /charges}}]
shedders: {fleet: {capacity: 2, reserved: 50%}}`)
	n.check(`{"method": "GET", "reserve": true}`, 200)
	if got := n.check(`{"method": "GET", "reserve": true}`, 503); got.Reason != "overloaded" || got.Rule != "fleet_shedder" {
		t.Errorf("got %+v", got)
	}
	n.check(`{"path": "/charges", "reserve": true}`, 200)
	n.wantMetrics(
		`headgate_shed_total{mode="enforce",priority="normal",shedder="fleet_shedder"} 1`,
		`headgate_requests_total{outcome="shed"} 1`,
	)
}

func TestAKeyReachesNoLogOrMetric(t *testing.T) {
	n := newTestNode(t, apiPolicy)
	n.check(`{"rule": "api", "key": "canary-123", "cost": 100}`, 200)
	n.check(`{"rule": "api", "key": "canary-123"}`, 429)
	n.call("GET", "/v1/auth", "", forwarded("/api?key=canary-123", "192.0.2.1", "X-Api-Key", "canary-123")...)
	if all := n.log.String() + n.metrics(); strings.Count(all, `"msg":"refused"`) != 2 || strings.Contains(all, "canary-123") {
		t.Errorf("got:\n%s", all)
	}
}

// watch runs WatchPolicy for the rest of the test, and returns its signal channel.
func (n *testNode) watch() chan<- os.Signal {
	signals := make(chan os.Signal)
	ctx, cancel := context.WithCancel(context.Background())
	n.t.Cleanup(cancel)
	go n.WatchPolicy(ctx, signals)
	return signals
}

func TestReloadKeepsCountsAndTheLastGoodPolicy(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		n := newTestNode(t, "version: 1\nrules: [{name: kept, rate: 1/hour}, {name: removed, rate: 1/hour}]")
		n.watch()
		n.check(`{}`, 200)

		n.writePolicy("version: 1\nrules: [{name: kept, rate: fast}]")
		time.Sleep(2 * time.Second)
		n.check(`{"rule": "removed"}`, 429)
		n.wantMetrics(`headgate_policy_reloads_total{result="failure"} 1`, `headgate_policy_last_reload_successful 0`)
		if !strings.Contains(n.log.String(), "policy.yaml:2: rules[0].rate") {
			t.Errorf("logged:\n%s", n.log)
		}

		n.writePolicy("version: 1\nrules: [{name: added, rate: 1/hour}, {name: kept, rate: 1/hour}]")
		time.Sleep(2 * time.Second)
		n.check(`{"rule": "kept"}`, 429)
		n.check(`{"rule": "added"}`, 200)
		n.wantMetrics(`headgate_policy_reloads_total{result="success"} 1`, `headgate_policy_last_reload_successful 1`,
			`headgate_decisions_total{outcome="admitted",rule="kept"} 1`, `headgate_policy_info{version="`+n.Engine.Policy().Version+`"} 1`)
		if strings.Contains(n.metrics(), `rule="removed"`) {
			t.Error("a removed rule still has series")
		}
	})
}

func TestAThousandReloadsLeaveNothingBehind(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		n := newTestNode(t, roomyPolicy)
		signals := n.watch()
		reload := func(i int) {
			n.writePolicy(fmt.Sprintf("version: 1\nrules: [{name: r%d, rate: 1/s}]\nshedders: {worker: {capacity: 9}, fleet: {capacity: 9}}", i))
			signals <- syscall.SIGHUP
			synctest.Wait()
			n.settle(n.check(`{"reserve": true}`, 200).Reservation, "")
		}
		reload(0)
		goroutines, series := runtime.NumGoroutine(), strings.Count(ownSeries(n.metrics()), "\n")
		for i := range 1000 {
			reload(i + 1)
		}
		synctest.Wait()
		if now := runtime.NumGoroutine(); now > goroutines {
			t.Errorf("%d goroutines became %d", goroutines, now)
		}
		if now := strings.Count(ownSeries(n.metrics()), "\n"); now != series {
			t.Errorf("%d series became %d", series, now)
		}
		n.wantMetrics(`headgate_policy_reloads_total{result="success"} 1001`)
	})
}

func TestAReloadLogsThePolicysWarnings(t *testing.T) {
	for _, proxies := range []bool{false, true} {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			n := newTestNode(t, "rules: []")
			if proxies {
				n.Limit(http.NotFoundHandler())
			}
			n.watch()
			n.writePolicy("rules: [{name: a, rate: 1/s, key: attr.user, match: {path: /users/.*}}]")
			time.Sleep(2 * time.Second)
			if log := n.log.String(); strings.Count(log, "regular expression") != 1 || strings.Contains(log, "attr.user") != proxies {
				t.Errorf("with a proxy: %v\n%s", proxies, log)
			}
		})
	}
}
