package report

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/rules"
)

// addRefused lists whom one limit refused. If clients share its counters, the
// clients come first, and then the counters unless there is only the one.
func (d *Document) addRefused(heading string, keys []replay.Client, keysRefused int, sharedBy string, shared bool, affected *replay.Affected[replay.Client]) {
	d.addAffected(heading, affected)
	if !shared {
		d.addClients(heading, "Client", keys, keysRefused)
	} else if sharedBy != "" {
		d.addClients(heading+", for each "+sharedBy, "Counter", keys, keysRefused)
	}
}

func (d *Document) addAffected(heading string, a *replay.Affected[replay.Client]) {
	if a != nil {
		d.addClients(heading, "Client, by "+a.By, a.Clients, a.Refused)
	}
}

func (d *Document) addClients(heading, who string, listed []replay.Client, total int) {
	t := newTable("~"+who, "#Requests", "#Refused", "#Share", "?#Units sent", "?#Units refused", "When")
	for _, c := range listed {
		t.add(abbreviate(c.Key), number(c.Requests), number(c.Refused), percent(c.Refused, c.Requests), sum(c.Units), sum(c.UnitsRefused), span(c.First, c.Last))
	}
	d.addList(heading, t.trim(), total)
}

// addList adds a table of the first of total keys, and says what it leaves out or hides.
func (d *Document) addList(heading string, t *table, total int) {
	rest := total - len(t.Rows)
	d.addTable(clients, heading, t,
		when(rest > 0, "And "+number(rest)+" more; --top 0 lists all."),
		when(slices.ContainsFunc(t.Rows, func(row []string) bool { return rules.LooksMasked(row[0]) }),
			"Keys other than addresses may be secrets, and are masked. --show-keys shows them."))
}

// abbreviate cuts the middle out of a very long key, and puts a hash there that tells it from others.
func abbreviate(key string) string {
	const longest, kept = 160, 60
	runes := []rune(key)
	if len(runes) <= longest {
		return key
	}
	hash := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%s[%d more, #%x]%s", string(runes[:kept]), len(runes)-2*kept, hash[:3], string(runes[len(runes)-kept:]))
}

// clientsRefused writes "2 of 27". Under shared counters those are senders, whom the log may not name.
func clientsRefused(r *replay.Refusals) string {
	switch {
	case r.Affected != nil:
		return outOf(r.Affected.Refused, r.Affected.Seen)
	case r.Shared:
		return none
	}
	return outOf(r.KeysRefused, r.Keys)
}
