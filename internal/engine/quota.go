package engine

import (
	"context"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/meter"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

// applyQuota sets the anchor of a result's limit, once its numbers are final. Under a
// metered rule it also has an unlimited key counted, as in shadow mode, so that the key
// has a total.
func (v *Verdict) applyQuota(r *Result) {
	if r.Standing == rules.Unlimited && r.Mode != rules.Off {
		if uncapped, ok := r.Uncapped(); ok {
			r.Standing, r.Mode, r.Limit, r.Unlimited = rules.Counted, rules.Shadow, uncapped, true
		}
	}
	if r.Limit = r.Anchored(); r.AnchorProblem != 0 && r.Mode != rules.Off && !r.Rule.ChecksAnchorsAtLoad() {
		v.engine.warnOfAnchor(r)
	}
}

// chargeUnlimitedPastBlocks is for an admitted request whose key is unlimited, and still has a
// lockout from before. The store has left it uncharged, so no settlement could correct its bill.
func (v *Verdict) chargeUnlimitedPastBlocks(ctx context.Context) {
	for i := range v.Rules {
		r := &v.Rules[i]
		if !r.Unlimited || r.Reason != Blocked {
			continue
		}
		limiter := store.WithOptions(v.engine.config.Limiter, store.Options{GiveUp: v.giveUp()})
		reservation, _, each := ask(context.WithoutCancel(ctx), limiter, []headgate.Check{r.Check().WithMode(headgate.Force)}, v.reservation != nil)
		if reservation != nil {
			store.SlotsOf(reservation).MoveTo(store.SlotsOf(v.reservation))
		}
		each[0].Allowed, each[0].Reason, each[0].RetryAfter = true, 0, 0
		v.take(r, &each[0])
	}
}

func (e *Engine) warnOfAnchor(r *Result) {
	e.faults().Warn("an anchor cannot be read, so this key's windows follow the calendar", "rule", r.Rule.Name, "key", r.Rule.MaskKey(r.Key),
		"problem", r.Rule.AnchorAttribute()+" "+r.AnchorProblem.String())
}

// Overage is how far a soft rule's key is past its limit.
func (r *Result) Overage() int64 {
	if !r.Limit.IsSoft() {
		return 0
	}
	return max(r.Used-r.Limit.Capacity(), 0)
}

// Window gives the first instant of the fixed window that the rule counted in, and of
// the next. They are in the rule's zone, and zero under any other algorithm.
func (r *Result) Window() (start, end time.Time) { return WindowIn(r.Limit, r.window) }

// WindowIn is [Result.Window] for a window of the limit that a store gave.
func WindowIn(limit headgate.Limit, w store.Window) (start, end time.Time) {
	if w == (store.Window{}) {
		return start, end
	}
	_, zone := limit.Rate().Calendar()
	if zone == nil {
		zone = time.UTC
	}
	return time.UnixMicro(w.Start).In(zone), time.UnixMicro(w.End).In(zone)
}

// meterCharges adds an admitted request to the totals of its metered rules.
func (v *Verdict) meterCharges() {
	if !v.Allowed || v.Policy == nil || !v.Policy.Bills {
		return
	}
	for i := range v.Rules {
		r := &v.Rules[i]
		if !r.Rule.Metered() || !r.Allowed {
			continue
		}
		c := Settlement{Rule: r.Rule}
		c.Limit, c.Key, c.Units, c.ChargedAt, c.Window = r.Limit, r.Key, r.Cost, v.At.UnixMicro(), r.window
		v.engine.meter(&c)
	}
}

// A Settlement is a change to a rule's charge, made when its true cost became known.
type Settlement struct {
	Rule *rules.Rule
	store.Correction[headgate.Limit]
}

// observeSettlement has the totals and the policy's hooks hear what settling a reservation corrects.
func (e *Engine) observeSettlement(set *rules.Set, reservation *headgate.Reservation) {
	if set == nil || !set.Bills && !set.Notifies {
		return
	}
	store.ObserveCorrections(reservation, func(c store.Correction[headgate.Limit]) {
		s := Settlement{set.RuleOf(c.Limit), c}
		if s.Rule == nil {
			return
		}
		e.meter(&s)
		e.notifyOfSettlement(&s)
		e.hooks.settled(s)
	})
}

// meter adds units to a key's total. It skips CORS preflights, which the browser sends and
// not the customer.
func (e *Engine) meter(s *Settlement) {
	series := SeriesOf(s.Limit)
	if _, preflight := rules.PreflightOf(s.Key); preflight || s.Units == 0 || !s.Rule.Metered() || series.Unit == 0 || e.config.NoTotals {
		return
	}
	meter.Of(e.config.Limiter).Add(&meter.Entry{
		Series: series, Keyspace: s.Rule, Key: s.Key, Window: s.Window, Units: s.Units, Limit: s.Limit.Capacity(), At: s.ChargedAt,
	})
}

// SeriesOf names the totals of a metered rule's limit.
func SeriesOf(limit headgate.Limit) meter.Series {
	unit, _ := limit.Rate().Calendar()
	return meter.Series{Name: limit.Name(), Unit: algorithm.CalendarUnit(unit)}
}
