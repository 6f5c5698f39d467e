package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/shed"
)

// A Hook hears from every engine that enforces one policy, whether that was made
// before it was added or after. Any of its functions may be nil.
type Hook struct {
	// Decided hears of the requests that arrive once the hook has been added.
	Decided Observer
	// Settled hears of each correction under a policy that [rules.Set.Bills], on any goroutine.
	Settled func(Settlement)
	// UsageMissing hears of a response that gave a rule no final cost. gap is one of
	// [rules.UsageGaps]. If no hook has it, the first of each kind is logged.
	UsageMissing func(rule *rules.Rule, gap string)
	// Reloaded hears the outcome of each attempt to reload the policy.
	Reloaded func(error)
}

// Hooks holds a policy's hooks. Reading them takes no lock.
type Hooks struct {
	all atomic.Pointer[[]Hook]

	mu      sync.Mutex
	engines []weak.Pointer[Engine]
}

// HooksOf returns the policy's one Hooks.
func HooksOf(policy *rules.Live) *Hooks {
	slot := policy.EngineSlot()
	slot.CompareAndSwap(nil, new(Hooks))
	return slot.Load().(*Hooks)
}

// Add puts a hook after the others.
func (h *Hooks) Add(hook Hook) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.all.Store(new(slices.Concat(h.current(), []Hook{hook})))
}

func (h *Hooks) current() []Hook {
	if h == nil {
		return nil
	}
	if all := h.all.Load(); all != nil {
		return *all
	}
	return nil
}

// Reloaded tells the hooks of an attempt to reload the policy.
func (h *Hooks) Reloaded(err error) {
	for _, hook := range h.current() {
		if hook.Reloaded != nil {
			hook.Reloaded(err)
		}
	}
}

func (h *Hooks) settled(s Settlement) {
	for _, hook := range h.current() {
		if hook.Settled != nil {
			hook.Settled(s)
		}
	}
}

func (h *Hooks) usageMissing(rule *rules.Rule, gap string) (heard bool) {
	for _, hook := range h.current() {
		if hook.UsageMissing != nil {
			hook.UsageMissing(rule, gap)
			heard = true
		}
	}
	return heard
}

// Shedding is the highest [Engine.Shedding] of the policy's engines.
func (h *Hooks) Shedding(priority shed.Priority) (share float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, ref := range h.engines {
		if e := ref.Value(); e != nil {
			share = max(share, e.Shedding(priority))
		}
	}
	return share
}

// join registers an engine with the hooks, without keeping it from being garbage
// collected.
func (h *Hooks) join(e *Engine) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.engines = append(slices.DeleteFunc(h.engines, func(ref weak.Pointer[Engine]) bool { return ref.Value() == nil }), weak.Make(e))
	e.hooks = h
}

// isObserved reports whether anything listens to decisions, in which case they must be
// timed.
func (e *Engine) isObserved() bool {
	return len(e.config.Observers) > 0 || e.config.Timed || e.hooks.current() != nil
}

// tellHooks passes a decision to the hooks. It skips a request that arrived before the
// first hook was added, and so was not timed.
func (v *Verdict) tellHooks(ctx context.Context) {
	if v.Policy == nil || v.Start().IsZero() {
		return
	}
	for _, hook := range v.engine.hooks.current() {
		if hook.Decided != nil {
			hook.Decided(ctx, v)
		}
	}
}
