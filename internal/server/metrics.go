package server

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/shed"
)

// Metrics are a node's Prometheus metrics. Every label comes from the policy or
// from a fixed list, never from a request, so traffic cannot add series.
type Metrics struct {
	// Registry takes the metrics of the node's other parts too.
	Registry *prometheus.Registry

	byRule           *ruleCounts
	fallbacks        numberFallbacks
	requests         map[string]prometheus.Counter // by outcome
	degraded         prometheus.Counter
	duration, delay  prometheus.Histogram
	sheds            *prometheus.CounterVec
	reloads          *prometheus.CounterVec
	lastReload       prometheus.Gauge
	upstreamFailures prometheus.Counter
}

var (
	requestOutcomes = []string{ops.Admitted.String(), ops.Delayed.String(), ops.Refused.String(), ops.Shed.String(), engine.StoreDown, engine.Canceled, engine.TableNotLoaded}
	priorities      = []shed.Priority{shed.Low, shed.Normal, shed.High, shed.Critical}
)

// newMetrics returns the metrics of a node that runs policy.
func newMetrics(version string, policy *rules.Live) *Metrics {
	registry := prometheus.NewRegistry()
	add := promauto.With(registry)
	m := &Metrics{
		Registry: registry,
		byRule:   &ruleCounts{policy: policy},
		requests: map[string]prometheus.Counter{},
		degraded: add.NewCounter(prometheus.CounterOpts{
			Name: "headgate_degraded_requests_total", Help: "Requests that the failure mode decided in place of the store.",
		}),
		duration: add.NewHistogram(prometheus.HistogramOpts{
			Name: "headgate_decision_duration_seconds", Help: "Time to decide a request, without any wait in a queue.",
			Buckets: []float64{5e-6, 25e-6, 100e-6, 250e-6, 500e-6, .001, .0025, .005, .01, .025, .05, .1, .25, 1},
		}),
		delay: add.NewHistogram(prometheus.HistogramOpts{
			Name: "headgate_delay_seconds", Help: "Waits given to the requests that a leaky bucket delayed.",
			Buckets: []float64{.01, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60},
		}),
		sheds: add.NewCounterVec(prometheus.CounterOpts{
			Name: "headgate_shed_total", Help: "Requests that a shedder had no room for. In shadow mode they were let through.",
		}, []string{"shedder", "priority", "mode"}),
		reloads: add.NewCounterVec(prometheus.CounterOpts{
			Name: "headgate_policy_reloads_total", Help: "Attempts to reload the policy.",
		}, []string{"result"}),
		lastReload: add.NewGauge(prometheus.GaugeOpts{
			Name: "headgate_policy_last_reload_successful", Help: "0 while the policy's file is bad and an older version is in force.",
		}),
		upstreamFailures: add.NewCounter(prometheus.CounterOpts{
			Name: "headgate_upstream_failures_total", Help: "Admitted requests that the upstream did not answer.",
		}),
	}
	requests := add.NewCounterVec(prometheus.CounterOpts{
		Name: "headgate_requests_total", Help: "Requests that the policy decided, each counted once.",
	}, []string{"outcome"})
	add.NewGauge(prometheus.GaugeOpts{
		Name: "headgate_build_info", Help: "The running version, as a label.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	registry.MustRegister(m.byRule, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.fallbacks.policy = policy
	registry.MustRegister(&m.fallbacks)

	// A series that starts at 0 shows its first event as an increase.
	for _, outcome := range requestOutcomes {
		m.requests[outcome] = requests.WithLabelValues(outcome)
	}
	for _, priority := range priorities {
		for _, shedder := range []string{engine.FleetShedder, engine.WorkerShedder} {
			m.shedCounter(engine.Shed{Shedder: shedder}, priority)
			m.shedCounter(engine.Shed{Shedder: shedder, Shadow: true}, priority)
		}
	}
	m.reloads.WithLabelValues("success")
	m.reloads.WithLabelValues("failure")
	m.lastReload.Set(1)
	return m
}

// watch adds the gauges that are read from the engine and its limiter at each scrape.
func (m *Metrics) watch(e *engine.Engine) { m.Registry.MustRegister(engineState{e}) }

func (m *Metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.Registry, promhttp.HandlerOpts{})
}

// observe counts what the policy decided. Envoy's service has metrics of its own.
func (m *Metrics) observe(_ context.Context, v *engine.Verdict) {
	if v.Policy == nil {
		return
	}
	m.requests[requestOutcome(v)].Inc()
	m.duration.Observe(v.Took.Seconds())
	m.byRule.observe(v)
	m.fallbacks.observe(v)
	if v.Allowed && v.Delay > 0 {
		m.delay.Observe(v.Delay.Seconds())
	}
	if v.Degraded {
		m.degraded.Inc()
	}
	for _, s := range v.Sheds {
		m.shedCounter(s, v.Priority).Inc()
	}
}

func (m *Metrics) shedCounter(s engine.Shed, priority shed.Priority) prometheus.Counter {
	mode := rules.Enforce
	if s.Shadow {
		mode = rules.Shadow
	}
	return m.sheds.WithLabelValues(s.Shedder, priority.String(), mode.String())
}

// requestOutcome tells apart the refusals that no limit made.
func requestOutcome(v *engine.Verdict) string {
	if v.Reason == engine.StoreDown || v.Reason == engine.Canceled || v.Reason == engine.TableNotLoaded {
		return v.Reason
	}
	return v.Outcome().String()
}

func (m *Metrics) reloaded(err error) {
	if err != nil {
		m.reloads.WithLabelValues("failure").Inc()
		m.lastReload.Set(0)
		return
	}
	m.reloads.WithLabelValues("success").Inc()
	m.lastReload.Set(1)
	m.byRule.forgetRemoved()
}
