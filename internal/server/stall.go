package server

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// A client that stops sending or reading would hold its connection, and any
// concurrency slot, for ever. These wrappers time each read and write on its
// own, so a stream may last as long as it likes.

type stallListener struct {
	net.Listener
	timeout time.Duration
}

func (l stallListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return stallConn{conn.(halfCloser), l.timeout}, nil
}

// halfCloser is a TCP connection without ReadFrom, which would bypass Write.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

type stallConn struct {
	halfCloser
	timeout time.Duration
}

func (c stallConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.halfCloser.Write(p)
}

type stallBody struct {
	io.ReadCloser
	timeout time.Duration

	mu   sync.Mutex
	conn *http.ResponseController // nil once the body or its handler has ended
}

func (b *stallBody) Read(p []byte) (int, error) {
	b.setDeadline(time.Now().Add(b.timeout), false)
	n, err := b.ReadCloser.Read(p)
	if err == nil || err == io.EOF {
		b.setDeadline(time.Time{}, err == io.EOF)
	} else {
		b.setDeadline(time.Now(), true) // do not wait for the rest a second time
	}
	return n, err
}

// finish bounds the time that net/http spends discarding an unread body.
func (b *stallBody) finish() { b.setDeadline(time.Now().Add(b.timeout), true) }

func (b *stallBody) setDeadline(deadline time.Time, last bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.conn == nil {
		return
	}
	_ = b.conn.SetReadDeadline(deadline) // fails only on a closed connection
	if last {
		b.conn = nil
	}
}

// isGRPC reports whether r is a gRPC call, whose streams may rightly be silent.
func isGRPC(r *http.Request) bool {
	return r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc")
}
