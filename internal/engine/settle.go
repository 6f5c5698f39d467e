package engine

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/bodyscan"
	"github.com/headgate/headgate/internal/rules"
)

// Ending is what is known of a request once it is over. The zero value frees
// its slots and leaves every charge at its estimate.
type Ending struct {
	// Status is the response's, or 0 if there was none. It serves count_status.
	Status int
	// Header holds the response's headers, and its trailers with or without
	// [http.TrailerPrefix]. It serves cost_from_response.
	Header http.Header
	// Body is what the response's body held, if [Verdict.ReadsResponseBody].
	Body bodyscan.Result
	// Costs gives true costs outright, by rule name. They win over the above.
	Costs map[string]int64

	of         *Verdict // nil for a reservation that was handed off, whose response nobody saw
	clientGone bool
}

// NeedsFinish reports whether Finish has anything to do.
func (v *Verdict) NeedsFinish() bool { return v.reservation != nil || v.ticket != nil }

// Finish ends a request that was decided with Track: it frees its slots and
// corrects its charges. It works with an ended ctx, and does nothing on a
// refusal or a second call. It takes one store timeout at most, and the error is
// the store's.
func (v *Verdict) Finish(ctx context.Context, end Ending) error {
	v.leave()
	reservation := v.reservation
	if v.reservation = nil; reservation == nil {
		return nil
	}
	end.of, end.clientGone = v, ctx.Err() != nil
	v.engine.observeSettlement(v.Policy, reservation)
	corrected, counted := end.apply(v.Policy, reservation)
	if len(counted) == 0 {
		return reservation.Settle(ctx, corrected...)
	}
	giveUp, counting := v.engine.giveUpFromNow(), v.engine.startCounting(ctx, counted)
	err := reservation.Settle(ctx, corrected...)
	countErr, _ := counting.await(giveUp)
	return errors.Join(err, countErr)
}

// nothingReserved is the token of a request that no rule counted.
const nothingReserved = "none"

// Handoff turns an admitted verdict, decided with Reserve, into a token that
// any node on the store can [Engine.Settle] or [Engine.Renew] until ttl has passed.
// If the store fails meanwhile the verdict follows the failure mode, so look at
// Allowed again: a refusal has no token.
func (v *Verdict) Handoff(ctx context.Context, ttl time.Duration) (token string) {
	defer v.report(ctx)
	if len(v.reservation.Checks()) == 0 {
		v.reservation = nil
		return nothingReserved
	}
	token, err := v.reservation.Handoff(ctx, ttl)
	if err != nil {
		v.Degraded, v.Err = true, err
	}
	if token == "" {
		v.Answer, v.Deciding = Answer{Reason: StoreDown, RetryAfter: time.Second, Degraded: true}, nil
		v.takeBack(ctx, true) // the answer must not wait for the store again
	}
	v.reservation = nil
	return token
}

// takeBack ends the reservation of a request that was admitted and then refused:
// it frees the slots and may refund the charges, if the store lets it. A turn in a
// leaky bucket stays forfeit.
func (v *Verdict) takeBack(ctx context.Context, refund bool) followUp[error] {
	reservation := v.reservation
	v.reservation = nil
	var free []headgate.Check
	for _, check := range reservation.Checks() {
		final := slices.ContainsFunc(v.Rules, func(r Result) bool { return r.Final && r.Limit == check.Limit() && r.Key == check.Key() })
		if refund && !final && check.Mode() != headgate.Force && !rules.Paces(check.Limit()) {
			free = append(free, check.WithCost(0))
		}
	}
	return startFollowUp(ctx, v.engine, func(ctx context.Context) error { return reservation.Settle(ctx, free...) })
}

// Settle ends a reservation, once across the fleet: after that, and after its
// ttl, the error is [headgate.ErrSettled]. A *rules.RequestError leaves it open.
func (e *Engine) Settle(ctx context.Context, token string, end Ending) error {
	set := e.Policy()
	reservation, err := e.resume(token)
	if err != nil {
		return err
	}
	if err := end.validate(set, reservation); err != nil || reservation == nil {
		return err
	}
	e.observeSettlement(set, reservation)
	corrected, counted := end.apply(set, reservation)
	giveUp := e.giveUpFromNow()
	// Only a settlement that succeeds shows that the token is genuine and unused.
	if err := reservation.Settle(ctx, corrected...); err != nil {
		return err
	}
	err, _ = e.startCounting(ctx, counted).await(giveUp)
	return err
}

// Renew keeps a reservation alive for ttl from now. Its errors are Settle's.
func (e *Engine) Renew(ctx context.Context, token string, ttl time.Duration) error {
	reservation, err := e.resume(token)
	if err != nil || reservation == nil {
		return err
	}
	return reservation.Renew(ctx, ttl)
}

func (e *Engine) resume(token string) (*headgate.Reservation, error) {
	if token == nothingReserved {
		return nil, nil
	}
	reservation, err := e.config.Limiter.Resume(token)
	if errors.Is(err, headgate.ErrInvalid) {
		err = &rules.RequestError{Field: "reservation", Problem: "is not one that this fleet made"}
	}
	return reservation, err
}

// validate accepts a cost for a rule of the policy that did not count the
// request, and for a reserved one that a reload has since removed: the caller
// cannot know of either.
func (end Ending) validate(set *rules.Set, reservation *headgate.Reservation) error {
	if end.Status != 0 && (end.Status < 100 || end.Status > 599) {
		return &rules.RequestError{Field: "status", Problem: "must be from 100 to 599"}
	}
	for _, name := range slices.Sorted(maps.Keys(end.Costs)) {
		rule, err := set.Find(name)
		reserved := slices.ContainsFunc(reservation.Checks(), func(c headgate.Check) bool { return c.Limit().Name() == name })
		switch cost := end.Costs[name]; {
		case err != nil && !reserved:
			return err
		case cost < 0 || cost > rules.MaxCost:
			return rules.CostError("costs." + name)
		case rule != nil && (rule.Paces() || rule.HoldsSlot()):
			return &rules.RequestError{Field: "costs." + name, Problem: "the cost under " + rule.Limit.Algorithm() + " cannot be changed"}
		}
	}
	return nil
}

// apply returns the checks whose cost has changed, and the responses that count
// toward a lockout.
func (end Ending) apply(set *rules.Set, reservation *headgate.Reservation) (corrected []headgate.Check, counted []countedResponse) {
	if set == nil {
		return nil, nil
	}
	for _, check := range reservation.Checks() {
		rule := set.RuleOf(check.Limit())
		cost, stated := end.finalCost(rule, check)
		if cost != check.Cost() {
			corrected = append(corrected, check.WithCost(cost))
		}
		if rule != nil && rule.CountStatus != nil && rule.BlockFor > 0 && cost > 0 && (stated || end.Status != 0) && !holdsSlots(check) {
			counted = append(counted, countedResponse{lockout{check.Limit(), check.Key(), rule}, cost})
		}
	}
	return corrected, counted
}

func holdsSlots(check headgate.Check) bool { return rules.HoldsSlot(check.Limit()) }

// finalCost takes a nil rule for the fleet shedder's checks, and for a rule that a
// reload has removed. stated reports a cost that the caller gave outright.
func (end Ending) finalCost(rule *rules.Rule, estimate headgate.Check) (cost int64, stated bool) {
	if len(end.Costs) > 0 && !holdsSlots(estimate) {
		name := estimate.Limit().Name()
		if rule != nil {
			name = rule.Name
		}
		if cost, stated := end.Costs[name]; stated {
			return cost, true
		}
	}
	if rule == nil {
		return estimate.Cost(), false
	}
	if rule.CountStatus != nil && end.Status != 0 && !slices.Contains(rule.CountStatus, end.Status) {
		return 0, false
	}
	if rule.CostFromResponse != nil {
		return end.reportedCost(rule, estimate), false
	}
	return estimate.Cost(), false
}
