// Package promlimit gives a Go program the Prometheus metrics that "headgate serve"
// has. It is a package of its own, so that other programs do not link Prometheus.
package promlimit

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/metrics"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/policy"
)

// NewCollector returns the metrics of p, and of the limiter that it counts in. It
// counts the requests that p decides from now on, in any middleware or interceptor,
// for as long as p is in use: make one collector for a policy, and register it once.
//
// No label comes from a request, so traffic adds no series. It panics if limiter or p is nil.
func NewCollector(limiter *headgate.Limiter, p *policy.Policy) prometheus.Collector {
	live := (*rules.Live)(p)
	if err := errors.Join(store.CheckLimiter(limiter), live.Check()); err != nil {
		panic("promlimit: NewCollector: " + err.Error())
	}
	return metrics.New(limiter, live, ops.Of(limiter))
}
