package redisstore_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// tap watches the connections of a caller's own client, and can lose a reply.
type tap struct {
	sent      journal
	loseReply atomic.Bool  // the next one to a script that decides
	swallow   atomic.Int64 // connections up to this number never answer again
	dialed    atomic.Int64
}

type tappedConn struct {
	net.Conn
	tap     *tap
	number  int64
	decides bool
}

func (t *tap) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &tappedConn{Conn: conn, tap: t, number: t.dialed.Add(1)}, nil
}

func (c *tappedConn) Write(p []byte) (int, error) {
	if c.number <= c.tap.swallow.Load() {
		return len(p), nil
	}
	c.decides = bytes.Contains(p, []byte("}:"))
	_, _ = c.tap.sent.Write(p)
	return c.Conn.Write(p)
}

func (c *tappedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == nil && c.decides && c.tap.loseReply.Swap(false) {
		c.Close()
		return 0, io.EOF
	}
	return n, err
}
