package replay

import "github.com/headgate/headgate/internal/rules"

// A tally is what one limit has done so far.
type tally struct {
	// shared is set if the keys are not clients, so that senders must be counted too.
	shared        bool
	keys, senders ledger
	sums          sums
}

// add counts a request. newly marks a refusal that an older policy would not have made.
func (t *tally) add(hit *Hit, o outcome, neverFits, newly bool) {
	t.keys.add(hit.Key, hit.Micros, hit.Cost, o, newly)
	if t.shared {
		t.senders.add(hit.Sender, hit.Micros, hit.Cost, o, newly)
	}
	t.sums.add(o, hit.Cost, neverFits)
}

// A naming turns the keys and senders of a tally into a result's clients.
type naming struct {
	keys, senders listing
	// sendersBy and costSource are empty if the log names no client, and if requests have no costs.
	sendersBy, costSource string
}

func (n *naming) refusals(t *tally) Refusals {
	r := Refusals{
		Keys: t.keys.sent.keys(), Refused: t.keys.refused.total, KeysRefused: len(t.keys.refused.byKey),
		Clients: n.keys.clients(&t.keys.refused, &t.keys.sent), Shared: t.shared, Units: t.sums.units(n.costSource),
	}
	if t.shared {
		r.Affected = n.senders.affected(n.sendersBy, &t.senders.refused, &t.senders.sent)
	}
	return r
}

func (n *naming) change(rule string, t *tally) RuleChange {
	c := RuleChange{Name: rule, NewlyRefused: t.keys.newly.total, Keys: len(t.keys.newly.byKey), Clients: n.keys.clients(&t.keys.newly, &t.keys.sent)}
	if t.shared {
		c.Affected = n.senders.affected(n.sendersBy, &t.senders.newly, &t.senders.sent)
	}
	return c
}

func (o *Options) naming(rule *rules.Rule, sendersBy, costSource string) *naming {
	return &naming{o.keysOf(rule, costSource != ""), o.senders(costSource != ""), sendersBy, costSource}
}
