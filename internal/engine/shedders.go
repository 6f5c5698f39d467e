package engine

import (
	"context"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/shed"
)

// The names under which the shedders appear in verdicts.
const (
	FleetShedder  = "fleet_shedder"
	WorkerShedder = "worker_shedder"
)

// fleetRetryAfter is short because a slot may come free at any moment.
const fleetRetryAfter = time.Second

// Shed notes that a shedder had no room for a request.
type Shed struct {
	// Shedder is FleetShedder or WorkerShedder.
	Shedder string
	// Shadow reports that the shedder let the request through all the same.
	Shadow bool
}

// shedders are those of one version of the policy and of the live changes; either may be nil.
type shedders struct {
	policy  *rules.Set
	changes *ops.Snapshot
	fleet   *shed.Fleet
	worker  *shed.Worker
}

// currentShedders carries the worker from one version of the policy to the
// next, so that a reload in the middle of an overload does not let it all in.
func (e *Engine) currentShedders() *shedders {
	if s := e.shedders.Load(); s != nil && s.policy == e.Policy() && s.changes == e.config.Agent.Snapshot() {
		return s
	}
	e.reconfigure.Lock()
	defer e.reconfigure.Unlock()
	old, next := e.shedders.Load(), &shedders{policy: e.Policy(), changes: e.config.Agent.Snapshot()}
	// The errors below cannot happen: parsing has validated the settings.
	if next.policy.Fleet != nil {
		settings := *next.policy.Fleet
		settings.Mode = shedderMode(next.changes, FleetShedder, settings.Mode)
		next.fleet, _ = shed.NewFleet(e.config.Limiter, settings)
	}
	if next.policy.Worker != nil {
		settings := *next.policy.Worker
		settings.Utilization = e.config.Utilization
		settings.Mode = shedderMode(next.changes, WorkerShedder, settings.Mode)
		if old != nil && old.worker != nil {
			next.worker = old.worker
			_ = next.worker.Configure(settings)
		} else {
			next.worker, _ = shed.NewWorker(settings)
		}
	}
	e.shedders.Store(next)
	return next
}

// Shedding returns the share of a priority's requests that the worker shedder
// is turning away, from 0 to 1.
func (e *Engine) Shedding(priority shed.Priority) float64 {
	if worker := e.currentShedders().worker; worker != nil {
		return worker.Shedding(priority)
	}
	return 0
}

// checkShedders puts the request to the worker shedder, which needs no store, and
// returns the fleet shedder's checks, to be made along with the rules'.
func (e *Engine) checkShedders(ctx context.Context, v *Verdict, r *rules.Request, intent Intent) []headgate.Check {
	if e.config.NoShedding || intent == Once || intent == Peek {
		return nil
	}
	s := e.currentShedders()
	if s.fleet == nil && s.worker == nil {
		return nil
	}
	v.Priority = v.Policy.Priority(r)
	if s.worker != nil && intent == Track {
		if v.ticket = s.worker.Admit(ctx, v.Priority); v.ticket.Shed {
			v.Sheds = append(v.Sheds, Shed{WorkerShedder, v.ticket.Allowed})
		}
		if !v.ticket.Allowed {
			v.unjudged = v.Rules
			v.Answer, v.Name, v.Rules = Answer{Reason: Overloaded, RetryAfter: v.ticket.RetryAfter}, WorkerShedder, nil
		}
	}
	if s.fleet == nil {
		return nil
	}
	return s.fleet.Checks(v.Priority)
}

// concludeFleet lets a rule's refusal stand: a client that is over its limit is
// told so, however busy the fleet is.
func (v *Verdict) concludeFleet(checks []headgate.Check, decisions []headgate.Decision) {
	for i := range decisions {
		d := &decisions[i]
		v.Degraded = v.Degraded || d.Degraded()
		if d.Allowed || !v.Allowed || v.Priority == shed.Critical {
			continue
		}
		shadow, reason := checks[i].Mode() != headgate.Enforce, d.Reason.String()
		if reason != StoreDown && reason != Canceled {
			reason = Overloaded
			v.Sheds = append(v.Sheds, Shed{FleetShedder, shadow})
		}
		if !shadow {
			v.Answer, v.Name = Answer{Reason: reason, RetryAfter: fleetRetryAfter, Degraded: v.Degraded}, FleetShedder
		}
		return
	}
}

// leave gives up the request's place in this process.
func (v *Verdict) leave() {
	if v.ticket != nil {
		v.ticket.Done()
	}
}
