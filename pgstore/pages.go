package pgstore

import (
	"cmp"

	"github.com/headgate/headgate/internal/remote"
)

// openPages reads the pages that the batch is likely to need, in one round trip for
// each level of the deepest list. Any other page is read when a decision reaches it.
func (b *batch) openPages() error {
	has := func(id pageID) bool {
		_, ok := b.pages[id]
		return ok
	}
	for {
		var missing [][]byte
		b.eachItem(func(item *remote.Item, c *counter) {
			if c.list == nil || c.err != nil {
				return
			}
			for _, instant := range b.instantsOf(item, c) {
				if id, ok := c.list.openTo(instant, has); ok {
					missing = append(missing, c.id.part(id[:]))
				}
			}
		})
		if len(missing) == 0 {
			return nil
		}
		if err := b.readPages(missing); err != nil {
			return err
		}
	}
}

// instantsOf are the expiries that an item looks at: the next, and those that it adds or takes back.
func (b *batch) instantsOf(item *remote.Item, c *counter) []int64 {
	now := max(b.now, c.At)
	switch {
	case c.slots != nil:
		return []int64{now + 1, now + item.Lease.Life, max(c.slots.leases[item.Lease.ID].expires, now+1)}
	case item.Op.Decides():
		return []int64{now + 1}
	}
	return []int64{now + 1, max(item.Time+item.Limit.Period, now+1)}
}

// readPages takes a page that is gone for an empty one: it is swept only after it has expired.
func (b *batch) readPages(ids [][]byte) error {
	if b.pages == nil {
		b.pages = map[pageID][]span{}
	}
	for _, id := range ids {
		b.pages[pageID(id[len(counterID{}):])] = nil
	}
	var damage error
	err := b.tx.send(b.sql.readCharges.with(ids).each(func(r row) {
		spans, err := parseSpans(r[1])
		b.pages[pageID(r[0][len(counterID{}):])], damage = spans, cmp.Or(damage, err)
	}))
	return cmp.Or(err, damage)
}

func (b *batch) page(c *counter, id pageID) []span {
	if _, ok := b.pages[id]; !ok && b.err == nil {
		b.err = b.readPages([][]byte{c.id.part(id[:])})
	}
	return b.pages[id]
}
