package engine

import (
	"context"
	"slices"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

// wait holds an admitted request until its turn in a leaky bucket's queue. It is
// not in flight meanwhile, so it gives up its slots under concurrency rules and
// shedders, and asks for them again when its turn comes.
//
// The verdict turns into a refusal if ctx ends first, or if by then the key is
// blocked or a slot is not to be had. The turn is forfeit either way. The other
// charges are refunded, unless it was the client that left.
func (v *Verdict) wait(ctx context.Context) {
	timer := time.NewTimer(v.Delay)
	defer timer.Stop()
	outer := placeIn(ctx)
	v.vacate(ctx, outer)
	select {
	case <-timer.C:
		v.Waited, v.started = v.Delay, time.Now() // the turn has a store timeout of its own
		v.takeTurn(ctx, outer)
	case <-ctx.Done():
		v.Answer = Answer{Reason: Canceled, Degraded: v.Degraded}
	}
	if v.Allowed {
		return
	}
	for i := range v.Rules {
		v.Rules[i].Delay = 0
	}
	_, _ = v.takeBack(ctx, v.Reason != Canceled).await(v.giveUp()) // if it fails, the charges stand and the slots expire
}

// vacate gives up everything that counts the request as in flight.
func (v *Verdict) vacate(ctx context.Context, outer *Place) {
	v.leave()
	for i := range v.Rules {
		v.Rules[i].share = nil // its turn starts afresh
	}
	if v.reservation != nil {
		store.SlotsOf(v.reservation).Detach(func(string) bool { return true })(ctx)
	}
	outer.vacate()
}

// leaveFleet is for a caller that sleeps for the delay itself. The engine is not told
// when its turn comes, so the fleet shedder does not count the request at all.
func (v *Verdict) leaveFleet(ctx context.Context, fleet []headgate.Check) {
	free := store.SlotsOf(v.reservation).Detach(func(name string) bool {
		return slices.ContainsFunc(fleet, func(c headgate.Check) bool { return c.Limit().Name() == name })
	})
	startFollowUp(ctx, v.engine, func(ctx context.Context) struct{} { free(ctx); return struct{}{} }).await(v.giveUp())
}

func (v *Verdict) takeTurn(ctx context.Context, outer *Place) {
	if v.recheckOperators(); !v.Allowed || v.chargesItself() {
		return
	}
	if v.returnToShedders(ctx, outer); v.Allowed {
		v.askAtTurn(ctx)
	}
}

// recheckOperators refuses a request if, since it joined the queue, an operator has
// blocked its address, or its key under any rule that covers it.
func (v *Verdict) recheckOperators() {
	if v.engine.config.Agent.Snapshot() == nil || v.hasGivenChecks() {
		return
	}
	if v.checkAddress(); !v.Allowed {
		return
	}
	blocked := func(m rules.Match, stated headgate.Limit) (Result, bool) {
		m.Mode, m.Limit = m.Rule.Mode, stated
		now := v.Resolve(m)
		return now, now.Mode == rules.Enforce && now.BlockedByOperator() && !v.passesOver(m.Rule)
	}
	for i := range v.Rules {
		if now, is := blocked(v.Rules[i].Match, v.Rules[i].stated); is {
			v.Rules[i] = now
			v.refuseAtTurn(&v.Rules[i])
			return
		}
	}
	for i, m := range v.Skipped {
		if now, is := blocked(m, m.Limit); is {
			v.Rules, v.Skipped = append(v.Rules, now), slices.Delete(v.Skipped, i, i+1)
			v.refuseAtTurn(&v.Rules[len(v.Rules)-1])
			return
		}
	}
}

func (v *Verdict) refuseAtTurn(r *Result) {
	v.At = v.At.Add(v.Waited) // the refusal's waits count from the turn
	v.decideBy(r)
}

// askAtTurn takes the request's slots and looks for new blocks, in one group. It
// does not look under rules with block_for, whose lockout is aimed at the requests
// that came after this one.
func (v *Verdict) askAtTurn(ctx context.Context) {
	var asked []*Result
	var checks []headgate.Check
	for i := range v.Rules {
		switch r := &v.Rules[i]; {
		case r.Standing != rules.Counted:
		case r.Rule.HoldsSlot():
			asked, checks = append(asked, r), append(checks, v.checkOf(i).WithMode(r.chargeMode(false)))
		case r.Mode == rules.Enforce && r.Rule.BlockFor == 0:
			asked, checks = append(asked, r), append(checks, r.Check().WithCost(0).WithMode(headgate.DryRun))
		}
	}
	fleet := v.fleetChecksAtTurn()
	fleet = fleet[:min(len(fleet), rules.MaxApplied-len(checks))]
	checks = append(checks, fleet...)
	tenants := len(checks)
	checks = v.appendTenantsAtTurn(checks, asked)
	slots, overall, each := v.limiterInTime().Reserve(ctx, checks...)
	if slots != nil {
		store.SlotsOf(slots).MoveTo(store.SlotsOf(v.reservation))
	}
	for i, r := range asked {
		if d := &each[i]; r.Rule.HoldsSlot() || d.Reason == headgate.Blocked || d.Reason == headgate.Canceled {
			r.Answer = AnswerOf(d, r.blockedFor)
			if v.Degraded = v.Degraded || r.Degraded; !r.Allowed && r.Mode == rules.Enforce {
				v.note(d)
			}
		}
	}
	if v.hasTenants && v.judgeTenants(ctx, takesSlot, each[tenants:]) && !overall.Allowed {
		v.askAtTurn(ctx)
		return
	}
	v.startLockouts(ctx, func(r *Result) bool { return r.Rule.HoldsSlot() }, nil)
	v.conclude()
	v.concludeFleet(fleet, each[len(asked):tenants])
}
