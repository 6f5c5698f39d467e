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
	sent        journal
	loseReplyTo atomic.Pointer[string] // the next command that holds this text
	swallow     atomic.Int64           // connections up to this number never answer again
	dialed      atomic.Int64
}

// counterMark is in the name of every counter.
const counterMark = "}:"

type tappedConn struct {
	net.Conn
	tap    *tap
	number int64
	losing bool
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
	text := c.tap.loseReplyTo.Load()
	c.losing = text != nil && bytes.Contains(p, []byte(*text)) && c.tap.loseReplyTo.CompareAndSwap(text, nil)
	_, _ = c.tap.sent.Write(p)
	return c.Conn.Write(p)
}

func (c *tappedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == nil && c.losing {
		c.Close()
		return 0, io.EOF
	}
	return n, err
}
