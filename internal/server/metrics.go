package server

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headgate/headgate/internal/metrics"
)

// Metrics are a node's Prometheus metrics: those of package metrics, and those that only a server has.
type Metrics struct {
	// Registry takes the metrics of the node's other parts too.
	Registry *prometheus.Registry

	upstreamFailures prometheus.Counter
}

func newMetrics(config NodeConfig) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.New(config.Limiter, config.Policy, config.Agent),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	add.NewGauge(prometheus.GaugeOpts{
		Name: "headgate_build_info", Help: "The running version, as a label.", ConstLabels: prometheus.Labels{"version": config.Version},
	}).Set(1)
	return &Metrics{Registry: registry, upstreamFailures: add.NewCounter(prometheus.CounterOpts{
		Name: "headgate_upstream_failures_total", Help: "Admitted requests that the upstream did not answer.",
	})}
}

func (m *Metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.Registry, promhttp.HandlerOpts{})
}
