// Package engine is everything between a front end's matching and its answer:
// operators' live changes, shedders, lockouts, the wait for a turn, settling, and
// telling observers. Every front end goes through it.
//
//	v, err := e.Decide(ctx, request, engine.Track|engine.Wait)
//	if err != nil { ... }          // a *rules.RequestError is the caller's fault
//	if !v.Allowed { ... }          // see package httpgate
//	defer v.Finish(ctx, ending)
//
// [Engine.Decide] matches a request against the policy. A front end that finds
// its own limits uses [Engine.DecideChecks] or, if it also has its own way to
// charge them, [Engine.Begin].
//
// The engine sleeps only under [Wait], and otherwise judges by the limiter's clock
// alone, so it runs as well on a log's time.
package engine

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/logthrottle"
	"github.com/headgate/headgate/internal/meter"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

// Config holds an Engine's parts. Limiter is required.
type Config struct {
	Limiter *headgate.Limiter
	// Policy may be nil if every front end brings its own limits.
	Policy *rules.Live
	// Observers hear what became of each request, in this order.
	Observers []Observer
	// Notifier is told of usage and lockouts, from which it makes events. It may be nil.
	Notifier Notifier
	// Log hears of faults in the policy's data, and of totals that are late or lost. Nil is [slog.Default].
	Log *slog.Logger
	// Agent applies operators' live changes, and hears what was decided. It may be nil.
	Agent *ops.Agent
	// Utilization replaces the worker shedder's count of requests in flight.
	Utilization func() float64
	// NoSlots passes over concurrency rules and shedders. A replay needs that, as
	// it does not know which requests were in flight together.
	NoSlots bool
	// Undivided counts a rule with fair_by first come, first served, for a replay to compare with.
	Undivided bool
	// Timed has each decision timed even if nothing observes it.
	Timed bool
	// NoTotals turns off the totals of metered rules, and the warning that notify has no Notifier.
	NoTotals bool
}

// Engine is safe for concurrent use, and needs no closing.
type Engine struct {
	config Config
	// timeout is the limiter's, or 0 if its counters are in this process.
	timeout time.Duration
	hooks   *Hooks              // nil without a policy
	faults  func() *slog.Logger // throttled

	shedders    atomic.Pointer[shedders]
	reconfigure sync.Mutex
	loggedGaps  sync.Map
	pools       pools // of rules with fair_by

	warnedOfNotify atomic.Pointer[rules.Set]
}

// New returns an Engine.
func New(config Config) *Engine {
	e := &Engine{config: config}
	e.faults = sync.OnceValue(func() *slog.Logger { return logthrottle.New(cmp.Or(config.Log, logqueue.Default())) })
	if config.Log != nil {
		meter.Of(config.Limiter).LogTo(config.Log)
	}
	if store.SharedOf(config.Limiter) != nil {
		e.timeout = store.TimeoutOf(config.Limiter)
	}
	if config.Policy != nil {
		HooksOf(config.Policy).join(e)
		ops.Enforces(config.Agent, e, func(e *Engine) ops.Source { return describePolicy(e.Policy()) })
		if config.Agent != nil {
			config.Policy.RefreshTablesWithFleet(config.Agent.RefreshAsked)
		}
	}
	return e
}

// Policy returns the policy in force.
func (e *Engine) Policy() *rules.Set { return e.config.Policy.Current() }

// Limiter returns the limiter that the engine counts in.
func (e *Engine) Limiter() *headgate.Limiter { return e.config.Limiter }

// Agent returns Config.Agent.
func (e *Engine) Agent() *ops.Agent { return e.config.Agent }

// Intent says what the caller will do with a verdict. It is one of Once, Peek,
// Track and Reserve, with or without Wait.
type Intent uint8

const (
	// Once is for a caller that never reports the request's end. Concurrency rules
	// and shedders do not apply, count_status counts every attempt, and costs stay
	// at their estimates.
	Once Intent = iota
	// Peek charges nothing and starts no block. Shedders do not apply.
	Peek
	// Track is for a caller that serves the request, then calls [Verdict.Finish].
	Track
	// Reserve is for a caller that passes an admitted request on with
	// [Verdict.Handoff]. The worker shedder does not apply: the work is done elsewhere.
	Reserve

	// Wait holds a request that a leaky bucket delays, and returns the verdict when
	// its turn has come. A turn that would miss the context's deadline is refused at
	// once, uncharged. Without Wait, the caller must sleep for the verdict's Delay.
	Wait Intent = 1 << 7
)

// Decide judges a request under every rule that covers it, all or nothing. It
// does not keep r. After an error nothing has been charged: a
// *rules.RequestError is a fault in the request, any other one in the policy.
func (e *Engine) Decide(ctx context.Context, r *rules.Request, intent Intent) (*Verdict, error) {
	return e.DecideUnder(ctx, e.Policy(), r, intent)
}

// DecideUnder is Decide for a caller that has already used a version of the
// policy, to find the client's address.
func (e *Engine) DecideUnder(ctx context.Context, set *rules.Set, r *rules.Request, intent Intent) (*Verdict, error) {
	var attributes rules.Attributes
	attributes.Init(set, r)
	return e.DecideAttributes(ctx, &attributes, intent)
}

// DecideAttributes is Decide for a caller that has more to ask about the request.
func (e *Engine) DecideAttributes(ctx context.Context, attributes *rules.Attributes, intent Intent) (*Verdict, error) {
	if err := checkCost(attributes.Request()); err != nil {
		return nil, err
	}
	v := e.newVerdict(attributes.Set(), intent)
	v.hasBody = attributes.Request().Body != nil
	if !v.admitsClient(attributes.Request().IP) {
		return v.decide(ctx, nil)
	}
	if attributes.Request().Body.Streams() {
		attributes.UseModes(e.config.Agent.Snapshot())
	}
	var room [4]rules.Match
	matches := attributes.Match(room[:0])
	for i := range matches {
		if err := v.include(&matches[i]); err != nil {
			return nil, err
		}
	}
	if !v.hasTables() {
		return v.decide(ctx, nil)
	}
	v.notePrices(attributes)
	fleet := v.checkShedders(ctx, attributes)
	if attributes.Waited() {
		v.started = time.Now() // a slow client must not use up the store's time
	}
	return v.decide(ctx, fleet)
}

// DecideKey judges a key under one rule alone: see [rules.Set.MatchKey].
// Shedders do not apply.
func (e *Engine) DecideKey(ctx context.Context, rule string, key []string, r *rules.Request, intent Intent) (*Verdict, error) {
	if err := checkCost(r); err != nil {
		return nil, err
	}
	v := e.newVerdict(e.Policy(), intent)
	v.hasBody = r.Body != nil
	m, err := v.Policy.MatchKey(rule, key, r)
	if err != nil {
		return nil, err
	}
	if m.Rule.HoldsSlot() && v.intent == Once {
		return nil, &rules.RequestError{Field: "reserve", Problem: fmt.Sprintf("must be true for rule %q, whose slots are held until they are settled", rule)}
	}
	client := r.IP
	if !client.IsValid() && (v.waits || e.config.Agent.Snapshot().BlocksAddresses()) {
		client = addressInKey(m.Rule, key)
	}
	if !v.admitsClient(client) {
		return v.decide(ctx, nil)
	}
	if err := v.include(&m); err != nil {
		return nil, err
	}
	if v.hasTables() && v.intent == Peek {
		v.notePlanUnknown(&m, key, r)
	}
	return v.decide(ctx, nil)
}

// DecideChecks judges checks that a program made, each as a rule that has its
// limit's name. Operators' changes and the policy's shedders do not apply. An
// error is a check that is out of bounds.
func (e *Engine) DecideChecks(ctx context.Context, checks []headgate.Check, intent Intent) (*Verdict, error) {
	v := e.newVerdict(nil, intent)
	v.protocol = &Protocol{checks: checks}
	standIns := make([]rules.Rule, len(checks))
	for i, check := range checks {
		rule := &standIns[i]
		if rule.Name, rule.Limit = check.Limit().Name(), check.Limit(); check.Mode() != headgate.Enforce {
			rule.Mode = rules.Shadow
		}
		m := rules.Match{Rule: rule, Mode: rule.Mode, Limit: rule.Limit, Key: check.Key(), Cost: check.Cost()}
		v.Rules = append(v.Rules, Result{Match: m, Charge: check.Mode()})
	}
	return v.decide(ctx, nil)
}

// Block refuses a key under one rule for d. The key is given as for DecideKey.
func (e *Engine) Block(ctx context.Context, rule string, key []string, d time.Duration) error {
	m, err := e.Policy().MatchKey(rule, key, &rules.Request{})
	switch {
	case err != nil:
		return err
	case m.KeyMissing:
		return &rules.RequestError{Field: "key", Problem: fmt.Sprintf("is required by rule %q", rule)}
	}
	return e.config.Limiter.Block(ctx, m.Limit, m.Key, d)
}

func checkCost(r *rules.Request) error {
	if r.Cost != nil && (*r.Cost < 0 || *r.Cost > rules.MaxCost) {
		return rules.CostError("cost")
	}
	return nil
}
