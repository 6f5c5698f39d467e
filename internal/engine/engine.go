// Package engine decides described requests: it matches them against the policy
// in force, asks the limiter once, and returns a [Verdict]. The middleware, the
// proxy, the decision API, forward-auth and replay all go through it.
//
// It never sleeps unless asked to with [Verdict.Wait], and judges by the
// limiter's clock alone, so it runs as well on a log's time.
//
//	v, err := e.Decide(ctx, request, engine.Track)
//	if err != nil { ... }          // a *rules.RequestError is the caller's fault
//	v.Wait(ctx)                    // only if the delay is ours to serve
//	if !v.Allowed { ... }          // see package httpgate
//	defer v.Finish(ctx, ending)
package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// Config holds an Engine's parts. Limiter and Policy are required.
type Config struct {
	Limiter *headgate.Limiter
	Policy  *rules.Live
	// Observe hears of every verdict but a Peek's, on the caller's goroutine and
	// before any wait. It must be quick, and must not keep or change the verdict.
	Observe func(*Verdict)
	// Adjust may change the mode, limit or standing of each match before it is
	// acted on. It sees rules that are off, too.
	Adjust func(*rules.Match)
	// Agent applies operators' live changes, and hears what was decided. It may be nil.
	Agent *ops.Agent
	// Utilization replaces the worker shedder's count of requests in flight.
	Utilization func() float64
	// NoShedding ignores the policy's shedders, as a replay must.
	NoShedding bool
}

// Engine is safe for concurrent use. It starts no goroutine and needs no closing.
type Engine struct {
	config Config

	shedders    atomic.Pointer[shedders]
	reconfigure sync.Mutex
}

// New returns an Engine.
func New(config Config) *Engine {
	e := &Engine{config: config}
	ops.Enforces(config.Agent, e, func(e *Engine) ops.Source { return describePolicy(e.Policy()) })
	return e
}

// Policy returns the policy in force.
func (e *Engine) Policy() *rules.Set { return e.config.Policy.Current() }

// Limiter returns the limiter that the engine counts in.
func (e *Engine) Limiter() *headgate.Limiter { return e.config.Limiter }

// Intent says what the caller will do with a verdict.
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
	if err := checkCost(r); err != nil {
		return nil, err
	}
	v := e.newVerdict(set)
	var room [4]rules.Match
	for _, m := range set.Match(r, room[:0]) {
		if err := v.include(m, intent); err != nil {
			return nil, err
		}
	}
	return e.decide(ctx, v, e.checkShedders(ctx, v, r, intent), intent)
}

// DecideKey judges a key under one rule alone: see [rules.Set.MatchKey].
// Shedders do not apply.
func (e *Engine) DecideKey(ctx context.Context, rule string, key []string, r *rules.Request, intent Intent) (*Verdict, error) {
	if err := checkCost(r); err != nil {
		return nil, err
	}
	v := e.newVerdict(e.Policy())
	m, err := v.Policy.MatchKey(rule, key, r)
	if err != nil {
		return nil, err
	}
	if m.Rule.HoldsSlot() && intent == Once {
		return nil, &rules.RequestError{Field: "reserve", Problem: fmt.Sprintf("must be true for rule %q, whose slots are held until they are settled", rule)}
	}
	if err := v.include(m, intent); err != nil {
		return nil, err
	}
	return e.decide(ctx, v, nil, intent)
}

// Block refuses a key under one rule for d. The key is given as for DecideKey.
func (e *Engine) Block(ctx context.Context, rule string, key []string, d time.Duration) error {
	m, err := e.locate(rule, key)
	if err != nil {
		return err
	}
	return e.config.Limiter.Block(ctx, m.Limit, m.Key, d)
}

func (e *Engine) locate(rule string, key []string) (rules.Match, error) {
	m, err := e.Policy().MatchKey(rule, key, &rules.Request{})
	if err == nil && m.KeyMissing {
		err = &rules.RequestError{Field: "key", Problem: fmt.Sprintf("is required by rule %q", rule)}
	}
	return m, err
}

func checkCost(r *rules.Request) error {
	if r.Cost != nil && (*r.Cost < 0 || *r.Cost > rules.MaxCost) {
		return rules.CostError("cost")
	}
	return nil
}

func (e *Engine) newVerdict(set *rules.Set) *Verdict {
	v := &Verdict{Policy: set, Answer: Answer{Allowed: true}, engine: e}
	v.Rules = v.room[:0]
	if e.config.Observe != nil {
		v.started = time.Now()
	}
	return v
}

// include files a match under the rules that apply, or under those passed over.
func (v *Verdict) include(m rules.Match, intent Intent) error {
	v.Rules = append(v.Rules, Result{Match: m})
	last := len(v.Rules) - 1
	r := &v.Rules[last]
	if adjust := v.engine.config.Adjust; adjust != nil {
		adjust(&r.Match)
	}
	r.applyChanges(v.engine.config.Agent.Snapshot())
	switch {
	case r.Mode == rules.Off, r.Rule.HoldsSlot() && intent == Once:
	case r.Standing == rules.Counted, r.Standing == rules.Keyless:
		return nil
	case r.Standing == rules.Malformed && r.Mode == rules.Enforce:
		return r.Err
	}
	v.Skipped = append(v.Skipped, r.Match)
	v.Rules = v.Rules[:last]
	return nil
}

// decide makes the one call to the limiter. fleet holds the fleet shedder's checks.
func (e *Engine) decide(ctx context.Context, v *Verdict, fleet []headgate.Check, intent Intent) (*Verdict, error) {
	if v.Allowed {
		if err := e.ask(ctx, v, fleet, intent); err != nil {
			v.leave()
			return nil, err
		}
	}
	if !v.Allowed {
		v.leave()
	}
	if e.config.Agent != nil && intent != Peek {
		v.recordTraffic(e.config.Agent)
	}
	if e.config.Observe != nil && intent != Peek {
		v.Took = time.Since(v.started)
		e.config.Observe(v)
	}
	return v, nil
}

func (e *Engine) ask(ctx context.Context, v *Verdict, fleet []headgate.Check, intent Intent) error {
	if err := v.fitGroup(rules.MaxApplied - len(fleet)); err != nil {
		return err
	}
	dry := intent == Peek || slices.ContainsFunc(v.Rules, func(r Result) bool {
		return (r.Standing == rules.Keyless || r.barredFor > 0) && r.Mode == rules.Enforce
	})
	if dry {
		fleet = nil
	}
	var room [4]headgate.Check
	checks, reserve := room[:0], intent == Reserve || len(fleet) > 0
	for i := range v.Rules {
		if r := &v.Rules[i]; r.Standing == rules.Counted {
			checks = append(checks, r.Check().WithMode(checkMode(r.Mode, dry || r.barredFor > 0)))
			reserve = reserve || (intent == Track && r.Rule.NeedsEnd())
		}
	}
	checks = append(checks, fleet...)

	var overall headgate.Decision
	var each []headgate.Decision
	switch {
	case len(checks) == 0:
	case reserve && !dry:
		v.reservation, overall, each = e.config.Limiter.Reserve(ctx, checks...)
	default:
		overall, each = e.config.Limiter.AllowAll(ctx, checks...)
	}
	if overall.Reason == headgate.Invalid {
		return overall.Err
	}
	v.At, v.Err = overall.At, overall.Err
	v.record(each)
	if !dry {
		e.startBlocks(ctx, v)
	}
	v.conclude()
	v.concludeFleet(fleet, each[len(each)-len(fleet):])
	if intent == Once && v.Allowed {
		e.countAttempt(ctx, v)
	}
	return nil
}

func checkMode(mode rules.Mode, dry bool) headgate.Mode {
	switch {
	case dry:
		return headgate.DryRun
	case mode == rules.Shadow:
		return headgate.Shadow
	}
	return headgate.Enforce
}

// fitGroup passes over shadow rules, which may never cost a request anything,
// until the rest fit one group of checks.
func (v *Verdict) fitGroup(most int) error {
	for i := len(v.Rules) - 1; i >= 0 && len(v.Rules) > most; i-- {
		if v.Rules[i].Mode == rules.Shadow {
			v.Skipped = append(v.Skipped, v.Rules[i].Match)
			v.Rules = slices.Delete(v.Rules, i, i+1)
		}
	}
	if len(v.Rules) > most {
		return fmt.Errorf("%d rules of the policy apply to this request, and at most %d may", len(v.Rules), most)
	}
	return nil
}
