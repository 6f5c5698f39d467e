package replay

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

// A Result is what a policy would have done to the logged requests.
type Result struct {
	Input
	Admitted int64 `json:"admitted"`
	Refused  int64 `json:"refused"`
	// Malformed requests get a 400, because their key or cost cannot be read.
	Malformed int64        `json:"malformed"`
	Rules     []RuleResult `json:"rules"`
	Against   *Change      `json:"against,omitempty"`
	// Chart has a series for the whole policy, then one for each rule.
	Chart *Chart `json:"-"`
}

// A RuleResult is one rule's part. A request that two rules refuse counts under both.
type RuleResult struct {
	Name      string `json:"name"`
	Algorithm string `json:"algorithm"`
	Rate      string `json:"rate,omitempty"`
	Mode      string `json:"mode"`
	// Judged is false for a rule that is off or that a log cannot test.
	Judged  bool  `json:"judged"`
	Matched int64 `json:"matched"`
	Keys    int   `json:"keys"`
	// Refused is, for a shadow rule, what it would have refused.
	Refused     int64 `json:"refused"`
	KeysRefused int   `json:"keys_refused"`
	Delays
	Clients []Client `json:"clients"`
}

// Delays describes the waits in a leaky bucket's queue. The mean is of the requests that waited.
type Delays struct {
	Delayed     int64   `json:"delayed"`
	MeanDelayMS float64 `json:"mean_delay_ms"`
	MaxDelayMS  float64 `json:"max_delay_ms"`
}

func (d *Delays) add(delay time.Duration) {
	if delay > 0 {
		ms := float64(delay) / float64(time.Millisecond)
		d.Delayed++
		d.MeanDelayMS += (ms - d.MeanDelayMS) / float64(d.Delayed)
		d.MaxDelayMS = max(d.MaxDelayMS, ms)
	}
}

// A Change compares a policy, request by request, with an older one.
type Change struct {
	// Refused is what the older policy refused.
	Refused       int64 `json:"refused"`
	NewlyRefused  int64 `json:"newly_refused"`
	NewlyAdmitted int64 `json:"newly_admitted"`
	// Rules lists the rules that refuse what the older policy admitted.
	Rules []RuleChange `json:"rules"`
}

// A RuleChange is whom one rule newly refuses.
type RuleChange struct {
	Name         string   `json:"name"`
	NewlyRefused int64    `json:"newly_refused"`
	Keys         int      `json:"keys"`
	Clients      []Client `json:"clients"`
}

// A tally is what has become of one rule so far.
type tally struct {
	series         int
	matched        int64
	gaps           keyGaps
	requests       census
	refused, newly refusals
	delays         Delays
}

type run struct {
	clock       Clock
	describer   *describer
	engine, old *engine.Engine
	tallies     map[*rules.Rule]*tally
	timelines   *timelines
	result      Result
	change      Change
}

// Run replays logs through a policy and, unless old is nil, through that one beside it.
func Run(ctx context.Context, logs Logs, policy, old *rules.Set, options Options) (*Result, error) {
	r := &run{tallies: map[*rules.Rule]*tally{}}
	for i, rule := range policy.Rules {
		r.tallies[rule] = &tally{series: i + 1, requests: census{}}
	}
	if options.Charts {
		r.timelines = newTimelines(len(policy.Rules)+1, logBins)
	}
	policies := []*rules.Set{policy}
	r.engine = r.newEngine(policy)
	defer r.engine.Limiter().Close()
	if old != nil {
		policies, r.old = append(policies, old), r.newEngine(old)
		defer r.old.Limiter().Close()
	}
	r.describer = newDescriber(logs.Options.Fields, policies...)

	// The reader stops when ctx ends. No decision should come back as cancelled before that.
	calls := context.WithoutCancel(ctx)
	summary, err := r.describer.read(ctx, logs, func(record *accesslog.Record) error { return r.visit(calls, record) })
	if err != nil {
		return nil, err
	}
	r.result.Input = newInput(summary, logs.Options.Fields)
	r.finish(policy, &options)
	r.explain(policy, summary)
	return &r.result, nil
}

func (r *run) newEngine(policy *rules.Set) *engine.Engine {
	return engine.New(engine.Config{
		Limiter:    r.clock.NewLimiter(),
		Policy:     rules.Fixed(policy),
		NoShedding: true,
		Adjust: func(m *rules.Match) {
			if m.Rule.HoldsSlot() {
				m.Mode = rules.Off
			}
		},
	})
}

// decide judges a request and ends it at once with its logged status. A malformed request has no verdict.
func (r *run) decide(ctx context.Context, e *engine.Engine, record *accesslog.Record) (*engine.Verdict, error) {
	intent := engine.Track
	if record.Status == 0 {
		intent = engine.Once
	}
	verdict, err := e.Decide(ctx, r.describer.describe(record, e.Policy()), intent)
	if err != nil {
		if _, malformed := errors.AsType[*rules.RequestError](err); malformed {
			return nil, nil
		}
		return nil, fmt.Errorf("the request at %s: %w", time.UnixMicro(record.Micros).UTC().Format(time.RFC3339), err)
	}
	return verdict, verdict.Finish(ctx, engine.Ending{Status: record.Status})
}

func (r *run) visit(ctx context.Context, record *accesslog.Record) error {
	r.clock.Set(record.Micros)
	verdict, err := r.decide(ctx, r.engine, record)
	if err != nil {
		return err
	}
	newly := false
	if r.old != nil {
		before, err := r.decide(ctx, r.old, record)
		if err != nil {
			return err
		}
		newly = r.change.add(before, verdict)
	}
	switch {
	case verdict == nil:
		r.result.Malformed++
		return nil
	case verdict.Allowed:
		r.result.Admitted++
		r.timelines.add(0, record.Micros, admitted)
	default:
		r.result.Refused++
		r.timelines.add(0, record.Micros, refused)
	}
	r.count(verdict, record.Micros, newly)
	return nil
}

// add counts two verdicts on one request, and reports whether it is newly refused.
func (c *Change) add(before, now *engine.Verdict) bool {
	wasRefused, isRefused := before != nil && !before.Allowed, now != nil && !now.Allowed
	if wasRefused {
		c.Refused++
	}
	if wasRefused && now != nil && now.Allowed {
		c.NewlyAdmitted++
	}
	if isRefused && !wasRefused {
		c.NewlyRefused++
	}
	return isRefused && !wasRefused
}

func (r *run) count(verdict *engine.Verdict, at int64, newly bool) {
	for i := range verdict.Skipped {
		t := r.tallies[verdict.Skipped[i].Rule]
		t.matched++
		t.gaps.add(&verdict.Skipped[i])
		r.timelines.add(t.series, at, admitted)
	}
	for i := range verdict.Rules {
		part := &verdict.Rules[i]
		t := r.tallies[part.Rule]
		t.matched++
		t.gaps.add(&part.Match)
		t.requests.add(part.Key)
		if part.Allowed {
			t.delays.add(part.Delay)
			r.timelines.add(t.series, at, admitted)
			continue
		}
		t.refused.add(part.Key, at)
		r.timelines.add(t.series, at, refused)
		if newly && part.Mode == rules.Enforce {
			t.newly.add(part.Key, at)
		}
	}
}

func (r *run) finish(policy *rules.Set, options *Options) {
	r.result.Rules, r.change.Rules = []RuleResult{}, []RuleChange{}
	for _, rule := range policy.Rules {
		t := r.tallies[rule]
		result := RuleResult{
			Name: rule.Name, Algorithm: rule.Limit.Algorithm(), Mode: rule.Mode.String(), Judged: rule.Mode != rules.Off && !rule.HoldsSlot(),
			Matched: t.matched, Keys: len(t.requests), Refused: t.refused.total, KeysRefused: len(t.refused.byKey),
			Delays: t.delays, Clients: options.clients(rule, &t.refused, t.requests),
		}
		if !rule.HoldsSlot() {
			result.Rate = rule.Limit.Rate().String()
		}
		r.result.Rules = append(r.result.Rules, result)
		if t.newly.total > 0 {
			r.change.Rules = append(r.change.Rules, RuleChange{rule.Name, t.newly.total, len(t.newly.byKey), options.clients(rule, &t.newly, t.requests)})
		}
	}
	if r.old != nil {
		r.result.Against = &r.change
	}
	r.result.Chart = r.timelines.chart()
}

// explain adds a note wherever the log cannot tell what the policy would do.
func (r *run) explain(policy *rules.Set, s *accesslog.Summary) {
	in := &r.result.Input
	for _, rule := range policy.Rules {
		switch t := r.tallies[rule]; {
		case rule.Mode == rules.Off:
		case rule.HoldsSlot():
			in.notef("Rule %q cannot be judged: it limits requests in flight, and a replay has only their times.", rule.Name)
		default:
			in.explainRule(rule, t, s)
		}
	}
	if policy.Fleet != nil || policy.Worker != nil {
		in.notef("Load shedding cannot be judged: it depends on requests in flight, and a replay has only their times.")
	}
	if header := policy.ClientIPHeader(); header != "" && absent([]string{"header." + strings.ToLower(header)}, s) != "" {
		in.notef("The policy trusts proxies, but the log has no %s, so the logged address is taken as the client's.", header)
	}
	if r.result.Malformed > 0 {
		in.notef("%s would get a 400: a key is repeated with different values, or a cost is out of range.", Count(r.result.Malformed, "request"))
	}
	in.notef(noRetries)
}

func (in *Input) explainRule(rule *rules.Rule, t *tally, s *accesslog.Summary) {
	if names := absent(rule.MatchAttributes(), s); names != "" {
		in.notef("Rule %q cannot be judged fully: its match, except or overrides look at %s, which is not in the log.", rule.Name, names)
	}
	if t.matched == 0 {
		return
	}
	in.noteKey(fmt.Sprintf("The key of rule %q", rule.Name), rule, t.gaps, t.matched, s)
	if names := absent(rule.CostAttributes(), s); names != "" {
		in.notef("Rule %q cannot be judged fully: its cost comes from %s, which is not in the log.", rule.Name, names)
	}
	if rule.CostFromResponse != nil {
		in.notef("Rule %q cannot be judged fully: its true cost comes from the response, so each request stays at its estimate.", rule.Name)
	}
	if rule.CountStatus != nil && !s.Present["status"] {
		in.notef("Rule %q cannot be judged fully: the log has no statuses, so every attempt was counted.", rule.Name)
	}
	in.noteResolution(fmt.Sprintf("rule %q", rule.Name), s, rule.Limit)
}
