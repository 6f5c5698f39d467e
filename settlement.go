package headgate

import (
	"slices"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// correctionAccess lets Headgate's own packages use store.ObserveCorrections.
// Embedded under this name, it adds nothing to the exported API.
type correctionAccess = store.CorrectionAccess[Limit]

// A plannedCorrection is an item of a group that settles, before any store has seen it.
type plannedCorrection struct {
	store.Correction[Limit]
	item int
}

// planCorrections lists what a group will correct among charges, if anybody observes that.
func (r *Reservation) planCorrections(g *group, charges []charge) (planned []plannedCorrection) {
	if store.ObserverOf(&r.correctionAccess) == nil || !g.settling {
		return nil
	}
	for i, item := range g.Items {
		at := slices.IndexFunc(charges, func(c charge) bool { return c.item.ID == item.ID })
		if at < 0 || item.Limit.Kind == algorithm.Concurrency {
			continue
		}
		c, units := &charges[at], item.Cost
		if item.Op == store.Refund {
			units = -units
		}
		planned = append(planned, plannedCorrection{store.Correction[Limit]{Limit: Limit{c.def}, Key: item.Key, Units: units, ChargedAt: c.at, Window: c.window}, i})
	}
	return planned
}

// reportCorrections tells the observer of those that took effect. err is the store's.
func (r *Reservation) reportCorrections(planned []plannedCorrection, g *group, err error) {
	if len(planned) == 0 {
		return
	}
	for i := range planned {
		r.limiter.complete(&planned[i].Correction, &g.Results[planned[i].item])
	}
	report := func() {
		for _, c := range planned {
			store.ObserverOf(&r.correctionAccess)(c.Correction)
		}
	}
	switch outcome := g.Outcome; {
	case !g.Guarded, err == nil && g.Results[0].Changed: // without a token, what the store missed is written back
		report()
	case err != nil && outcome != nil:
		// The caller's next try will find the token settled, so only a late reply can tell.
		go func() {
			if outcome() == store.Applied {
				report()
			}
		}()
	}
}

// complete moves a further charge to the window of the moment. The result is zero if no store answered.
func (l *Limiter) complete(c *store.Correction[Limit], result *store.Result) {
	switch c.Used = result.Used; {
	case c.Units < 0:
	case result.Window != store.Window{}:
		c.Window = result.Window
	default:
		if now := l.local.Now(); now >= c.Window.End {
			c.Window = c.Limit.def.windowAt(now)
		}
	}
}
