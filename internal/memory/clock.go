package memory

import (
	"sync/atomic"
	"time"
)

const (
	anchorEvery = time.Second
	maxDrift    = time.Millisecond
)

// clock tells the time with one read of the monotonic clock, which costs half
// of time.Now. It follows steps of the wall clock within a second, so that
// calendar windows do not drift.
type clock struct {
	custom     func() time.Time
	concurrent bool         // any goroutine may call custom
	lastRead   atomic.Int64 // of custom, if not

	started    time.Time
	wallStart  atomic.Int64 // in nanoseconds
	nextAnchor atomic.Int64 // since started
}

func (c *clock) start(custom func() time.Time) {
	c.custom, c.started = custom, time.Now()
	c.wallStart.Store(c.started.UnixNano())
}

func (c *clock) now() int64 {
	if c.custom != nil {
		now := c.custom().UnixMicro()
		if !c.concurrent {
			c.lastRead.Store(now)
		}
		return now
	}
	elapsed := int64(time.Since(c.started))
	if elapsed >= c.nextAnchor.Load() {
		c.anchor()
	}
	return (c.wallStart.Load() + elapsed) / 1000
}

func (c *clock) anchor() {
	now := time.Now()
	elapsed := now.Sub(c.started)
	c.nextAnchor.Store(int64(elapsed + anchorEvery))
	wallStart := now.UnixNano() - int64(elapsed)
	if time.Duration(wallStart-c.wallStart.Load()).Abs() > maxDrift {
		c.wallStart.Store(wallStart)
	}
}

// background returns the time for background work. It does not call a custom clock, which is often
// a plain variable that one goroutine owns.
func (c *clock) background() int64 {
	if c.custom != nil && !c.concurrent {
		return c.lastRead.Load()
	}
	return c.now()
}
