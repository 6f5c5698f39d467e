package proxy

import (
	"bufio"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"
)

// largestHead bounds the head of a response, as http.Transport does.
const largestHead = 10 << 20

// errStale means that nothing was sent, so any request may be tried on another connection.
var errStale = errors.New("the upstream closed the connection, or wrote to it unasked")

// An upstreamConn is an HTTP/1.1 connection, which one request at a time uses from its own goroutine.
type upstreamConn struct {
	*net.TCPConn
	raw       syscall.RawConn
	limited   io.LimitedReader
	reader    *bufio.Reader
	idleSince time.Time // zero until it has been used
	// abort and step are made once, to spare each request an allocation.
	abort func()
	step  func(fd uintptr) bool

	// The request that is being sent.
	request []byte
	timeout time.Duration
	sent    bool
	sendErr error
}

func newUpstreamConn(socket *net.TCPConn) (*upstreamConn, error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		socket.Close()
		return nil, err
	}
	c := &upstreamConn{TCPConn: socket, raw: raw, limited: io.LimitedReader{R: socket}}
	c.reader, c.abort, c.step = bufio.NewReader(&c.limited), func() { socket.Close() }, c.sendOrWake
	return c, nil
}

func (c *upstreamConn) reused() bool { return !c.idleSince.IsZero() }

// isStale reports that the upstream has closed an idle connection, or written to it.
func (c *upstreamConn) isStale() bool {
	quiet := false
	err := c.raw.Control(func(fd uintptr) { quiet = isQuiet(fd) })
	return err != nil || !quiet
}

// send writes a request, and returns once its response has begun. timeout, unless 0,
// bounds the wait from the write until readHead returns a final response.
//
// Go tries to read a socket before it waits for it, which right after a write is a
// wasted system call. Here that read comes before the write, where it finds out for
// free whether the connection went stale while it was idle.
func (c *upstreamConn) send(request []byte, timeout time.Duration) error {
	c.request, c.timeout, c.sent, c.sendErr, c.limited.N = request, timeout, false, nil, largestHead
	err := c.raw.Read(c.step)
	if c.request = nil; c.sendErr != nil {
		return bareTimeout(c.sendErr)
	}
	if err == nil {
		_, err = c.reader.Peek(1)
	}
	return bareTimeout(err)
}

// sendOrWake is called at once, and again when the socket is readable if it returned false.
func (c *upstreamConn) sendOrWake(fd uintptr) (done bool) {
	switch {
	case c.sent:
		return true
	case !isQuiet(fd):
		c.sendErr = errStale
		return true
	}
	c.sent = true
	if c.timeout > 0 {
		_ = c.SetDeadline(time.Now().Add(c.timeout)) // if it fails, so does the write
	}
	_, c.sendErr = c.Write(c.request)
	return c.sendErr != nil
}

// readHead reads the next response up to its body. It may be an interim one.
func (c *upstreamConn) readHead(to *http.Request) (*http.Response, error) {
	response, err := http.ReadResponse(c.reader, to)
	switch {
	case err != nil:
		return nil, bareTimeout(err)
	case response.StatusCode < http.StatusContinue || response.StatusCode == http.StatusSwitchingProtocols:
		return nil, errors.New("the response has a status that the request cannot have")
	case response.StatusCode < http.StatusOK:
		c.limited.N = largestHead
		return response, nil
	}
	if c.limited.N = math.MaxInt64; c.timeout > 0 {
		err = c.SetDeadline(time.Time{})
	}
	return response, err
}

// bareTimeout strips the net.OpError from a timeout, so that [Proxy.fail] answers 504 for
// a slow upstream, and not 502.
func bareTimeout(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return os.ErrDeadlineExceeded
	}
	return err
}
