package http1

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// largestRequest bounds a request's head and body together.
	largestRequest = 8 << 10
	// restOfRequest is how long to wait for the rest of a request that has begun.
	// net/http has the timeouts that a slow client must meet.
	restOfRequest = 10 * time.Millisecond
)

type conn struct {
	net.Conn
	listener *Listener
	ctx      context.Context
	remote   string
	// idle is set while the connection waits for a request. Whoever clears it owns the connection.
	idle atomic.Bool

	// input holds what has been read and not yet served.
	input []byte
	// skippable is how many bytes of line breaks may come first. Old clients send some after a POST.
	skippable int
	hangUp    hangUpWatch
	response  response
}

func (c *conn) serve() {
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithCancel(context.WithValue(c.listener.ctx, http.LocalAddrContextKey, c.LocalAddr()))
	defer cancel()
	keepOpen := context.AfterFunc(c.listener.ctx, func() { c.Close() })
	defer keepOpen()
	c.remote, c.input = c.RemoteAddr().String(), make([]byte, 0, largestRequest)
	c.hangUp.conn, c.hangUp.notify = c.Conn, cancel
	c.response.conn, c.response.header = c, http.Header{}

	headBy := time.Now().Add(c.listener.server.ReadHeaderTimeout) // of the first request
	for deadline := headBy; c.awaitRequest(deadline); deadline, headBy = time.Now().Add(c.listener.server.IdleTimeout), (time.Time{}) {
		r := c.readRequest()
		if r == nil {
			if c.SetReadDeadline(time.Time{}) == nil && c.listener.pass(accepted{conn: &passedConn{c.Conn, c.input, headBy}}) {
				return
			}
			break
		}
		if !c.answer(r) {
			break
		}
	}
	if !c.response.hijacked {
		c.Close()
	}
}

// awaitRequest waits for the first byte of a request. It reports false if the deadline
// passes, the client leaves or the listener closes.
func (c *conn) awaitRequest(deadline time.Time) bool {
	for {
		for ; c.skippable > 0 && len(c.input) > 0 && (c.input[0] == '\r' || c.input[0] == '\n'); c.skippable-- {
			c.input = c.input[:copy(c.input, c.input[1:])]
		}
		if len(c.input) > 0 {
			return true
		}
		if c.idle.Store(true); c.listener.closing.Load() {
			return false
		}
		if arrived := c.readMore(deadline); !c.idle.Swap(false) || !arrived {
			return false
		}
	}
}

func (c *conn) readMore(deadline time.Time) bool {
	if len(c.input) == cap(c.input) || c.SetReadDeadline(deadline) != nil {
		return false
	}
	n, _ := c.Read(c.input[len(c.input):cap(c.input)]) // an error that lasts comes again
	c.input = c.input[:len(c.input)+n]
	return n > 0
}

var endOfHead = []byte("\r\n\r\n")

// readRequest takes the next request from the input. If it returns nil, it has taken nothing.
func (c *conn) readRequest() *http.Request {
	var deadline time.Time
	more := func() bool {
		if deadline.IsZero() {
			deadline = time.Now().Add(restOfRequest)
		}
		return c.readMore(deadline)
	}
	head := bytes.Index(c.input, endOfHead)
	for ; head < 0; head = bytes.Index(c.input, endOfHead) {
		if !more() {
			return nil
		}
	}
	head += len(endOfHead)
	r := parseHead(c.input[:head])
	if r == nil || !isOrdinary(r) || r.ContentLength > int64(largestRequest-head) {
		return nil
	}
	end := head + int(r.ContentLength)
	for len(c.input) < end {
		if !more() {
			return nil
		}
	}
	if r.Body, r.RemoteAddr = http.NoBody, c.remote; end > head {
		r.Body = io.NopCloser(bytes.NewReader(bytes.Clone(c.input[head:end])))
	}
	if c.input, c.skippable = c.input[:copy(c.input, c.input[end:])], 0; r.Method == http.MethodPost {
		c.skippable = len(endOfHead)
	}
	return r
}

type headReader struct {
	source   bytes.Reader
	buffered *bufio.Reader
}

var headReaders = sync.Pool{New: func() any { return &headReader{buffered: bufio.NewReaderSize(nil, largestRequest)} }}

// parseHead returns nil unless net/http agrees that head is exactly one request's.
func parseHead(head []byte) *http.Request {
	h := headReaders.Get().(*headReader)
	defer headReaders.Put(h)
	h.source.Reset(head)
	h.buffered.Reset(&h.source)
	r, err := http.ReadRequest(h.buffered)
	if err != nil || h.buffered.Buffered() > 0 || h.source.Len() > 0 {
		return nil
	}
	return r
}

// isOrdinary reports a request that net/http's server would simply give to its handler.
func isOrdinary(r *http.Request) bool {
	if r.Proto != "HTTP/1.1" || r.Method == http.MethodConnect || !strings.HasPrefix(r.RequestURI, "/") ||
		r.Host == "" || !httpguts.ValidHostHeader(r.Host) || r.ContentLength < 0 || r.TransferEncoding != nil {
		return false
	}
	for name, values := range r.Header {
		if name == "Expect" || name == "Upgrade" || !httpguts.ValidHeaderFieldName(name) {
			return false
		}
		for _, value := range values {
			if !httpguts.ValidHeaderFieldValue(value) {
				return false
			}
		}
	}
	return true
}

// answer runs the handler, and reports whether the connection can take another request.
func (c *conn) answer(r *http.Request) (reusable bool) {
	*r = *r.WithContext(c.ctx)
	w := &c.response
	w.begin(r)
	c.hangUp.start()
	defer func() {
		fault := recover()
		if fault != nil && fault != http.ErrAbortHandler { //nolint:errorlint // the value of a panic is not wrapped
			c.listener.server.ErrorLog.Printf("http: panic serving %s: %v\n%s", c.remote, fault, debug.Stack())
		}
		reusable = w.end(fault == nil)
		c.input = append(c.input, c.hangUp.stop()...)
	}()
	c.listener.server.Handler.ServeHTTP(w, r)
	return
}
