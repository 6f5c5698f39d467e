package remote

import (
	"sync/atomic"
	"time"
)

// storeClock follows the store's clock, so that what a node decides in an outage
// falls in the store's windows. It starts as the node's own.
type storeClock struct {
	started time.Time
	atStart atomic.Int64 // the store's time then, in microseconds
}

func (c *storeClock) start() {
	c.started = time.Now()
	c.atStart.Store(c.started.UnixMicro())
}

// follow moves the clock as little as a reply allows: the store read its own
// between the sending and the receiving.
func (c *storeClock) follow(reply moment) {
	if reply.clock != 0 {
		return
	}
	earliest := reply.now - reply.received.Sub(c.started).Microseconds()
	latest := reply.now - reply.sent.Sub(c.started).Microseconds()
	if atStart := c.atStart.Load(); atStart < earliest || atStart > latest {
		c.atStart.Store(min(max(atStart, earliest), latest))
	}
}

// Now implements [store.Shared].
func (s *Store) Now() int64 {
	return s.clock.atStart.Load() + time.Since(s.clock.started).Microseconds()
}
