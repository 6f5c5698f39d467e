package remote

import (
	"net"
	"sync/atomic"
	"time"
)

// Sockets is the [Evidence] of a driver that uses the network. Its connections
// record when they looked for a reply and found none. A lane that is waiting for
// a CPU does not look. So if a batch is late and no look came up empty, the delay
// is in this process and not in the server.
type Sockets struct {
	watched     bool
	silentUntil atomic.Pointer[time.Time]
	connecting  atomic.Int32
	poller      pollerLag
}

// NewSockets takes false for a client whose connections cannot be given to Watch.
// Close it with the store.
func NewSockets(watched bool) *Sockets {
	s := &Sockets{watched: watched}
	s.poller.start()
	return s
}

// Close ends the goroutine that measures lag.
func (s *Sockets) Close() { s.poller.stop() }

// Watch wraps a TCP or Unix connection.
func (s *Sockets) Watch(conn net.Conn) net.Conn { return &eagerConn{socket: conn.(socket), sockets: s} }

// Connecting counts as silence until done is called, because a dial cannot look for a reply.
func (s *Sockets) Connecting() (done func()) {
	s.connecting.Add(1)
	return func() { s.connecting.Add(-1) }
}

// Sending implements [Evidence].
func (s *Sockets) Sending(at time.Time) { s.poller.ping(at) }

// Lag implements [Evidence].
func (s *Sockets) Lag() time.Duration { return s.poller.lag() }

// SilentAfter implements [Evidence].
func (s *Sockets) SilentAfter(at time.Time) bool {
	if !s.watched || s.connecting.Load() > 0 {
		return true
	}
	until := s.silentUntil.Load()
	return until != nil && until.After(at)
}
