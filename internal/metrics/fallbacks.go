package metrics

import (
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

var fallbacksDesc = prometheus.NewDesc("headgate_number_fallbacks_total",
	"Requests that got a rule's own number, as the attribute of rate_from, burst_from, max_from or weight_from could not be read.", []string{"rule", "number"}, nil)

// numberFallbacks has a series for each number that a rule of the policy in force reads from an attribute.
type numberFallbacks struct {
	policy *rules.Live
	counts sync.Map // from ruleNumber to *atomic.Uint64
}

type ruleNumber struct {
	rule   string
	number rules.Numbers
}

func (f *numberFallbacks) of(key ruleNumber) *atomic.Uint64 {
	count, _ := f.counts.LoadOrStore(key, new(atomic.Uint64))
	return count.(*atomic.Uint64)
}

func (f *numberFallbacks) observe(v *engine.Verdict) {
	for i := range v.Rules {
		r := &v.Rules[i]
		for number := rules.RateNumber; number <= r.Unreadable; number <<= 1 {
			if r.Unreadable&number != 0 {
				f.of(ruleNumber{r.Rule.Name, number}).Add(1)
			}
		}
	}
}

func (f *numberFallbacks) Describe(out chan<- *prometheus.Desc) { out <- fallbacksDesc }

func (f *numberFallbacks) Collect(out chan<- prometheus.Metric) {
	set := f.policy.Current()
	for key := range f.counts.Range {
		if set.Rule(key.(ruleNumber).rule) == nil {
			f.counts.Delete(key)
		}
	}
	for _, rule := range set.Rules {
		for _, source := range rule.NumberSources() {
			count := f.of(ruleNumber{rule.Name, source.Number}).Load()
			out <- prometheus.MustNewConstMetric(fallbacksDesc, prometheus.CounterValue, float64(count), rule.Name, source.Number.String())
		}
	}
}
