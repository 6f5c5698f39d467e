package http1

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
)

// mostHeld is how much of a body is held back so that its length can be stated, as in net/http.
const mostHeld = 2 << 10

// A response is the http.ResponseWriter of each of a connection's requests in turn.
// It frames a response as net/http would.
type response struct {
	conn   *conn
	header http.Header
	date   date
	responseState
}

type responseState struct {
	*buffers
	isHead, closes bool
	status         int
	// length is the body's, or -1 if it is not known. written counts what the handler has written.
	length, written int64
	// typed and hasTrailers describe the header at the time of WriteHeader. typed means that
	// Content-Type must not be guessed.
	typed, hasTrailers bool
	trailers           []string
	// committed is set once the head is complete, and with it the body's framing.
	committed, chunked bool
	hijacked           bool
}

type buffers struct {
	out  *bufio.Writer
	held []byte
}

var bufferPool = sync.Pool{New: func() any { return &buffers{bufio.NewWriter(nil), make([]byte, 0, mostHeld)} }}

func (w *response) begin(r *http.Request) {
	w.responseState = responseState{buffers: bufferPool.Get().(*buffers), isHead: r.Method == http.MethodHead, closes: r.Close, length: -1}
	w.out.Reset(w.conn.Conn)
	w.held = w.held[:0]
}

func (w *response) Header() http.Header { return w.header }

// SetReadDeadline has nothing to do, as the request's body has been read.
func (w *response) SetReadDeadline(time.Time) error { return nil }

// Hijack gives the connection to the handler. A request with an Upgrade header never gets here.
func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.hijacked {
		return nil, nil, http.ErrHijacked
	}
	if w.status != 0 {
		w.Flush()
	}
	w.hijacked, w.committed, w.chunked, w.closes = true, true, false, true
	c := &passedConn{Conn: w.conn.Conn, unread: slices.Concat(w.conn.input, w.conn.hangUp.stop())}
	return c, bufio.NewReadWriter(bufio.NewReader(c), bufio.NewWriter(c)), c.SetDeadline(time.Time{})
}

func (w *response) WriteHeader(status int) {
	if w.status != 0 || w.hijacked {
		return
	}
	if status < http.StatusContinue || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %d", status))
	}
	head := strconv.AppendInt(append(w.out.AvailableBuffer(), "HTTP/1.1 "...), int64(status), 10)
	head = append(append(append(head, ' '), http.StatusText(status)...), "\r\n"...)
	var room [24]Field
	fields := SortedFields(room[:0], w.header)
	for _, f := range fields {
		if f.Name != "Content-Length" && f.Name != "Transfer-Encoding" && (f.Name != "Content-Type" || status != http.StatusNotModified) {
			head = f.Append(head)
		}
	}
	if w.put(head); status < http.StatusOK {
		w.putString("\r\n")
		_ = w.send() // out remembers an error
		return
	}
	w.status = status
	w.completeHeader(fields)
}

// completeHeader notes what the handler's fields say about the response, and adds those that it left out.
func (w *response) completeHeader(fields []Field) {
	dated, saysClose := false, false
	for _, f := range fields {
		switch f.Name {
		case "Date":
			dated = true
		case "Connection":
			saysClose = httpguts.HeaderValuesContainsToken(f.Values, "close")
		case "Content-Type":
			w.typed = true
		case "Content-Encoding":
			w.typed = w.typed || len(f.Values) > 0
		case "Content-Length":
			if length, err := strconv.ParseUint(strings.Join(f.Values, ","), 10, 63); err == nil {
				w.length = int64(length)
			}
		case "Trailer":
			w.trailers, w.hasTrailers = f.Values, true
		default:
			w.hasTrailers = w.hasTrailers || strings.HasPrefix(f.Name, http.TrailerPrefix)
		}
	}
	if !dated {
		w.put(w.date.line(time.Now()))
	}
	if w.closes = w.closes || saysClose || w.conn.listener.closing.Load(); w.closes && !saysClose {
		w.putString("Connection: close\r\n")
	}
}

func (w *response) put(p []byte)       { _, _ = w.out.Write(p) } // out remembers an error
func (w *response) putString(s string) { _, _ = w.out.WriteString(s) }

func (w *response) putNumber(before string, n int64, base int) {
	w.put(append(strconv.AppendInt(append(w.out.AvailableBuffer(), before...), n, base), "\r\n"...))
}

func (w *response) allowsBody() bool {
	return w.status != http.StatusNoContent && w.status != http.StatusNotModified
}

func (w *response) Write(p []byte) (int, error) {
	switch w.WriteHeader(http.StatusOK); {
	case w.hijacked:
		return 0, http.ErrHijacked
	case len(p) == 0:
		return 0, nil
	case !w.allowsBody():
		return 0, http.ErrBodyNotAllowed
	}
	if w.written += int64(len(p)); w.length >= 0 && w.written > w.length {
		return 0, http.ErrContentLength
	}
	if !w.committed && len(w.held)+len(p) <= mostHeld {
		w.held = append(w.held, p...)
		return len(p), nil
	}
	w.commit(p, false)
	if err := w.putBody(p); err != nil {
		w.conn.hangUp.notify()
		return 0, err
	}
	return len(p), nil
}

// WriteString writes a short string without allocating a copy of it.
func (w *response) WriteString(s string) (int, error) {
	if w.committed || len(w.held)+len(s) > mostHeld {
		return w.Write([]byte(s))
	}
	return w.Write(append(w.held[len(w.held):], s...))
}

// commit ends the head. next is what will follow the part of the body that is held.
func (w *response) commit(next []byte, finished bool) {
	if w.committed {
		return
	}
	if w.committed = true; w.length < 0 && finished && !w.hasTrailers && (!w.isHead || len(w.held) > 0) {
		w.length = int64(len(w.held))
	}
	if !w.typed && len(w.held)+len(next) > 0 {
		start := append(w.held, next[:min(len(next), mostHeld-len(w.held))]...) //nolint:gocritic // held keeps its length
		w.putString("Content-Type: " + http.DetectContentType(start) + "\r\n")
	}
	switch {
	case !w.allowsBody():
	case w.length >= 0:
		w.putNumber("Content-Length: ", w.length, 10)
	case !w.isHead:
		w.chunked = true
		w.putString("Transfer-Encoding: chunked\r\n")
	}
	w.putString("\r\n")
	_ = w.putBody(w.held) // out remembers an error
}

func (w *response) putBody(p []byte) error {
	if w.isHead || len(p) == 0 {
		return nil
	}
	if w.chunked {
		w.putNumber("", int64(len(p)), 16)
		defer w.putString("\r\n")
	}
	_, err := w.out.Write(p)
	return err
}

func (w *response) send() error {
	err := w.out.Flush()
	if err != nil {
		w.conn.hangUp.notify()
	}
	return err
}

func (w *response) Flush() { _ = w.FlushError() }

func (w *response) FlushError() error {
	w.WriteHeader(http.StatusOK)
	w.commit(nil, false)
	return w.send()
}

// end sends the rest, and reports whether another response may follow. If the handler
// did not finish, the client must not take what it gets for the whole.
func (w *response) end(finished bool) (reusable bool) {
	if finished {
		w.WriteHeader(http.StatusOK)
		if w.commit(nil, true); w.chunked {
			w.putTrailers()
		}
	}
	sent := w.committed && w.send() == nil
	whole := w.length < 0 || w.written == w.length || w.isHead || !w.allowsBody()
	w.out.Reset(nil)
	bufferPool.Put(w.buffers)
	w.buffers = nil
	clear(w.header)
	return finished && sent && whole && !w.closes
}

func (w *response) putTrailers() {
	trailers := http.Header{}
	for key, values := range w.header {
		if name, late := strings.CutPrefix(key, http.TrailerPrefix); late {
			trailers[name] = append(trailers[name], values...)
		} else if httpguts.HeaderValuesContainsToken(w.trailers, key) && httpguts.ValidTrailerHeader(key) {
			trailers[key] = append(trailers[key], values...)
		}
	}
	w.putString("0\r\n")
	_ = trailers.Write(w.out) // out remembers an error
	w.putString("\r\n")
}

// A date is a Date header, which is formatted once a second.
type date struct {
	second int64
	text   []byte
}

func (d *date) line(now time.Time) []byte {
	if second := now.Unix(); second != d.second {
		d.second, d.text = second, append(now.UTC().AppendFormat(append(d.text[:0], "Date: "...), http.TimeFormat), "\r\n"...)
	}
	return d.text
}
