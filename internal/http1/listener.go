// Package http1 serves the commonest HTTP/1.1 requests for less CPU than net/http's
// server takes, and leaves everything else to that server.
//
// net/http parses each request here too. What is saved is the work around it: a
// goroutine for each request that watches for a hang-up, a copy of the response's
// headers, and several timers.
//
// A request is served here only if it is valid, arrives whole within a few
// milliseconds and fits a small buffer. At the first one that does not, such as a large
// upload, a WebSocket, HTTP/1.0, HTTP/2 or anything malformed, the connection passes
// to net/http for good, with every byte of that request still unread. So this package
// never rejects a request, and never decides where a doubtful one ends.
//
// One difference shows to a handler: its request's context ends with the connection,
// and not when the handler returns. What it starts on that context, it must stop.
package http1

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A Listener serves connections by itself for as long as it can. Accept returns those
// that it gives up, so pass it to the server's Serve.
type Listener struct {
	net.Listener
	server *http.Server
	ctx    context.Context

	passed  chan accepted
	closed  chan struct{}
	closing atomic.Bool

	mu      sync.Mutex
	conns   map[*conn]struct{}
	serving sync.WaitGroup
}

type accepted struct {
	conn net.Conn
	err  error
}

// Listen starts to accept inner's connections, which must not be TLS. It uses the
// server's Handler, BaseContext, ErrorLog, ReadHeaderTimeout and IdleTimeout, all of
// which must be set. The end of the base context cuts every connection off.
func Listen(inner net.Listener, server *http.Server) *Listener {
	l := &Listener{
		Listener: inner, server: server, ctx: context.WithValue(server.BaseContext(inner), http.ServerContextKey, server),
		passed: make(chan accepted), closed: make(chan struct{}), conns: map[*conn]struct{}{},
	}
	go l.acceptAll()
	return l
}

func (l *Listener) acceptAll() {
	for !l.closing.Load() {
		if socket, err := l.Listener.Accept(); err == nil {
			l.start(socket)
		} else {
			l.pass(accepted{err: err}) // the server backs off, or gives up and closes l
		}
	}
}

func (l *Listener) start(socket net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closing.Load() {
		socket.Close()
		return
	}
	c := &conn{Conn: socket, listener: l}
	l.conns[c] = struct{}{}
	l.serving.Go(func() {
		c.serve()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.conns, c)
	})
}

func (l *Listener) pass(a accepted) bool {
	select {
	case l.passed <- a:
		return true
	case <-l.closed:
		return false
	}
}

// Accept returns the next connection that needs net/http.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case a := <-l.passed:
		return a.conn, a.err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close stops accepting and closes the idle connections. The others close once their
// request has been answered.
func (l *Listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closing.Swap(true) {
		return nil
	}
	close(l.closed)
	for c := range l.conns {
		if c.idle.CompareAndSwap(true, false) {
			c.Close()
		}
	}
	return l.Listener.Close()
}

// Drain closes l, and waits until its own connections have ended or ctx has.
func (l *Listener) Drain(ctx context.Context) {
	_ = l.Close() // the listener is of no more use either way
	ended := make(chan struct{})
	go func() {
		l.serving.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-ctx.Done():
	}
}

// passedConn is a connection with some bytes put back.
type passedConn struct {
	net.Conn
	unread []byte
	// headBy, unless zero, replaces the first deadline that net/http sets, which is for
	// the request's head. So a new connection's time does not start again.
	headBy time.Time
}

func (c *passedConn) SetReadDeadline(t time.Time) error {
	if !c.headBy.IsZero() {
		t, c.headBy = c.headBy, time.Time{}
	}
	return c.Conn.SetReadDeadline(t)
}

func (c *passedConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// CloseWrite lets net/http answer a client that is still sending, without a reset.
func (c *passedConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
