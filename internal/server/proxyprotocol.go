package server

import (
	"bufio"
	"bytes"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/headgate/headgate/internal/logthrottle"
	"github.com/headgate/headgate/internal/rules"
)

// ProxyProtocol wraps the listener of limited traffic. If enabled, a connection from one of
// the policy's trusted proxies must start with a PROXY header, which gives its address.
//
// The header is never optional: behind a balancer that sent none, a client could write its
// own. From any other peer a header is not believed, and the log says why.
func (n *Node) ProxyProtocol(enabled bool) func(net.Listener) net.Listener {
	faults := logthrottle.New(n.Log)
	return func(inner net.Listener) net.Listener { return &proxiedListener{inner, n.policy, enabled, faults} }
}

type proxiedListener struct {
	net.Listener
	policy  *rules.Live
	enabled bool
	faults  *slog.Logger
}

// Accept reads nothing, so a silent peer holds up no other.
func (l *proxiedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if l.enabled && l.policy.Current().Trusts(rules.ParseAddr(conn.RemoteAddr().String())) {
		return &proxiedConn{halfCloser: conn.(halfCloser), faults: l.faults}, nil
	}
	return &directConn{halfCloser: conn.(halfCloser), listener: l}, nil
}

// A proxiedConn reads its header when net/http first asks for its address, which is on the
// connection's own goroutine and before any deadline is set.
type proxiedConn struct {
	halfCloser
	faults *slog.Logger

	once   sync.Once
	client net.Addr
	rest   []byte // what came with the header
	broken bool
}

func (c *proxiedConn) RemoteAddr() net.Addr {
	c.once.Do(c.readHeader)
	return c.client
}

func (c *proxiedConn) Read(p []byte) (int, error) {
	switch c.once.Do(c.readHeader); {
	case c.broken:
		return 0, io.EOF
	case len(c.rest) > 0:
		n := copy(p, c.rest)
		c.rest = c.rest[n:]
		return n, nil
	}
	return c.halfCloser.Read(p)
}

func (c *proxiedConn) readHeader() {
	c.client, c.broken = c.halfCloser.RemoteAddr(), true
	_ = c.SetReadDeadline(time.Now().Add(headerTimeout)) // fails only on a closed connection
	reader := bufio.NewReader(c.halfCloser)
	if _, err := reader.Peek(1); err != nil {
		return // a health check that only connects
	}
	header, err := proxyproto.Read(reader)
	if err != nil {
		c.faults.Warn("closed a connection from a trusted proxy that sent no valid PROXY header; have it send one, with its health checks too",
			"peer", c.client.String(), "error", err)
		return
	}
	if source, _, isTCP := header.TCPAddrs(); isTCP && header.Command.IsProxy() {
		c.client = source
	}
	rest, _ := reader.Peek(reader.Buffered())
	c.rest, c.broken = bytes.Clone(rest), false
	_ = c.SetReadDeadline(time.Time{})
}

// A directConn explains the error that net/http is about to make of a PROXY header.
type directConn struct {
	halfCloser
	listener *proxiedListener
	begun    bool
}

func (c *directConn) Read(p []byte) (int, error) {
	n, err := c.halfCloser.Read(p)
	if c.begun {
		return n, err
	}
	c.begun = true
	if bytes.HasPrefix(p[:n], []byte("PROXY ")) || bytes.HasPrefix(p[:n], proxyproto.SIGV2) {
		why := "--listen-proxy-protocol is off"
		if c.listener.enabled {
			why = "its peer is not in trusted_proxies"
		}
		c.listener.faults.Warn("refused a connection that starts with a PROXY header, because "+why, "peer", c.RemoteAddr().String())
	}
	return n, err
}
