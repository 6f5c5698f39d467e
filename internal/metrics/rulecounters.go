package metrics

import (
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

// ruleCounters is a counter whose labels are a rule and one more. It has series for
// the rules of the policy in force, and no others.
type ruleCounters struct {
	policy *rules.Live
	desc   *prometheus.Desc
	// labelsOf lists the second label's values under a rule. Most rules have none.
	labelsOf func(*rules.Rule) []string
	counts   sync.Map // from ruleLabel to *atomic.Uint64
}

type ruleLabel struct{ rule, label string }

// newMissingUsage counts by rule and by one of [rules.UsageGaps].
func newMissingUsage(policy *rules.Live) *ruleCounters {
	desc := prometheus.NewDesc("headgate_usage_missing_total",
		"Responses that did not give cost_from_response a whole cost, and were charged at least their estimate.", []string{"rule", "reason"}, nil)
	return &ruleCounters{policy: policy, desc: desc, labelsOf: func(rule *rules.Rule) []string {
		if rule.CostFromResponse == nil {
			return nil
		}
		return rules.UsageGaps
	}}
}

// newFallbacks counts by rule and by a number that it reads from an attribute.
func newFallbacks(policy *rules.Live) *ruleCounters {
	desc := prometheus.NewDesc("headgate_number_fallbacks_total",
		"Requests that got a rule's own number, as the attribute of rate_from, burst_from, max_from or weight_from could not be read.", []string{"rule", "number"}, nil)
	return &ruleCounters{policy: policy, desc: desc, labelsOf: func(rule *rules.Rule) (numbers []string) {
		for _, source := range rule.NumberSources() {
			numbers = append(numbers, source.Number.String())
		}
		return numbers
	}}
}

func (m *Collector) countFallbacks(v *engine.Verdict) {
	for i := range v.Rules {
		r := &v.Rules[i]
		for number := rules.RateNumber; number <= r.Unreadable; number <<= 1 {
			if r.Unreadable&number != 0 {
				m.fallbacks.count(r.Rule, number.String())
			}
		}
	}
}

func (c *ruleCounters) of(rule *rules.Rule, label string) *atomic.Uint64 {
	count, _ := c.counts.LoadOrStore(ruleLabel{rule.Name, label}, new(atomic.Uint64))
	return count.(*atomic.Uint64)
}

func (c *ruleCounters) count(rule *rules.Rule, label string) { c.of(rule, label).Add(1) }

func (c *ruleCounters) Describe(out chan<- *prometheus.Desc) { out <- c.desc }

func (c *ruleCounters) Collect(out chan<- prometheus.Metric) {
	set := c.policy.Current()
	for key := range c.counts.Range {
		if set.Rule(key.(ruleLabel).rule) == nil {
			c.counts.Delete(key)
		}
	}
	for _, rule := range set.Rules {
		for _, label := range c.labelsOf(rule) {
			out <- prometheus.MustNewConstMetric(c.desc, prometheus.CounterValue, float64(c.of(rule, label).Load()), rule.Name, label)
		}
	}
}
