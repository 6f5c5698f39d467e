package main

import (
	"fmt"
	"strings"
)

type metricsFlags struct {
	Metrics     address  `help:"Serve the metrics, /healthz and /readyz here too, without the API. Off unless given."`
	MetricsPath string   `default:"/metrics" help:"The path of the metrics on --metrics."`
	TLS         tlsFlags `embed:"" prefix:"metrics-"`
}

func (f *metricsFlags) add(s *serving) error {
	if !strings.HasPrefix(f.MetricsPath, "/") {
		return fmt.Errorf("--metrics-path must start with a slash; found %q", f.MetricsPath)
	}
	return s.addHTTP("metrics", f.Metrics, f.TLS, s.Monitoring(f.MetricsPath, s.ready))
}

// ready reports whether the node should get traffic.
func (s *serving) ready() bool {
	return s.listeners.Ready() && (s.envoyHealthy == nil || s.envoyHealthy())
}
