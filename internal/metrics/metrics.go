// Package metrics has a policy's Prometheus metrics, for the server and for Go
// programs alike. Every label comes from the policy or from a fixed list, never
// from a request, so traffic cannot add series.
package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/meter"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/shed"
)

// Collector measures every engine that enforces one policy.
type Collector struct {
	parts []prometheus.Collector

	byRule          *ruleCounts
	fallbacks       *ruleCounters
	quotas          *quotaMetrics
	requests        map[string]prometheus.Counter // by outcome
	degraded        prometheus.Counter
	duration, delay prometheus.Histogram
	sheds           *prometheus.CounterVec
	reloads         *prometheus.CounterVec
	lastReload      prometheus.Gauge
}

var (
	requestOutcomes = []string{ops.Admitted.String(), ops.Delayed.String(), ops.Refused.String(), ops.Shed.String(), engine.StoreDown, engine.Canceled, engine.TableNotLoaded}
	priorities      = []shed.Priority{shed.Low, shed.Normal, shed.High, shed.Critical}
)

// New returns a Collector that hears of the policy's decisions from now on. agent may be nil.
func New(limiter *headgate.Limiter, policy *rules.Live, agent *ops.Agent) *Collector {
	m := &Collector{
		byRule:    &ruleCounts{policy: policy},
		fallbacks: newFallbacks(policy),
		quotas:    &quotaMetrics{policy: policy, meter: meter.Of(limiter)},
		requests:  map[string]prometheus.Counter{},
		degraded: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "headgate_degraded_requests_total", Help: "Requests that the failure mode decided in place of the store.",
		}),
		duration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "headgate_decision_duration_seconds", Help: "Time to decide a request, without any wait in a queue.",
			Buckets: []float64{5e-6, 25e-6, 100e-6, 250e-6, 500e-6, .001, .0025, .005, .01, .025, .05, .1, .25, 1},
		}),
		delay: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "headgate_delay_seconds", Help: "Waits given to the requests that a leaky bucket delayed.",
			Buckets: []float64{.01, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60},
		}),
		sheds: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "headgate_shed_total", Help: "Requests that a shedder had no room for. In shadow mode they were let through.",
		}, []string{"shedder", "priority", "mode"}),
		reloads: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "headgate_policy_reloads_total", Help: "Attempts to reload the policy.",
		}, []string{"result"}),
		lastReload: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "headgate_policy_last_reload_successful", Help: "0 while the policy's file is bad and an older version is in force.",
		}),
	}
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "headgate_requests_total", Help: "Requests that the policy decided, each counted once.",
	}, []string{"outcome"})
	missing, hooks := newMissingUsage(policy), engine.HooksOf(policy)
	m.parts = []prometheus.Collector{
		requests, m.byRule, m.fallbacks, m.quotas, m.degraded, m.duration, m.delay, m.sheds, m.reloads, m.lastReload, missing,
		engineState{limiter, policy, hooks}, liveChanges{agent}, tableState{policy}, attributeState{policy},
	}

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
	hooks.Add(engine.Hook{Decided: m.observe, Settled: m.quotas.settled, UsageMissing: missing.count, Reloaded: m.reloaded})
	return m
}

// Describe implements [prometheus.Collector].
func (m *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, part := range m.parts {
		part.Describe(out)
	}
}

// Collect implements [prometheus.Collector].
func (m *Collector) Collect(out chan<- prometheus.Metric) {
	for _, part := range m.parts {
		part.Collect(out)
	}
}

// observe counts what the policy decided. Envoy's service has metrics of its own.
func (m *Collector) observe(ctx context.Context, v *engine.Verdict) {
	m.requests[requestOutcome(v)].Inc()
	m.duration.Observe(v.Took.Seconds())
	m.byRule.observe(v)
	m.countFallbacks(v)
	m.quotas.observe(ctx, v)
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

func (m *Collector) shedCounter(s engine.Shed, priority shed.Priority) prometheus.Counter {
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

func (m *Collector) reloaded(err error) {
	if err != nil {
		m.reloads.WithLabelValues("failure").Inc()
		m.lastReload.Set(0)
		return
	}
	m.reloads.WithLabelValues("success").Inc()
	m.lastReload.Set(1)
	m.byRule.forgetRemoved()
}
