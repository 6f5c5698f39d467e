package metrics

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/meter"
	"github.com/headgate/headgate/internal/rules"
)

var (
	overageDesc      = prometheus.NewDesc("headgate_overage_total", "Units charged past a soft rule's limit. Refunds are not taken off.", []string{"rule"}, nil)
	meterPendingDesc = prometheus.NewDesc("headgate_meter_pending", "Sums of a key and window that the store's totals have yet to get.", nil, nil)
	meterDroppedDesc = prometheus.NewDesc("headgate_meter_dropped_total", "Charges and sums left out of the totals for want of memory.", nil, nil)
)

// quotaMetrics has series only for a policy with soft or metered rules.
type quotaMetrics struct {
	policy  *rules.Live
	meter   *meter.Meter
	overage sync.Map // from a rule's name to an *atomic.Uint64
}

func (m *quotaMetrics) overageOf(rule string) *atomic.Uint64 {
	count, ok := m.overage.Load(rule)
	if !ok {
		count, _ = m.overage.LoadOrStore(rule, new(atomic.Uint64))
	}
	return count.(*atomic.Uint64)
}

func (m *quotaMetrics) observe(_ context.Context, v *engine.Verdict) {
	for i := 0; v.Allowed && v.Policy != nil && v.Policy.Bills && i < len(v.Rules); i++ {
		if r := &v.Rules[i]; r.Allowed && r.Overage() > 0 {
			m.overageOf(r.Rule.Name).Add(uint64(min(r.Cost, r.Overage())))
		}
	}
}

func (m *quotaMetrics) settled(s engine.Settlement) {
	if over := min(s.Units, s.Used-s.Limit.Capacity()); over > 0 && s.Limit.IsSoft() {
		m.overageOf(s.Rule.Name).Add(uint64(over))
	}
}

func (m *quotaMetrics) Describe(out chan<- *prometheus.Desc) {
	out <- overageDesc
	out <- meterPendingDesc
	out <- meterDroppedDesc
}

func (m *quotaMetrics) Collect(out chan<- prometheus.Metric) {
	set, stats := m.policy.Current(), m.meter.Stats()
	for _, rule := range set.Rules {
		if rule.MayBeSoft() {
			out <- prometheus.MustNewConstMetric(overageDesc, prometheus.CounterValue, float64(m.overageOf(rule.Name).Load()), rule.Name)
		}
	}
	if stats != (meter.Stats{}) || slices.ContainsFunc(set.Rules, (*rules.Rule).Metered) {
		out <- prometheus.MustNewConstMetric(meterPendingDesc, prometheus.GaugeValue, float64(stats.Pending))
		out <- prometheus.MustNewConstMetric(meterDroppedDesc, prometheus.CounterValue, float64(stats.Dropped))
	}
}
