package metrics

import (
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

var decisionsDesc = prometheus.NewDesc("headgate_decisions_total",
	"What each rule did. A request that fits a rule but is refused by another is not counted under it.", []string{"rule", "outcome"}, nil)

type outcomeCounts [ops.Outcomes]atomic.Uint64

// ruleCounts reports the rules of the policy in force, and no others.
type ruleCounts struct {
	policy *rules.Live
	byName sync.Map // of *outcomeCounts
	// blockedAddresses counts the requests that no rule saw, as their address is blocked.
	blockedAddresses atomic.Uint64
}

func (c *ruleCounts) of(name string) *outcomeCounts {
	counts, ok := c.byName.Load(name)
	if !ok {
		counts, _ = c.byName.LoadOrStore(name, new(outcomeCounts))
	}
	return counts.(*outcomeCounts)
}

func (c *ruleCounts) observe(v *engine.Verdict) {
	if v.Name == engine.AddressBlock {
		c.blockedAddresses.Add(1)
		return
	}
	for i := range v.Rules {
		if r := &v.Rules[i]; r.Reason != engine.Canceled && (v.Allowed || !r.Allowed) {
			c.of(r.Rule.Name)[r.Outcome()].Add(1)
		}
	}
}

func (c *ruleCounts) forgetRemoved() {
	set := c.policy.Current()
	for name := range c.byName.Range {
		if set.Rule(name.(string)) == nil {
			c.byName.Delete(name)
		}
	}
}

func (c *ruleCounts) Describe(out chan<- *prometheus.Desc) { out <- decisionsDesc }

func (c *ruleCounts) Collect(out chan<- prometheus.Metric) {
	if count := c.blockedAddresses.Load(); count > 0 {
		out <- prometheus.MustNewConstMetric(decisionsDesc, prometheus.CounterValue, float64(count), engine.AddressBlock, ops.Refused.String())
	}
	for _, rule := range c.policy.Current().Rules {
		counts := c.of(rule.Name)
		expected := [ops.Outcomes]bool{ops.Admitted: true, ops.Delayed: rule.Paces(), ops.Refused: true, ops.ShadowRefused: rule.Mode == rules.Shadow, ops.Overage: rule.MayBeSoft()}
		for outcome := range ops.Outcomes {
			if count := counts[outcome].Load(); count > 0 || expected[outcome] {
				out <- prometheus.MustNewConstMetric(decisionsDesc, prometheus.CounterValue, float64(count), rule.Name, outcome.String())
			}
		}
	}
}

var (
	keysDesc       = prometheus.NewDesc("headgate_keys", "Counters and blocks held in this process.", nil, nil)
	bytesDesc      = prometheus.NewDesc("headgate_memory_bytes", "Memory that those take, out of --max-memory.", nil, nil)
	evictionsDesc  = prometheus.NewDesc("headgate_evictions_total", "Counters forgotten early, at --max-memory.", nil, nil)
	pendingDesc    = prometheus.NewDesc("headgate_write_back_pending", "Charges and blocks from an outage that the store has yet to hear of.", nil, nil)
	skippedDesc    = prometheus.NewDesc("headgate_write_back_skipped_total", "Calls from an outage that the store will not hear of again: sent and unanswered, or dropped for want of memory.", []string{"reason"}, nil)
	toleratedDesc  = prometheus.NewDesc("headgate_tolerance_admitted_total", "Checks that a tolerance admitted without waiting for the store.", nil, nil)
	unreportedDesc = prometheus.NewDesc("headgate_tolerance_unreported", "Their units that the store has yet to acknowledge.", nil, nil)
	nodesDesc      = prometheus.NewDesc("headgate_nodes", "Nodes between which limits are split without a store, or in an outage.", nil, nil)
	degradedDesc   = prometheus.NewDesc("headgate_store_degraded", "1 while the store is failing some calls, or all.", nil, nil)
	policyDesc     = prometheus.NewDesc("headgate_policy_info", "The version of the policy in force, as a label.", []string{"version"}, nil)
	sheddingDesc   = prometheus.NewDesc("headgate_shedding_ratio", "Share of requests that the worker shedder turns away.", []string{"priority"}, nil)
)

// engineState reads its figures at each scrape.
type engineState struct {
	limiter *headgate.Limiter
	policy  *rules.Live
	hooks   *engine.Hooks
}

func (s engineState) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, out) }

func (s engineState) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	stats, degraded := s.limiter.Stats(), 0.0
	if stats.Degraded {
		degraded = 1
	}
	gauge(keysDesc, float64(stats.Keys))
	gauge(bytesDesc, float64(stats.Bytes))
	gauge(nodesDesc, float64(stats.Nodes))
	gauge(degradedDesc, degraded)
	gauge(policyDesc, 1, s.policy.Current().Version)
	for _, priority := range priorities {
		gauge(sheddingDesc, s.hooks.Shedding(priority), priority.String())
	}
	out <- prometheus.MustNewConstMetric(evictionsDesc, prometheus.CounterValue, float64(stats.Evictions))
	out <- prometheus.MustNewConstMetric(toleratedDesc, prometheus.CounterValue, float64(stats.Tolerated))
	gauge(unreportedDesc, float64(stats.Unreported))
	gauge(pendingDesc, float64(stats.WriteBackPending))
	out <- prometheus.MustNewConstMetric(skippedDesc, prometheus.CounterValue, float64(stats.WriteBackUnanswered), "unanswered")
	out <- prometheus.MustNewConstMetric(skippedDesc, prometheus.CounterValue, float64(stats.WriteBackDropped), "dropped")
}

var changesDesc = prometheus.NewDesc("headgate_live_changes", "Operators' changes in force on this node. The kind all is the switch over every rule.", []string{"kind"}, nil)

// liveChanges works with a nil agent, which has none.
type liveChanges struct{ agent *ops.Agent }

func (c liveChanges) Describe(out chan<- *prometheus.Desc) { out <- changesDesc }

func (c liveChanges) Collect(out chan<- prometheus.Metric) {
	n := c.agent.Snapshot().Counts()
	counts := map[string]int{ops.Override: n.Overrides, ops.Block: n.Blocks, ops.Mode: n.Modes, "all": n.Everything}
	for kind, count := range counts {
		out <- prometheus.MustNewConstMetric(changesDesc, prometheus.GaugeValue, float64(count), kind)
	}
}
