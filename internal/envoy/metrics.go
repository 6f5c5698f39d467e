package envoy

import (
	"slices"
	"sync/atomic"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate/internal/ops"
)

// What became of a call.
const (
	resultOK = iota
	resultOverLimit
	resultShadowed
	resultUnknownDomain
	resultInvalid
	resultCanceled
	resultNoConfig
)

var resultNames = [...]string{"ok", "over_limit", "shadow_over_limit", "unknown_domain", "invalid", "canceled", "no_config"}

// The only label that comes from a config is the rule's name, and none comes from
// a call, so no client can add a series.
var (
	decisionsDesc = prometheus.NewDesc("headgate_envoy_decisions_total", "Descriptors decided, by rule and outcome.", []string{"rule", "outcome"}, nil)
	hitsDesc      = prometheus.NewDesc("headgate_envoy_hits_total", "The cost of those descriptors, by rule and outcome.", []string{"rule", "outcome"}, nil)
	nearLimitDesc = prometheus.NewDesc("headgate_envoy_near_limit_total", "Descriptors admitted near their limit, by rule.", []string{"rule"}, nil)
)

type ruleCounts struct {
	decisions, hits [ops.Outcomes]atomic.Uint64
	nearLimit       atomic.Uint64
}

// everyRule includes the rules that stand for limits that calls bring.
func (c *Config) everyRule() []*DescriptorRule {
	all := slices.Clone(c.rules)
	for _, d := range c.domains {
		all = append(all, d.override)
	}
	return all
}

// carryCounts lets a rule's series go on after a reload. Those of a removed rule end.
func carryCounts(old, next *Config) {
	counts := map[string]*ruleCounts{}
	for _, rule := range old.everyRule() {
		counts[rule.Name] = rule.counts
	}
	for _, rule := range next.everyRule() {
		if rule.counts = counts[rule.Name]; rule.counts == nil {
			rule.counts = new(ruleCounts)
		}
	}
}

type metrics struct {
	config   func() *Config
	byResult *prometheus.CounterVec
	calls    [len(resultNames)]prometheus.Counter
	degraded prometheus.Counter
	latency  prometheus.Histogram
	reloads  *prometheus.CounterVec
	current  prometheus.Gauge
	// connected is served only while the config comes by xDS.
	connected *prometheus.GaugeVec
}

func newMetrics(config func() *Config) *metrics {
	m := &metrics{
		config:   config,
		byResult: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "headgate_envoy_calls_total", Help: "Rate limit calls, by result."}, []string{"result"}),
		degraded: prometheus.NewCounter(prometheus.CounterOpts{Name: "headgate_envoy_degraded_calls_total", Help: "Calls that the failure mode answered."}),
		latency: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "headgate_envoy_decision_duration_seconds", Help: "Time to decide a call, without any wait in a queue.",
			Buckets: []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25},
		}),
		reloads:   prometheus.NewCounterVec(prometheus.CounterOpts{Name: "headgate_envoy_reloads_total", Help: "Reloads of the Envoy config, by result."}, []string{"result"}),
		current:   prometheus.NewGauge(prometheus.GaugeOpts{Name: "headgate_envoy_last_reload_successful", Help: "0 while the latest Envoy config is bad and an older one is in force."}),
		connected: prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "headgate_envoy_xds_connected", Help: "1 while a stream to the xDS server is open."}, nil),
	}
	for i, name := range resultNames {
		m.calls[i] = m.byResult.WithLabelValues(name)
	}
	m.reloads.WithLabelValues("success")
	m.reloads.WithLabelValues("failure")
	m.current.Set(1)
	return m
}

func (s *Service) countResult(result int) {
	s.metrics.calls[result].Inc()
	switch result {
	case resultInvalid, resultNoConfig:
		s.stats.count(serviceErrors)
	case resultShadowed:
		s.stats.count(shadowedCalls)
	}
}

// roomWhenNear is what is left of the hit's limit once a share of it is used.
func (h *hit) roomWhenNear(share float64) int64 {
	capacity := h.result.Limit.Capacity()
	return capacity - int64(float64(capacity)*share+1e-6) // as 100 * 0.29 falls short of 29
}

func (s *Service) countByRule(request *rls.RateLimitRequest, hits []hit, now time.Time) {
	for i := range hits {
		h := &hits[i]
		if !h.counted() {
			continue
		}
		outcome := h.result.Outcome()
		h.rule.counts.decisions[outcome].Add(1)
		h.rule.counts.hits[outcome].Add(uint64(h.result.Cost))
		room := h.roomWhenNear(s.options.NearLimit)
		if !h.over() && h.result.Remaining < room {
			h.rule.counts.nearLimit.Add(1)
		}
		if s.stats != nil {
			s.stats.of(h.rule, request.Domain, request.Descriptors[i].GetEntries(), now).add(h, room)
		}
	}
}

// Metrics returns the Service's Prometheus metrics.
func (s *Service) Metrics() []prometheus.Collector {
	m := s.metrics
	all := []prometheus.Collector{m, m.byResult, m.degraded, m.latency, m.reloads, m.current, m.connected}
	if s.stats != nil {
		all = append(all, s.stats)
	}
	return all
}

// Describe names the metrics that are by rule.
func (m *metrics) Describe(descs chan<- *prometheus.Desc) {
	descs <- decisionsDesc
	descs <- hitsDesc
	descs <- nearLimitDesc
}

// Collect leaves out the rules that have never matched.
func (m *metrics) Collect(series chan<- prometheus.Metric) {
	send := func(desc *prometheus.Desc, count *atomic.Uint64, labels ...string) {
		series <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(count.Load()), labels...)
	}
	for _, rule := range m.config().everyRule() {
		var total uint64
		for i := range ops.Outcomes {
			total += rule.counts.decisions[i].Load()
		}
		if total == 0 {
			continue
		}
		for i := range ops.Outcomes {
			// A series that starts at 0 lets rate() see the first refusal.
			if rule.counts.decisions[i].Load() > 0 || i == ops.Admitted || i == ops.Refused {
				send(decisionsDesc, &rule.counts.decisions[i], rule.Name, i.String())
				send(hitsDesc, &rule.counts.hits[i], rule.Name, i.String())
			}
		}
		send(nearLimitDesc, &rule.counts.nearLimit, rule.Name)
	}
}
