package engine

import (
	"context"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// An Observer hears of each request once, whatever its front end, when its verdict
// is final: after any wait, and after a handoff. It does not hear of a Peek. It
// runs on the caller's goroutine, so it must be quick, and it must not keep or
// change the verdict.
type Observer func(ctx context.Context, v *Verdict)

func (v *Verdict) report(ctx context.Context) {
	if v.intent == Peek {
		return
	}
	v.meterCharges()
	v.notifyOfUsage()
	if agent := v.engine.config.Agent; agent != nil {
		v.recordTraffic(agent)
	}
	for _, observe := range v.engine.config.Observers {
		observe(ctx, v)
	}
	v.tellHooks(ctx)
}

// Outcome is what became of the request.
func (v *Verdict) Outcome() ops.Outcome {
	switch {
	case v.Reason == Overloaded:
		return ops.Shed
	case !v.Allowed:
		return ops.Refused
	case v.Delay > 0:
		return ops.Delayed
	}
	return ops.Admitted
}

// Outcome is what the rule said to the request, whatever the others said.
func (r *Result) Outcome() ops.Outcome {
	switch shadow := r.Mode == rules.Shadow; {
	case !r.Allowed && shadow:
		return ops.ShadowRefused
	case !r.Allowed:
		return ops.Refused
	case r.Overage() > 0:
		return ops.Overage
	case r.Delay > 0 && !shadow:
		return ops.Delayed
	}
	return ops.Admitted
}

// recordTraffic counts the verdict for the console, and lists the keys that it refused.
func (v *Verdict) recordTraffic(agent *ops.Agent) {
	if v.Reason == Canceled {
		return
	}
	agent.Count(ops.Everything, v.Outcome())
	for _, s := range v.Sheds {
		if s.Shadow {
			agent.Count(s.Shedder, ops.ShadowRefused)
		} else {
			agent.Count(s.Shedder, ops.Shed)
		}
	}
	for _, r := range v.Rules[:v.unjudged] {
		agent.Count(v.operatorName(r.Rule), ops.Shed)
	}
	allShadow := v.protocol != nil && v.protocol.Shadow
	for i := range v.Rules {
		switch r := &v.Rules[i]; {
		case !r.Allowed:
			agent.Refuse(v.Counter(r), r.PreciseReason(), allShadow || r.Mode == rules.Shadow)
		case v.Reason == Overloaded:
			agent.Count(v.operatorName(r.Rule), ops.Shed)
		case !v.Allowed: // by another rule
		case allShadow:
			agent.Count(v.operatorName(r.Rule), ops.Admitted)
		default:
			agent.Count(v.operatorName(r.Rule), r.Outcome())
		}
	}
}
