package engine

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/headgate/headgate"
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
	// Costs gives true costs outright, by rule name. They win over the above.
	Costs map[string]int64
}

// NeedsFinish reports whether Finish has anything to do.
func (v *Verdict) NeedsFinish() bool { return v.reservation != nil || v.ticket != nil }

// Finish ends a request that was decided with Track: it frees its slots and
// corrects its charges. It works with an ended ctx, and does nothing on a
// refusal or a second call. The error is the store's.
func (v *Verdict) Finish(ctx context.Context, end Ending) error {
	v.leave()
	reservation := v.reservation
	if v.reservation = nil; reservation == nil {
		return nil
	}
	corrected, counted := end.apply(v.Policy, reservation)
	err := reservation.Settle(ctx, corrected...)
	return errors.Join(err, v.engine.countResponses(ctx, v.Policy, counted))
}

// nothingReserved is the token of a request that no rule counted.
const nothingReserved = "none"

// Handoff turns an admitted verdict, decided with Reserve, into a token that
// any node on the store can [Engine.Settle] or [Engine.Renew] until ttl has passed.
// If the store fails meanwhile the verdict follows the failure mode, so look at
// Allowed again: a refusal has no token.
func (v *Verdict) Handoff(ctx context.Context, ttl time.Duration) (token string) {
	reservation := v.reservation
	if v.reservation = nil; len(reservation.Checks()) == 0 {
		return nothingReserved
	}
	token, err := reservation.Handoff(ctx, ttl)
	if err != nil {
		v.Degraded, v.Err = true, err
	}
	if token == "" {
		v.Answer, v.Deciding = Answer{Reason: StoreDown, RetryAfter: time.Second, Degraded: true}, nil
		go takeBack(ctx, reservation) // the answer must not wait for the store again
	}
	return token
}

// takeBack frees a reservation's slots and refunds it, if the store lets it. A
// turn in a leaky bucket stays forfeit.
func takeBack(ctx context.Context, reservation *headgate.Reservation) {
	var free []headgate.Check
	for _, check := range reservation.Checks() {
		if !rules.Paces(check.Limit()) {
			free = append(free, check.WithCost(0))
		}
	}
	_ = reservation.Settle(ctx, free...)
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
	corrected, counted := end.apply(set, reservation)
	// Only a settlement that succeeds shows that the token is genuine and unused.
	if err := reservation.Settle(ctx, corrected...); err != nil {
		return err
	}
	return e.countResponses(ctx, set, counted)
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

// apply returns the checks whose cost has changed, and those of count_status
// rules whose outcome is now known.
func (end Ending) apply(set *rules.Set, reservation *headgate.Reservation) (corrected, counted []headgate.Check) {
	for _, check := range reservation.Checks() {
		rule := set.Rule(check.Limit().Name())
		final := check.WithCost(end.finalCost(rule, check))
		if final.Cost() != check.Cost() {
			corrected = append(corrected, final)
		}
		if _, stated := end.Costs[check.Limit().Name()]; rule != nil && rule.CountStatus != nil && (stated || end.Status != 0) {
			counted = append(counted, final)
		}
	}
	return corrected, counted
}

// finalCost takes a nil rule for the fleet shedder's checks, and for a rule
// that a reload has removed.
func (end Ending) finalCost(rule *rules.Rule, estimate headgate.Check) int64 {
	if cost, stated := end.Costs[estimate.Limit().Name()]; stated {
		return cost
	}
	if rule == nil || rule.Limit.Algorithm() != estimate.Limit().Algorithm() {
		return estimate.Cost()
	}
	if rule.CountStatus != nil && end.Status != 0 && !slices.Contains(rule.CountStatus, end.Status) {
		return 0
	}
	if cost, ok := end.reportedCost(rule.CostFromResponse); ok {
		return cost
	}
	return estimate.Cost()
}

// reportedCost adds up the named fields that are present. A trailer wins over a
// header, and one unreadable value voids the sum.
func (end Ending) reportedCost(names []string) (sum int64, found bool) {
	for _, name := range names {
		values := slices.Concat(end.Header[name], end.Header[http.TrailerPrefix+name])
		if len(values) == 0 {
			continue
		}
		cost, ok := rules.ParseCost(values[len(values)-1])
		if !ok {
			return 0, false
		}
		sum, found = min(sum+cost, rules.MaxCost), true
	}
	return sum, found
}
