package engine

import (
	"context"
	"slices"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/store"
)

// A decision has one store timeout, however many calls it needs. The first call
// may use all of it. A later one, such as the write of a lockout, is a follow-up:
// it runs in the background with a full timeout of its own, and the decision
// waits for it only while its own time lasts. So a stalled store costs a request
// one timeout, and a slow store loses nothing.

// A followUp is work that was started with [startFollowUp].
type followUp[T any] struct {
	done   <-chan T // nil if the work is over already
	result T
}

// startFollowUp runs work even if ctx ends. work may outlive the verdict, so it
// must not touch it. With counters in this process nothing can stall, and work
// runs at once.
func startFollowUp[T any](ctx context.Context, e *Engine, work func(context.Context) T) followUp[T] {
	lasting := context.WithoutCancel(ctx)
	if e.timeout == 0 {
		return followUp[T]{result: work(lasting)}
	}
	done := make(chan T, 1)
	go func() { done <- work(lasting) }()
	return followUp[T]{done: done}
}

// await returns the work's result, unless giveUp comes first.
func (f followUp[T]) await(giveUp time.Time) (result T, finished bool) {
	if f.done == nil {
		return f.result, true
	}
	timer := time.NewTimer(time.Until(giveUp))
	defer timer.Stop()
	select {
	case result = <-f.done:
	case <-timer.C:
		if len(f.done) == 0 {
			return result, false
		}
		result = <-f.done
	}
	return result, true
}

// giveUp is when the decision stops waiting for the store.
func (v *Verdict) giveUp() time.Time {
	end := v.started.Add(v.engine.timeout)
	if p := v.protocol; p != nil && !p.AnswerBy.IsZero() && p.AnswerBy.Before(end) {
		return p.AnswerBy
	}
	return end
}

// limiterInTime returns the engine's limiter. For a group that is asked again, for a
// tenant or without its slots, it returns one that waits only for what is left of the
// decision's timeout.
func (v *Verdict) limiterInTime() *headgate.Limiter {
	again := v.slotsDeferred || v.hasTenants && slices.ContainsFunc(v.Rules, func(r Result) bool { return r.share != nil && r.share.asked })
	if again && v.engine.timeout > 0 {
		return store.WithOptions(v.engine.config.Limiter, store.Options{GiveUp: v.giveUp()})
	}
	return v.engine.config.Limiter
}

// giveUpFromNow is the end of a store timeout that starts now.
func (e *Engine) giveUpFromNow() time.Time {
	if e.timeout == 0 {
		return time.Time{}
	}
	return time.Now().Add(e.timeout)
}
