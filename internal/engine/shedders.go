package engine

import (
	"context"
	"slices"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/shed"
)

// The names under which the shedders appear in verdicts.
const (
	FleetShedder  = rules.FleetShedder
	WorkerShedder = rules.WorkerShedder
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

// checkShedders asks the worker shedder about the request, which needs no store, and
// returns the fleet shedder's checks, to be made along with the rules'.
func (v *Verdict) checkShedders(ctx context.Context, attributes *rules.Attributes) []headgate.Check {
	if v.engine.config.NoSlots || v.intent == Once || v.intent == Peek {
		return nil
	}
	s := v.engine.currentShedders()
	if s.fleet == nil && s.worker == nil {
		return nil
	}
	v.Priority, v.shedding = attributes.Priority(), true
	if s.worker != nil && v.intent == Track {
		if v.takeTicket(s.worker.Admit(ctx, v.Priority)); !v.Allowed {
			v.unjudged, v.Rules = uint16(len(v.Rules)), v.Rules[:0]
		}
	}
	if s.fleet == nil {
		return nil
	}
	return s.fleet.Checks(v.Priority)
}

// takeTicket acts on the worker shedder's answer.
func (v *Verdict) takeTicket(ticket *shed.Ticket) {
	if v.ticket = ticket; ticket.Shed {
		v.Sheds = append(v.Sheds, Shed{WorkerShedder, ticket.Allowed})
	}
	if !ticket.Allowed {
		v.Answer, v.Name = Answer{Reason: Overloaded, RetryAfter: ticket.RetryAfter, Degraded: v.Degraded}, WorkerShedder
	}
}

// returnToShedders counts a request whose turn has come as in flight again, with
// the worker shedder and with the shedders that stand before this engine.
func (v *Verdict) returnToShedders(ctx context.Context, outer *Place) {
	if v.ticket != nil && !v.ticket.Shed {
		if worker := v.engine.currentShedders().worker; worker != nil {
			v.takeTicket(readmit(ctx, worker, v.Priority))
		}
	}
	if !v.Allowed {
		return
	}
	if refusal := outer.retake(ctx); refusal != nil {
		v.Answer, v.Name = Answer{Reason: Overloaded, RetryAfter: refusal.RetryAfter, Degraded: v.Degraded}, ""
	}
}

// readmit asks a shedder about a request that it admitted before a wait. A Worker
// sheds a share of requests, and a second draw would shed more than that share. So
// it refuses now only if it has come to shed the whole priority.
func readmit(ctx context.Context, shedder shed.Shedder, priority shed.Priority) *shed.Ticket {
	if worker, ok := shedder.(*shed.Worker); ok && worker.Shedding(priority) < 1 {
		priority = shed.Critical
	}
	return shedder.Admit(ctx, priority)
}

// fleetChecksAtTurn follows the settings in force at the turn, whose answer
// replaces any that the fleet shedder gave in shadow on arrival.
func (v *Verdict) fleetChecksAtTurn() []headgate.Check {
	if !v.shedding {
		return nil
	}
	v.Sheds = slices.DeleteFunc(v.Sheds, func(s Shed) bool { return s.Shedder == FleetShedder })
	if fleet := v.engine.currentShedders().fleet; fleet != nil {
		return fleet.Checks(v.Priority)
	}
	return nil
}

// concludeFleet applies the fleet shedder's answers. A rule's refusal takes precedence, so a
// client that is over its limit is told so, however busy the fleet is.
func (v *Verdict) concludeFleet(checks []headgate.Check, decisions []headgate.Decision) {
	for i := range decisions {
		d := &decisions[i]
		if v.At.IsZero() {
			v.At = d.At
		}
		if d.Err != nil {
			v.Err, v.Degraded = d.Err, v.Degraded || d.Degraded()
		}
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

var (
	ruleModes    = map[shed.Mode]rules.Mode{shed.Enforce: rules.Enforce, shed.Shadow: rules.Shadow, shed.Off: rules.Off}
	shedderModes = map[rules.Mode]shed.Mode{rules.Enforce: shed.Enforce, rules.Shadow: shed.Shadow, rules.Off: shed.Off}
)

// shedderMode is a shedder's mode under operators' changes.
func shedderMode(changes *ops.Snapshot, name string, stated shed.Mode) shed.Mode {
	return shedderModes[changes.Mode(name, ruleModes[stated])]
}
