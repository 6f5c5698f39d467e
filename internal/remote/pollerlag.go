package remote

import (
	"os"
	"sync/atomic"
	"time"
)

const pingEvery = 10 * time.Millisecond

// pollerLag measures how long this process takes to notice that a socket is
// readable. Under a flood of connections Go's poller has a backlog, and the store's
// reply waits in it while timers still fire on time. A byte through a pipe
// waits in the same line. This covers connections that are not given to [Sockets.Watch].
type pollerLag struct {
	pipe    *os.File // nil if none could be made
	started time.Time
	// Times since started.
	pingedAt, heardAt atomic.Int64
	lastLag           atomic.Int64
}

func (p *pollerLag) start() {
	reader, writer, err := os.Pipe()
	if err != nil {
		return
	}
	p.pipe, p.started = writer, time.Now()
	go func() {
		defer reader.Close()
		for ping := make([]byte, 1); ; {
			if _, err := reader.Read(ping); err != nil {
				return
			}
			now := int64(time.Since(p.started))
			p.lastLag.Store(now - p.pingedAt.Load())
			p.heardAt.Store(now)
		}
	}()
}

func (p *pollerLag) stop() { _ = p.pipe.Close() }

// ping starts a measurement, unless one is recent or under way.
func (p *pollerLag) ping(at time.Time) {
	now, last := int64(at.Sub(p.started)), p.pingedAt.Load()
	if p.pipe != nil && now-last >= int64(pingEvery) && p.heardAt.Load() >= last && p.pingedAt.CompareAndSwap(last, now) {
		_, _ = p.pipe.Write([]byte{0})
	}
}

// lag is the last measurement, or the age of the one under way if that is more.
func (p *pollerLag) lag() time.Duration {
	lag := time.Duration(p.lastLag.Load())
	if pinged := p.pingedAt.Load(); p.heardAt.Load() < pinged {
		return max(lag, time.Since(p.started)-time.Duration(pinged))
	}
	return lag
}
