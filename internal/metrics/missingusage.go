package metrics

import (
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate/internal/rules"
)

var missingUsageDesc = prometheus.NewDesc("headgate_usage_missing_total",
	"Responses that did not give cost_from_response a whole cost, and were charged at least their estimate.", []string{"rule", "reason"}, nil)

// missingUsage has series for the rules in force that have cost_from_response, and no others.
type missingUsage struct {
	policy *rules.Live
	counts sync.Map // of *atomic.Uint64, by ruleGap
}

type ruleGap struct{ rule, gap string }

func (m *missingUsage) of(rule *rules.Rule, gap string) *atomic.Uint64 {
	count, _ := m.counts.LoadOrStore(ruleGap{rule.Name, gap}, new(atomic.Uint64))
	return count.(*atomic.Uint64)
}

func (m *missingUsage) count(rule *rules.Rule, gap string) { m.of(rule, gap).Add(1) }

func (m *missingUsage) Describe(out chan<- *prometheus.Desc) { out <- missingUsageDesc }

func (m *missingUsage) Collect(out chan<- prometheus.Metric) {
	set := m.policy.Current()
	for key := range m.counts.Range {
		if set.Rule(key.(ruleGap).rule) == nil {
			m.counts.Delete(key)
		}
	}
	for _, rule := range set.Rules {
		if rule.CostFromResponse == nil {
			continue
		}
		for _, gap := range rules.UsageGaps {
			out <- prometheus.MustNewConstMetric(missingUsageDesc, prometheus.CounterValue, float64(m.of(rule, gap).Load()), rule.Name, gap)
		}
	}
}
