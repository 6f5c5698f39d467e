package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

// A ruleTally is what one rule of a policy has done so far.
type ruleTally struct {
	tally
	series                   int
	matched, refusedByOthers int64
	overage                  int64
	gaps                     keyGaps
	delays                   Delays
	unreadable               int64 // requests whose numbers fell back
	tenants                  tenantTallies
}

type run struct {
	clock       Clock
	describer   *describer
	engine, old *engine.Engine
	undivided   *engine.Engine // ignores fair_by; nil if no rule has it
	tallies     map[*rules.Rule]*ruleTally
	// whole is the policy's tally. Its keys are senders, and its costs the log's own.
	whole     tally
	timelines *timelines
	result    Result
	change    Change
}

// Run replays logs through a policy and, unless old is nil, through that one beside it.
func Run(ctx context.Context, logs Logs, policy, old *rules.Set, options Options) (*Result, error) {
	r := &run{tallies: map[*rules.Rule]*ruleTally{}}
	for i, rule := range policy.Rules {
		r.tallies[rule] = &ruleTally{series: i + 1, tally: tally{shared: rule.SharesCounters()}}
	}
	if options.Charts {
		r.timelines = newTimelines(len(policy.Rules)+1, logBins)
	}
	policies := []*rules.Set{policy}
	r.engine = r.newEngine(policy)
	defer r.engine.Limiter().Close()
	if r.undivided = r.newUndivided(policy); r.undivided != nil {
		defer r.undivided.Limiter().Close()
	}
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
	r.finish(policy, describeColumns(costColumns(logs.Options.Fields, summary)), &options)
	if old != nil {
		r.finishChange(old, &options)
	}
	r.explain(policy, summary)
	return &r.result, nil
}

func (r *run) newEngine(policy *rules.Set) *engine.Engine {
	return engine.New(engine.Config{Limiter: r.clock.NewLimiter(), Policy: rules.Fixed(policy), NoSlots: true, NoTotals: true})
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
	hit := Hit{Micros: record.Micros, Key: r.describer.sender(record, r.engine.Policy()), Cost: 1}
	if cost := r.describer.request.Cost; cost != nil {
		hit.Cost = *cost
	}
	if r.undivided != nil && verdict != nil {
		without, err := r.decide(ctx, r.undivided, record)
		if err != nil {
			return err
		}
		r.countTenants(verdict, without)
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
	default:
		r.result.Refused++
	}
	o := outcomeOf(verdict.Allowed)
	r.whole.add(&hit, o, r.count(verdict, hit.Key, record.Micros, newly), newly)
	r.timelines.add(0, record.Micros, o, 1)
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

// count adds a verdict to the tally of each rule, and reports whether the request can never fit an enforced one.
func (r *run) count(verdict *engine.Verdict, sender string, at int64, newly bool) (hopeless bool) {
	fitting := admitted // the outcome under a rule that has no objection
	if !verdict.Allowed {
		fitting = refusedByOthers
	}
	for i := range verdict.Skipped {
		t, cost := r.match(&verdict.Skipped[i], at, fitting)
		t.sums.add(fitting, cost, false)
	}
	refusers := 0
	for i := range verdict.Rules {
		part, o := &verdict.Rules[i], fitting
		if !part.Allowed {
			o = refused
		}
		t, cost := r.match(&part.Match, at, o)
		enforced, never := part.Mode == rules.Enforce, o == refused && neverFits(part.Limit, cost)
		t.add(&Hit{at, verdict.Counter(part).Key, sender, cost}, o, never, newly && enforced)
		if o == admitted {
			t.delays.add(part.Delay)
			t.overage += min(cost, part.Overage())
		} else if o == refused && enforced {
			refusers, hopeless = refusers+1, hopeless || never
		}
	}
	if refusers > 1 {
		r.result.RefusedBySeveral++
	}
	return hopeless
}

// match counts a request that a rule covers, and returns the rule's tally and the request's cost under it.
func (r *run) match(m *rules.Match, at int64, o outcome) (*ruleTally, int64) {
	t, cost := r.tallies[m.Rule], m.Cost
	if m.Standing != rules.Counted {
		cost = r.engine.Policy().CostUnder(m.Rule, &r.describer.request)
	}
	if t.matched++; o == refusedByOthers {
		t.refusedByOthers++
	}
	if t.gaps.add(m); m.Unreadable != 0 {
		t.unreadable++
	}
	r.timelines.add(t.series, at, o, cost)
	return t, cost
}

// finish fills in the result. loggedCosts describes the log's column of costs, if it has one.
func (r *run) finish(policy *rules.Set, loggedCosts string, options *Options) {
	result, by := &r.result, r.describer.sendersBy()
	result.Policy, result.Chart = Policy{Printable(options.Policy), policy.Version}, r.timelines.chart()
	result.Rules, r.change.Rules = []RuleResult{}, []RuleChange{}
	for _, rule := range policy.Rules {
		t, terms := r.tallies[rule], options.terms(rule)
		judged, costs := rule.Mode != rules.Off && !rule.HoldsSlot(), ""
		if judged {
			costs = terms.costSource(loggedCosts)
		}
		if judged && terms.Cost == "" {
			result.Units = r.whole.sums.units(loggedCosts)
		}
		names := options.naming(rule, by, costs)
		result.Rules = append(result.Rules, RuleResult{terms, judged, t.matched, t.refusedByOthers, names.refusals(&t.tally), t.delays, t.overage, t.tenants.shares(names.keys)})
		if t.keys.newly.total > 0 {
			r.change.Rules = append(r.change.Rules, names.change(rule.Name, &t.tally))
		}
	}
	senders, whole := options.senders(result.Units != nil), &r.whole.keys
	result.Affected, r.change.Affected = senders.affected(by, &whole.refused, &whole.sent), senders.affected(by, &whole.newly, &whole.sent)
}

func (r *run) finishChange(old *rules.Set, options *Options) {
	r.result.Against = &r.change
	r.change.Policy, r.change.PolicyRules = Policy{Printable(options.OldPolicy), old.Version}, []Terms{}
	for _, rule := range old.Rules {
		r.change.PolicyRules = append(r.change.PolicyRules, options.terms(rule))
	}
}

// explain adds a note wherever the log cannot tell what the policy would do.
func (r *run) explain(policy *rules.Set, s *accesslog.Summary) {
	in := &r.result.Input
	in.noteTokens(policy, s)
	noteKeyColumn(policy, s)
	for _, rule := range policy.Rules {
		switch t := r.tallies[rule]; {
		case rule.Mode == rules.Off:
		case rule.HoldsSlot():
			in.notef("Rule %q cannot be judged: it limits requests in flight, and a replay has only their times.", rule.Name)
		default:
			in.explainRule(policy, rule, t, s)
		}
	}
	in.noteTables(policy, s)
	if policy.Fleet != nil || policy.Worker != nil {
		in.notef("Load shedding cannot be judged: it depends on requests in flight, and a replay has only their times.")
	}
	if header := policy.ClientIPHeader(); header != "" && absent([]string{"header." + strings.ToLower(header)}, s) != "" {
		in.notef("The policy trusts proxies, but the log has no %s, so the logged address is taken as the client's.", header)
	}
	if r.result.Malformed > 0 {
		in.notef("%s would get a 400: a key is repeated with different values, a cost is out of range, or a body cannot be read.", Count(r.result.Malformed, "request"))
	}
	if r.result.Affected == nil && slices.ContainsFunc(r.result.Rules, func(rule RuleResult) bool { return rule.Shared && rule.Refused > 0 }) {
		in.notef(noSenders)
	}
	in.notef(noRetries)
}

func (in *Input) explainRule(policy *rules.Set, rule *rules.Rule, t *ruleTally, s *accesslog.Summary) {
	if names := absent(policy.SourcesOf(rule.MatchAttributes()), s); names != "" {
		in.notef("Rule %q cannot be judged fully: its match, except or overrides look at %s, which is not in the log.", rule.Name, names)
	}
	if t.matched == 0 {
		return
	}
	in.noteKey(fmt.Sprintf("The key of rule %q", rule.Name), policy.SourcesOf(rule.KeyAttributes()), rule, t.gaps, t.matched, s)
	in.noteNumbers(policy, rule, t.unreadable, s)
	in.noteFleet(rule)
	if names := absent(policy.SourcesOf(rule.CostAttributes()), s); names != "" {
		in.notef("Rule %q cannot be judged fully: its cost comes from %s, which is not in the log.", rule.Name, names)
	}
	if anchor := rule.AnchorAttribute(); anchor != "" && absent([]string{anchor}, s) != "" {
		in.notef("Rule %q cannot be judged fully: its anchor comes from %s, which is not in the log, so its windows follow the calendar.", rule.Name, anchor)
	}
	if rule.CostFromResponse != nil {
		in.notef("Rule %q cannot be judged fully: its true cost comes from the response, so each request stays at its estimate.", rule.Name)
	}
	if rule.CountStatus != nil && !s.Present["status"] {
		in.notef("Rule %q cannot be judged fully: the log has no statuses, so every attempt was counted.", rule.Name)
	}
	in.noteResolution(fmt.Sprintf("rule %q", rule.Name), s, rule.Limit)
}
