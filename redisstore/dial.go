package redisstore

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	dialTimeout = time.Second
	rereadEvery = 3 * time.Millisecond
)

// dialer makes the connections of a client that [Open] made, with TLS if config is set.
func dialer(config *tls.Config, silence *silence) func(ctx context.Context, network, addr string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		silence.dialing.Add(1)
		defer silence.dialing.Add(-1)
		conn, err := new(net.Dialer).DialContext(ctx, network, addr) // go-redis bounds ctx by its DialTimeout
		if err != nil {
			return nil, err
		}
		conn = &eagerConn{socket: conn.(socket), silence: silence}
		if config == nil {
			return conn, nil
		}
		named := config.Clone()
		if named.ServerName == "" {
			named.ServerName, _, _ = net.SplitHostPort(addr)
		}
		secure := tls.Client(conn, named)
		if err := secure.HandshakeContext(ctx); err != nil {
			conn.Close()
			return nil, err
		}
		return secure, nil
	}
}

// socket lets go-redis see that an idle connection was closed.
type socket interface {
	net.Conn
	syscall.Conn
}

// eagerConn looks for a reply every few milliseconds, instead of waiting to be
// told of it. Under a flood of connections Go's poller may take longer than the
// timeout to tell, and the flood would have brought on the failure mode.
type eagerConn struct {
	socket
	deadline atomic.Pointer[time.Time]
	silence  *silence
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
			c.silence.note(next)
		}
		if last || !timedOut {
			return n, err
		}
	}
}
