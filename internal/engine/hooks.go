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

// Hooks are what a Go program has attached to a policy. They hear from every
// engine that enforces it, whether that was made before them or after.
type Hooks struct {
	observers atomic.Pointer[[]Observer]

	mu       sync.Mutex
	onReload []func(error)
	engines  []weak.Pointer[Engine]
}

// HooksOf returns the policy's one Hooks.
func HooksOf(policy *rules.Live) *Hooks {
	slot := policy.EngineSlot()
	slot.CompareAndSwap(nil, new(Hooks))
	return slot.Load().(*Hooks)
}

// Observe adds an observer, which hears of the requests that arrive from now on.
func (h *Hooks) Observe(observer Observer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.observers.Store(new(slices.Concat(h.current(), []Observer{observer})))
}

func (h *Hooks) current() []Observer {
	if h == nil {
		return nil
	}
	if observers := h.observers.Load(); observers != nil {
		return *observers
	}
	return nil
}

// OnReload adds a function that hears the outcome of each attempt to reload the policy.
func (h *Hooks) OnReload(hear func(error)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.onReload = append(h.onReload, hear)
}

// Reloaded tells those functions.
func (h *Hooks) Reloaded(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, hear := range h.onReload {
		hear(err)
	}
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

// join does not keep the engine alive.
func (h *Hooks) join(e *Engine) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.engines = append(slices.DeleteFunc(h.engines, func(ref weak.Pointer[Engine]) bool { return ref.Value() == nil }), weak.Make(e))
	e.hooks = h
}

// isObserved reports that a decision must be timed.
func (e *Engine) isObserved() bool {
	return len(e.config.Observers) > 0 || e.config.Timed || e.hooks.current() != nil
}

// tellHooks leaves out a request that arrived before the first hook was added, and so was not timed.
func (v *Verdict) tellHooks(ctx context.Context) {
	if v.Policy == nil || v.Start().IsZero() {
		return
	}
	for _, observe := range v.engine.hooks.current() {
		observe(ctx, v)
	}
}
