package replay

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/limits"
)

const (
	algorithms = 5
	// slidingLog is exact, so the others are measured against it.
	slidingLog = "sliding_log"
)

// A Comparison is what each algorithm would have done to the same requests.
type Comparison struct {
	Traffic
	Rate  string `json:"rate"`
	Burst int64  `json:"burst"`
	// Allowance and Period are the two parts of Rate.
	Allowance int64         `json:"-"`
	Period    time.Duration `json:"-"`
	Scenario  *Scenario     `json:"scenario,omitempty"`
	Keys      int           `json:"keys"`
	// KeysRefused counts the keys that at least one algorithm refused.
	KeysRefused int               `json:"keys_refused"`
	Algorithms  []AlgorithmResult `json:"algorithms"`
	Clients     []ComparedClient  `json:"clients"`
	// Shared and Affected are as in [Refusals].
	Shared   bool                      `json:"shared,omitempty"`
	Affected *Affected[ComparedClient] `json:"affected,omitempty"`
	// Chart and CloseUp have a series of units for each algorithm. They show an admitted
	// request when it goes through, which may be after a queue.
	Chart   *Chart `json:"-"`
	CloseUp *Chart `json:"-"`
}

// An AlgorithmResult is one row of a comparison.
type AlgorithmResult struct {
	Algorithm   string `json:"algorithm"`
	Admitted    int64  `json:"admitted"`
	Refused     int64  `json:"refused"`
	KeysRefused int    `json:"keys_refused"`
	// ClientsRefused is KeysRefused, or the number of senders if the comparison has Affected.
	ClientsRefused int `json:"clients_refused"`
	// Units is set if requests have costs.
	Units *Units `json:"units,omitempty"`
	// Peak is the most units of one key that went through within any one period.
	Peak int64 `json:"peak"`
	Delays
	// MemoryBytes is the most that the counters in use took at one time, in process.
	MemoryBytes int64 `json:"memory_bytes"`
	// Differing counts the verdicts that are not the sliding log's; DifferingShare is from 0 to 1.
	Differing      int64   `json:"differing"`
	DifferingShare float64 `json:"differing_share"`
}

// A ComparedClient is a key that some algorithm refused, with the refusals of each.
type ComparedClient struct {
	Key      string           `json:"key"`
	Requests int64            `json:"requests"`
	Units    int64            `json:"units,omitempty"`
	Refused  map[string]int64 `json:"refused"`
}

type contender struct {
	limit  headgate.Limit
	result AlgorithmResult
	sums   sums
	peak   peakMeter
	memory memoryMeter
}

// A comparedLedger is what each key sent, and what each algorithm refused it.
type comparedLedger struct {
	sent census
	each [algorithms]refusals
	all  refusals // by any algorithm, once for each
}

func (l *comparedLedger) add(key string, hit *Hit, allowed [algorithms]bool) {
	l.sent.add(key, hit.Cost)
	for i := range allowed {
		if !allowed[i] {
			l.each[i].add(key, hit.Micros, hit.Cost)
			l.all.add(key, hit.Micros, hit.Cost)
		}
	}
}

func (l *comparedLedger) clients(list listing) []ComparedClient {
	clients := []ComparedClient{}
	for _, k := range l.all.most(list.top) {
		client := ComparedClient{Key: list.name(k.key), Refused: map[string]int64{}}
		requests, units := l.sent.of(k.key)
		if client.Requests = requests; list.units {
			client.Units = units
		}
		for i, algorithm := range limits.Algorithms {
			client.Refused[algorithm] = l.each[i].of(k.key)
		}
		clients = append(clients, client)
	}
	return clients
}

// A contest puts each request to all five algorithms.
type contest struct {
	clock      Clock
	limiter    *headgate.Limiter
	contenders [algorithms]contender
	reference  int
	// senders is kept only if shared is set.
	keys, senders comparedLedger
	shared        bool
	timelines     *timelines
	closeUp       *closeUp
}

// newContest gives both buckets the same room: burst, or the rate's number if that is 0.
func newContest(rate headgate.Rate, burst int64) (*contest, error) {
	if burst == 0 {
		burst = rate.Units()
	}
	c := &contest{reference: slices.Index(limits.Algorithms, slidingLog)}
	for i, algorithm := range limits.Algorithms {
		limit, err := limits.Build(algorithm, algorithm, rate, burst, max(burst-1, 0))
		if err != nil && algorithm == slidingLog { // the others took the rate
			return nil, fmt.Errorf("compare measures against a sliding log, which holds at most 10,000,000 a period, found %s: "+
				"give the same rate for a shorter period, or try one algorithm with replay", rate)
		} else if err != nil {
			return nil, err
		}
		c.contenders[i] = contender{
			limit:  limit,
			result: AlgorithmResult{Algorithm: algorithm},
			peak:   peakMeter{period: rate.Period().Microseconds(), byKey: map[uint64]*passages{}},
			memory: memoryMeter{algorithm: algorithm, expires: map[uint64]int64{}},
		}
	}
	c.limiter = c.clock.NewLimiter()
	return c, nil
}

// Compare runs the selected requests of some logs through all five algorithms.
func Compare(ctx context.Context, logs Logs, selection Selection, rate headgate.Rate, burst int64, options Options) (*Comparison, error) {
	c, err := newContest(rate, burst)
	if err != nil {
		return nil, err
	}
	defer c.limiter.Close()
	if options.Charts {
		c.timelines, c.closeUp = newTimelines(algorithms, logBins), newCloseUp(rate.Period())
	}
	policy, err := selection.policy()
	if err != nil {
		return nil, err
	}
	c.shared = policy.Rules[0].SharesCounters()
	traffic, err := selection.each(ctx, logs, func(hit *Hit) error { return c.judge(ctx, hit) })
	if err != nil {
		return nil, err
	}
	var compared []headgate.Limit
	for i := range c.contenders {
		compared = append(compared, c.contenders[i].limit)
	}
	traffic.Caveat(compared...)
	comparison := c.finish(traffic, &options)
	if traffic.Last.Sub(traffic.First)/10 > rate.Period() {
		comparison.CloseUp = c.closeUp.chart()
	}
	return comparison, nil
}

// Compare runs the scenario through all five algorithms.
func (s *Scenario) Compare(ctx context.Context, rate headgate.Rate, burst int64, options Options) (*Comparison, error) {
	c, err := newContest(rate, burst)
	if err != nil {
		return nil, err
	}
	defer c.limiter.Close()
	if options.Charts {
		c.timelines = newTimelines(algorithms, scenarioBins)
	}
	times, err := s.times(rate)
	if err != nil {
		return nil, err
	}
	for _, at := range times {
		if err := c.judge(ctx, &Hit{Micros: at, Cost: 1}); err != nil {
			return nil, err
		}
	}
	sent := int64(len(times))
	comparison := c.finish(&Traffic{Matched: sent, Input: Input{
		Requests: sent, First: time.UnixMicro(times[0]).UTC(), Last: time.UnixMicro(times[sent-1]).UTC(),
		Files: []accesslog.File{}, SkippedLines: []accesslog.Line{}, Notes: []string{},
	}}, &options)
	comparison.Scenario = s
	return comparison, nil
}

func (c *contest) judge(ctx context.Context, hit *Hit) error {
	c.clock.Set(hit.Micros)
	c.closeUp.advance(hit.Micros)
	key := maphash.String(censusSeed, hit.Key)
	var allowed [algorithms]bool
	for i := range c.contenders {
		k := &c.contenders[i]
		d := c.limiter.AllowN(ctx, k.limit, hit.Key, hit.Cost)
		if d.Err != nil {
			return d.Err
		}
		o, delay := outcomeOf(d.Allowed), d.Delay.Microseconds()
		if allowed[i] = d.Allowed; d.Allowed {
			k.result.Admitted++
			k.result.add(d.Delay)
			k.peak.add(key, hit.Micros, delay, hit.Cost)
			k.memory.add(key, hit.Micros, hit.Micros+d.ResetAfter.Microseconds())
		}
		k.sums.add(o, hit.Cost, neverFits(k.limit, hit.Cost))
		c.timelines.add(i, hit.Micros+delay, o, hit.Cost)
		c.closeUp.add(i, hit.Micros+delay, o, hit.Cost)
	}
	if c.keys.add(hit.Key, hit, allowed); c.shared {
		c.senders.add(hit.Sender, hit, allowed)
	}
	for i := range c.contenders {
		if allowed[i] != allowed[c.reference] {
			c.contenders[i].result.Differing++
		}
	}
	return nil
}

func (c *contest) finish(traffic *Traffic, options *Options) *Comparison {
	bucket := c.contenders[0].limit
	comparison := &Comparison{
		Traffic: *traffic, Rate: bucket.Rate().String(), Burst: bucket.Capacity(), Allowance: bucket.Rate().Units(), Period: bucket.Rate().Period(),
		Keys: c.keys.sent.keys(), KeysRefused: len(c.keys.all.byKey), Clients: []ComparedClient{}, Shared: c.shared, Chart: c.timelines.chart(),
	}
	clients := &c.keys
	if traffic.rule != nil {
		names := traffic.naming(options)
		if comparison.Clients = c.keys.clients(names.keys); traffic.sendersBy != "" {
			clients = &c.senders
			comparison.Affected = &Affected[ComparedClient]{traffic.sendersBy, clients.sent.keys(), len(clients.all.byKey), clients.clients(names.senders)}
		}
	}
	for i := range c.contenders {
		k := &c.contenders[i]
		k.result.Refused, k.result.KeysRefused, k.result.ClientsRefused = c.keys.each[i].total, len(c.keys.each[i].byKey), len(clients.each[i].byKey)
		k.result.Units, k.result.Peak, k.result.MemoryBytes = k.sums.units(traffic.costSource), k.peak.peak, k.memory.peak
		k.result.DifferingShare = float64(k.result.Differing) / float64(traffic.Matched)
		comparison.Algorithms = append(comparison.Algorithms, k.result)
	}
	return comparison
}
