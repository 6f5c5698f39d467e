package envoy

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/statsd_exporter/pkg/mapper"

	"github.com/headgate/headgate"
)

// StatsOptions set up the metrics that have envoyproxy/ratelimit's names.
type StatsOptions struct {
	// Mapping is nil for that project's default.
	Mapping *StatMapping
	// MaxDetailed bounds the descriptors that are counted by value. Each takes at most
	// five series. Those past it are counted under their rule's own name.
	MaxDetailed int
}

// detailedLife is how long a descriptor that is not seen again keeps its series.
const detailedLife = time.Hour

// The statistics of the whole service.
const (
	requests = iota
	serviceErrors
	storeErrors
	shadowedCalls
	loads
	loadErrors
)

var serviceStatNames = [...]string{
	requests:      "ratelimit_server.ShouldRateLimit.total_requests",
	serviceErrors: "ratelimit.service.call.should_rate_limit.service_error",
	storeErrors:   "ratelimit.service.call.should_rate_limit.redis_error",
	shadowedCalls: "ratelimit.service.global_shadow_mode",
	loads:         "ratelimit.service.config_load_success",
	loadErrors:    "ratelimit.service.config_load_error",
}

// The statistics of a rule, all in units of cost.
const (
	totalHits = iota
	withinLimit
	nearLimit
	overLimit
	shadowMode
)

var ruleStatNames = [...]string{"total_hits", "within_limit", "near_limit", "over_limit", "shadow_mode"}

// stats keeps envoyproxy/ratelimit's statistics, and serves them as that project does.
type stats struct {
	options      StatsOptions
	config       func() *Config
	service      [len(serviceStatNames)]*series
	responseTime prometheus.Histogram // nil if the mapping drops it
	timeScale    float64              // by which the mapping multiplies milliseconds
	overflows    prometheus.Counter
	warnOfCap    func()

	mu       sync.RWMutex
	series   map[string]*series
	plain    map[*ruleCounts]*ruleStats
	detailed map[string]*ruleStats
}

// A series lasts as long as any statistic that is mapped to it, so that it never falls.
type series struct {
	total atomic.Uint64
	id    string // empty if the mapping drops it
	desc  *prometheus.Desc
	users int
}

type ruleStats struct {
	series   [len(ruleStatNames)]*series
	lastUsed atomic.Int64 // in Unix seconds; kept only for detailed names
}

func newStats(options StatsOptions, config func() *Config, log *slog.Logger) *stats {
	if options.Mapping == nil {
		options.Mapping = defaultMapping()
	}
	s := &stats{
		options: options, config: config,
		series: map[string]*series{}, plain: map[*ruleCounts]*ruleStats{}, detailed: map[string]*ruleStats{},
		overflows: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "headgate_envoy_detailed_overflow_total", Help: "Descriptors that were counted under their rule's name, and not by value, for lack of room.",
		}),
		warnOfCap: sync.OnceFunc(func() {
			log.Warn("a descriptor is too long for a metric, or --envoy-max-detailed is reached; such descriptors are counted under their rule's name", "max", options.MaxDetailed)
		}),
	}
	for i, name := range serviceStatNames {
		s.service[i] = s.seriesOf(name)
	}
	if mapped, kept := options.Mapping.of("ratelimit_server.ShouldRateLimit.response_time", mapper.MetricTypeObserver); kept {
		s.timeScale = mapped.scale
		buckets := slices.Compact(slices.Sorted(slices.Values(mapped.buckets)))
		s.responseTime = prometheus.NewHistogram(prometheus.HistogramOpts{Name: mapped.name, Help: statHelp, ConstLabels: mapped.labels, Buckets: buckets})
	}
	return s
}

// count adds one to a statistic of the service, unless s is nil.
func (s *stats) count(stat int) {
	if s != nil {
		s.service[stat].total.Add(1)
	}
}

func (s *stats) countCall(start time.Time) {
	if s.count(requests); s.responseTime != nil {
		s.responseTime.Observe(time.Since(start).Seconds() * 1000 * s.timeScale)
	}
}

// add counts the units of a hit's cost by where they fell. A cost that was charged
// across the limit is partly near it and partly over it.
func (r *ruleStats) add(h *hit, roomWhenNear int64) {
	add := func(stat int, units int64) { r.series[stat].total.Add(uint64(max(units, 0))) }
	result := h.result
	add(totalHits, result.Cost)
	if !h.over() {
		add(withinLimit, result.Cost)
		add(nearLimit, min(result.Cost, roomWhenNear-result.Remaining))
		return
	}
	over := result.Cost
	if excess := result.Used - result.Limit.Capacity(); excess > 0 && result.Charge == headgate.Force {
		over = min(over, excess)
	}
	add(nearLimit, min(result.Cost-over, roomWhenNear))
	if add(overLimit, over); h.shadow() {
		add(shadowMode, over)
	}
}

// of returns where to count a descriptor that matched a rule.
func (s *stats) of(rule *DescriptorRule, domain string, entries []*common.RateLimitDescriptor_Entry, now time.Time) *ruleStats {
	if rule.stat.byValue() {
		var space [256]byte
		if found := s.ofDetailed(rule.stat.appendDetailed(space[:0], domain, entries)); found != nil {
			found.lastUsed.Store(now.Unix())
			return found
		}
		s.overflows.Inc()
		s.warnOfCap()
	}
	s.mu.RLock()
	found := s.plain[rule.counts]
	s.mu.RUnlock()
	if found != nil {
		return found
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.plain[rule.counts] == nil {
		s.plain[rule.counts] = s.newRuleStats(rule.stat.plain)
	}
	return s.plain[rule.counts]
}

// ofDetailed returns nil if there is no room for the name.
func (s *stats) ofDetailed(name []byte) *ruleStats {
	s.mu.RLock()
	found, full := s.detailed[string(name)], len(s.detailed) >= s.options.MaxDetailed
	s.mu.RUnlock()
	if found != nil || full || len(name) > maxStatName {
		return found
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if found = s.detailed[string(name)]; found == nil && len(s.detailed) < s.options.MaxDetailed {
		found = s.newRuleStats(string(name))
		found.lastUsed.Store(time.Now().Unix()) // before a scrape can take it for idle
		s.detailed[string(name)] = found
	}
	return found
}

func (s *stats) newRuleStats(name string) *ruleStats {
	r, prefix := new(ruleStats), "ratelimit.service.rate_limit."+sanitizeStatName(name)+"."
	for i, stat := range ruleStatNames {
		r.series[i] = s.seriesOf(prefix + stat)
	}
	return r
}

func (s *stats) seriesOf(stat string) *series {
	mapped, kept := s.options.Mapping.of(stat, mapper.MetricTypeCounter)
	if !kept {
		return new(series)
	}
	id := mapped.id()
	if s.series[id] == nil {
		s.series[id] = &series{id: id, desc: prometheus.NewDesc(mapped.name, statHelp, nil, mapped.labels)}
	}
	s.series[id].users++
	return s.series[id]
}

// current ends the series of removed rules and of idle descriptors, and lists the rest.
func (s *stats) current() []*series {
	inForce := map[*ruleCounts]bool{}
	config := s.config()
	for _, rule := range config.everyRule() {
		inForce[rule.counts] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if config == s.config() { // or else a new rule would pass for a removed one
		maps.DeleteFunc(s.plain, func(rule *ruleCounts, r *ruleStats) bool { return !inForce[rule] && s.release(r) })
	}
	idleSince := time.Now().Add(-detailedLife).Unix()
	maps.DeleteFunc(s.detailed, func(_ string, r *ruleStats) bool { return r.lastUsed.Load() < idleSince && s.release(r) })
	return slices.Collect(maps.Values(s.series))
}

// release always returns true.
func (s *stats) release(r *ruleStats) bool {
	for _, one := range r.series {
		if one.users--; one.users == 0 {
			delete(s.series, one.id)
		}
	}
	return true
}

// Describe names nothing, since the names come from a mapping.
func (s *stats) Describe(chan<- *prometheus.Desc) {}

// Collect sends every series.
func (s *stats) Collect(to chan<- prometheus.Metric) {
	if to <- s.overflows; s.responseTime != nil {
		to <- s.responseTime
	}
	for _, one := range s.current() {
		metric, err := prometheus.NewConstMetric(one.desc, prometheus.CounterValue, float64(one.total.Load()))
		if err != nil {
			metric = prometheus.NewInvalidMetric(one.desc, err)
		}
		to <- metric
	}
}
