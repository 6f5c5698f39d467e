package pgstore

import (
	"crypto/rand"
	"time"
)

const (
	// grace is how long a row is kept past its end, in case the clock steps back.
	grace = 5 * time.Second
	// callersClockGrace is for Config.Clock, which may stand still.
	callersClockGrace = time.Hour
)

// rows are the arguments of a statement that writes counters or charges.
type rows struct {
	ids, values [][]byte
	keepUntil   []time.Time
}

func (r *rows) add(id, value []byte, keepUntil time.Time) {
	r.ids, r.values, r.keepUntil = append(r.ids, id), append(r.values, value), append(r.keepUntil, keepUntil)
}

// keepUntil turns the end of something, by the decisions' clock, into when it may be swept.
func (b *batch) keepUntil(end int64) time.Time {
	if b.Clock != 0 {
		return time.UnixMicro(b.clock + end - b.now).Add(callersClockGrace)
	}
	return time.UnixMicro(end).Add(grace)
}

// writes saves the counters that have changed.
func (b *batch) writes() []query {
	var (
		counters, charges rows
		deleted           [][]byte
	)
	for _, c := range b.counters {
		switch {
		case !c.unsaved:
			continue
		case !c.exists:
			counters.add(c.id[:], nil, time.UnixMicro(b.clock))
			continue
		case c.list != nil:
			deleted = append(deleted, b.saveCharges(c, &charges)...)
		}
		counters.add(c.id[:], c.encode(), b.keepUntil(max(c.Expires, c.BlockedUntil)))
	}
	queries := []query{b.sql.writeCounters.with(counters.ids, counters.values, counters.keepUntil)}
	if len(deleted) > 0 {
		queries = append(queries, b.sql.deleteCharges.with(deleted))
	}
	if len(charges.ids) > 0 {
		queries = append(queries, b.sql.writeCharges.with(charges.ids, charges.values, charges.keepUntil))
	}
	return queries
}

// saveCharges adds a counter's new pages and leases to written, and returns the IDs of those that it is done with.
func (b *batch) saveCharges(c *counter, written *rows) (deleted [][]byte) {
	c.list.pack(c.At, func(spans []span) (id pageID) {
		rand.Read(id[:])
		written.add(c.id.part(id[:]), appendSpans(nil, spans), b.keepUntil(spans[len(spans)-1].expires))
		return id
	})
	for _, id := range c.list.opened {
		deleted = append(deleted, c.id.part(id[:]))
	}
	if c.slots == nil {
		return deleted
	}
	for id, held := range c.slots.leases {
		switch {
		case !held.changed:
		case held.units == 0:
			deleted = append(deleted, c.id.part(id[:]))
		default:
			written.add(c.id.part(id[:]), held.encode(), b.keepUntil(held.expires))
		}
	}
	return deleted
}
