package promlimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
	"github.com/headgate/headgate/promlimit"
)

func get(handler http.Handler, target string) string {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w.Body.String()
}

func scrape(registry *prometheus.Registry) string {
	return get(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), "/")
}

func ExampleNewCollector() {
	limiter, p := headgate.New(headgate.Config{}), policy.Default()
	defer limiter.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(promlimit.NewCollector(limiter, p))

	get(httplimit.Policy(limiter, p)(http.NotFoundHandler()), "/")
	for line := range strings.Lines(scrape(registry)) {
		if strings.HasPrefix(line, "headgate_decisions_total") {
			fmt.Print(line)
		}
	}
	// Output:
	// headgate_decisions_total{outcome="admitted",rule="default"} 1
	// headgate_decisions_total{outcome="refused",rule="default"} 0
}

func TestACollectorFollowsItsPolicy(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "policy.yaml")
		write := func(text string) {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		write(`shedders: {worker: {capacity: 1, ramp: 1s, mode: shadow}}
rules:
- {name: a, match: {path: /a}, rate: 1/hour, cost_from_response: X-Cost}
- {name: soft, match: {path: /soft}, algorithm: fixed_window, rate: 1/day, cost: 3, soft: true}`)
		p, err := policy.Load(path)
		if err != nil {
			t.Fatal(err)
		}
		limiter := headgate.New(headgate.Config{})
		defer limiter.Close()
		handler := httplimit.Policy(limiter, p, httplimit.WithUtilization(func() float64 { return 1 }))(http.NotFoundHandler())

		registry := prometheus.NewPedanticRegistry()
		prometheus.WrapRegistererWith(prometheus.Labels{"policy": "other"}, registry).MustRegister(promlimit.NewCollector(limiter, policy.Default()))
		prometheus.WrapRegistererWith(prometheus.Labels{"policy": "p"}, registry).MustRegister(promlimit.NewCollector(limiter, p))
		for _, target := range []string{"/a", "/a", "/soft", "/", "/", "/", "/"} {
			get(handler, target)
			time.Sleep(time.Second)
		}
		write("rules: 7")
		if p.Reload() == nil {
			t.Fatal("a bad policy was loaded")
		}
		got := scrape(registry)
		for _, line := range []string{
			`headgate_decisions_total{outcome="refused",policy="p",rule="a"} 1`,
			`headgate_requests_total{outcome="admitted",policy="p"} 6`,
			`headgate_requests_total{outcome="admitted",policy="other"} 0`,
			`headgate_usage_missing_total{policy="p",reason="absent",rule="a"} 1`,
			`headgate_overage_total{policy="p",rule="soft"} 2`,
			`headgate_shedding_ratio{policy="p",priority="low"} 1`,
			`headgate_policy_last_reload_successful{policy="p"} 0`,
			`headgate_keys{policy="p"} 2`,
		} {
			if !strings.Contains(got, "\n"+line+"\n") {
				t.Errorf("no line %s", line)
			}
		}
		if t.Failed() {
			t.Log(got)
		}
	})
}
