package headgate

import (
	"slices"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// correctionAccess lets Headgate's own packages use store.ObserveCorrections.
// Embedded under this name, it adds nothing to the exported API.
type correctionAccess = store.CorrectionAccess[Limit]

// reportCorrections tells the reservation's observer what a group that settles some
// of its charges has done. err is the store's.
func (r *Reservation) reportCorrections(g *group, charges []charge, err error) {
	observe := store.ObserverOf(&r.correctionAccess)
	if observe == nil || !g.settling {
		return
	}
	var corrections []store.Correction[Limit]
	for i, item := range g.Items {
		at := slices.IndexFunc(charges, func(c charge) bool { return c.item.ID == item.ID })
		if at >= 0 && item.Limit.Kind != algorithm.Concurrency {
			corrections = append(corrections, r.limiter.correctionOf(&charges[at], &item, g.Results[i]))
		}
	}
	report := func() {
		for _, c := range corrections {
			observe(c)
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

// correctionOf takes a zero result if no store has answered.
func (l *Limiter) correctionOf(c *charge, item *store.Item, result store.Result) store.Correction[Limit] {
	correction := store.Correction[Limit]{Limit: Limit{c.def}, Key: item.Key, Units: item.Cost, ChargedAt: c.at, Window: c.window, Used: result.Used}
	switch {
	case item.Op == store.Refund:
		correction.Units = -item.Cost
	case result.Window != store.Window{}:
		correction.Window = result.Window
	default:
		if now := l.local.Now(); now >= c.window.End {
			correction.Window = c.def.windowAt(now)
		}
	}
	return correction
}
