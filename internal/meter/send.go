package meter

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/store"
)

const (
	sendEvery = time.Second
	// lateAfter is how many failures in a row are worth a line in the log.
	lateAfter = 3

	closeTimeout = 2 * time.Second
	closeRetry   = 100 * time.Millisecond
)

// sender is the state of taking sums to the store.
type sender struct {
	scheduled, closed atomic.Bool
	followStore       sync.Once

	// turn is a lock, taken by sending to it. It guards queue, writer and serial.
	turn chan struct{}
	// queue holds batches that never change, as the store may have the first one already.
	queue  []batch
	writer string
	serial int64

	// Only one scheduled send runs at a time, and it owns these.
	failures      int
	loggedDropped int64
	loggedAt      time.Time
}

type batch struct {
	store.TotalsBatch
	bytes int64
}

func (m *Meter) sendSoon() {
	if s := &m.sender; !s.scheduled.Load() && !s.closed.Load() && !s.scheduled.Swap(true) {
		time.AfterFunc(sendEvery, m.sendScheduled)
		if m.shared != nil {
			// For a program that closes its store first. OnClose may run the work at once.
			s.followStore.Do(func() { go m.shared.OnClose(func(ctx context.Context) { _ = m.Flush(ctx) }) })
		}
	}
}

func (m *Meter) sendScheduled() {
	s := &m.sender
	if s.closed.Load() {
		return
	}
	if err := m.Flush(context.Background()); err != nil {
		if s.failures++; s.failures == lateAfter {
			m.logger().Warn("totals are not reaching the store: they wait in this node's memory, and are lost if it stops first", "error", err)
		}
	} else {
		if s.failures >= lateAfter {
			m.logger().Info("the store has every total that was waiting")
		}
		s.failures = 0
	}
	if dropped := m.dropped.Load(); dropped > s.loggedDropped && time.Since(s.loggedAt) >= time.Minute {
		m.logger().Error("there is no memory for more totals, so some use will not be billed: raise the cap on memory, or meter fewer keys", "dropped", dropped-s.loggedDropped)
		s.loggedDropped, s.loggedAt = dropped, time.Now()
	}
	if s.scheduled.Store(false); m.pending.Load() > 0 {
		m.sendSoon()
	}
}

// Flush returns nil once the store has everything that was added before the call.
func (m *Meter) Flush(ctx context.Context) error {
	select {
	case m.sender.turn <- struct{}{}:
		defer func() { <-m.sender.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// Sums stay where they can be merged for as long as the store fails.
	if err := m.sendQueue(ctx); err != nil {
		return err
	}
	m.fillQueue()
	return m.sendQueue(ctx)
}

func (m *Meter) sendQueue(ctx context.Context) error {
	for s := &m.sender; len(s.queue) > 0; s.queue = s.queue[1:] {
		next := s.queue[0]
		dropped, err := m.totals().Add(ctx, &next.TotalsBatch)
		if err != nil {
			return err
		}
		m.dropped.Add(int64(dropped))
		m.pending.Add(-int64(len(next.Rows)))
		m.bytes.Add(-next.bytes)
		s.queue[0] = batch{}
	}
	return nil
}

func (m *Meter) fillQueue() {
	s := &m.sender
	if s.writer == "" {
		s.writer = rand.Text()
	}
	open := map[list]int{} // the position of the batch that is being filled
	for i := range m.shards {
		shard := &m.shards[i]
		shard.Lock()
		sums := shard.sums
		shard.sums = nil
		shard.Unlock()
		for id, sum := range sums {
			l := id.series.listOf(id.window.End)
			at, found := open[l]
			if !found || len(s.queue[at].Rows) == store.MaxBatchTotals {
				s.serial++
				at, open[l] = len(s.queue), len(s.queue)
				s.queue = append(s.queue, batch{TotalsBatch: store.TotalsBatch{List: l.name(), Keep: l.keepFrom(sum.at), Writer: s.writer, Serial: s.serial}})
			}
			b := &s.queue[at]
			b.Rows, b.bytes = append(b.Rows, encode(id, sum)), b.bytes+sum.bytes()
		}
	}
}

// Close spends up to two seconds sending what waits, and logs what it could not.
func (m *Meter) Close() {
	if m.sender.closed.Swap(true) || m.pending.Load() == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for m.Flush(ctx) != nil && ctx.Err() == nil {
		time.Sleep(closeRetry)
	}
	if pending := m.pending.Load(); pending > 0 {
		m.logger().Error("stopping before the store has confirmed some totals, so that use may not be billed", "totals", pending)
	}
}
