package remote

import (
	"context"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// sendNow is send for a batch that has not been through the queue.
func (q *queue) sendNow(b *batch) (sent bool, err error) {
	b.sentAt = time.Now()
	return q.send(b)
}

// send sets each call's results or error. It returns an error only if the
// server failed, and sent is false if there was nothing to send.
func (q *queue) send(b *batch) (sent bool, err error) {
	if b.seal(); len(b.Calls) == 0 || !b.sentAt.Before(b.deadline) {
		b.failUnsent(ErrTimeout)
		return false, ErrTimeout
	}
	s := q.store
	s.refusals.stamp(b.items)
	ctx := b.ctx
	if ctx == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(context.Background(), b.deadline)
		defer cancel()
	}
	err = q.server.Run(ctx, &b.Batch)

	b.results = slices.Grow(b.results[:0], b.load)[:b.load]
	when, answered := moment{clock: b.Clock, sent: b.sentAt, received: time.Now()}, false
	for _, c := range b.Calls {
		if c.Err != nil {
			s.refusals.doubt(c.Items)
			continue
		}
		when.now, answered = c.At, true
		if full := s.workOut(b, c, when); full && !c.Items[0].Limit.Internal {
			s.someCallsFailed(q.server, store.ErrFull, time.Now())
		}
	}
	if answered {
		q.noteRoundTrip(when.received.Sub(when.sent))
		s.clock.follow(when)
	}
	return true, err
}

// workOut runs a call on the counters that it found. So every store's figures
// come from the same code as the memory store's. It reports whether an item had NoRoom.
func (s *Store) workOut(b *batch, c *Call, when moment) (full bool) {
	b.group, b.counters = b.group[:0], b.counters[:0]
	for i := range c.Items {
		item := &c.Items[i]
		b.group, b.counters = append(b.group, item.Item), append(b.counters, item.Found)
		item.Limit.Advance(&b.counters[i].Counter, c.At)
		if item.NoRoom {
			b.group[i].Op, full = store.DryRun, true
		}
	}
	group := store.Group{Items: b.group, Refused: c.Refused, Guarded: c.Guarded}
	wrote := false
	for repeat := range c.Repeats {
		group.Results = b.results[c.firstResult+repeat:][:c.size]
		group.Apply(b.counters)
		for i := range b.counters {
			group.Results[i].NoRoom = c.Items[i].NoRoom
			if b.counters[i].Changed {
				s.refusals.forget(c.Items[i].ID)
				b.counters[i].Changed, wrote = false, true
			}
		}
	}
	if !wrote && !full && !c.partial {
		s.refusals.remember(c.Items, &group, b.counters, when)
	}
	if c.memory != nil {
		c.memory.Remember(b.group, b.counters)
	}
	return full
}
