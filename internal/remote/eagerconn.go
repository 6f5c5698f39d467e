package remote

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

const rereadEvery = 3 * time.Millisecond

// socket lets a client library see that an idle connection was closed.
type socket interface {
	net.Conn
	syscall.Conn
}

// eagerConn polls for a reply every few milliseconds, instead of relying on Go's
// network poller. Under a flood of connections the poller can lag by more than the
// timeout, which would let the flood trigger the failure mode.
type eagerConn struct {
	socket
	deadline atomic.Pointer[time.Time]
	sockets  *Sockets
}

func (c *eagerConn) SetDeadline(t time.Time) error {
	c.deadline.Store(&t)
	return c.socket.SetDeadline(t)
}

func (c *eagerConn) SetReadDeadline(t time.Time) error {
	c.deadline.Store(&t)
	return c.socket.SetReadDeadline(t)
}

func (c *eagerConn) Read(p []byte) (int, error) {
	for {
		deadline, now := c.deadline.Load(), time.Now()
		if deadline == nil || deadline.IsZero() {
			return c.socket.Read(p)
		}
		next := now.Add(rereadEvery)
		last := !next.Before(*deadline)
		if last {
			next = *deadline
		}
		_ = c.socket.SetReadDeadline(next) // if it fails, so does the read
		n, err := c.socket.Read(p)
		timedOut := errors.Is(err, os.ErrDeadlineExceeded)
		if timedOut && now.Before(next) { // past its deadline, a read fails without looking
			c.sockets.silentUntil.Store(&next)
		}
		if last || !timedOut {
			return n, err
		}
	}
}
