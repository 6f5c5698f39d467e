package proxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/headgate/headgate/internal/http1"
)

// Most requests are small, and go to a plain HTTP/1.1 upstream. For those, the request's
// own goroutine writes to a pooled connection and reads the answer. That saves
// ReverseProxy's copies of the request, and Transport's two goroutines and their channels.
// Any other request goes through ReverseProxy. A test checks that both paths give the same
// results.

// largestDirectBody fits in a socket's buffer, so the whole request can be written before
// the response is read.
const largestDirectBody = 16 << 10

// scratch is the memory that a direct request needs.
type scratch struct {
	header  http.Header
	request []byte
	buffer  copyBuffer
}

var scratches = sync.Pool{New: func() any { return &scratch{header: http.Header{}} }}

func (p *Proxy) mayGoDirect(r *http.Request) bool {
	return p.pool != nil && r.ContentLength >= 0 && r.ContentLength <= largestDirectBody && r.Header["Upgrade"] == nil && r.Header["Expect"] == nil &&
		strings.HasPrefix(r.URL.Path, "/") && isPlainHost(cmp.Or(p.options.Host, r.Host)) &&
		// The HTTP/2 server accepts methods and targets that would break an HTTP/1.1 request line.
		(r.ProtoMajor == 1 || httpguts.ValidHeaderFieldName(r.Method) && !strings.Contains(r.RequestURI, " "))
}

// isPlainHost reports a Host that net/http would send as it stands.
func isPlainHost(host string) bool {
	return host != "" && httpguts.ValidHostHeader(host) && !strings.Contains(host, "%")
}

// serveDirect passes r on if all of its body is at hand. Otherwise it returns the body, for ReverseProxy to stream.
func (p *Proxy) serveDirect(w http.ResponseWriter, r *http.Request) (unsent io.ReadCloser) {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	body := s.buffer[:r.ContentLength]
	if len(body) > 0 {
		switch n, err := r.Body.Read(body); {
		case n == len(body):
		case err == nil:
			return io.NopCloser(io.MultiReader(bytes.NewReader(bytes.Clone(body[:n])), r.Body))
		default:
			p.writeProblem(w, http.StatusBadRequest, brokenBody)
			return nil
		}
	}
	p.writeRequest(s, r, body)
	for p.exchange(w, r, s) {
	}
	return nil
}

func (p *Proxy) writeRequest(s *scratch, r *http.Request, body []byte) {
	h := s.header
	defer clear(h)
	for name, values := range r.Header {
		if name != "Content-Length" && name != "Forwarded" && name != "Host" && !isHopHeader(name) {
			h[name] = values
		}
	}
	dropNominated(h, r.Header["Connection"])
	if httpguts.HeaderValuesContainsToken(r.Header["Te"], "trailers") {
		h["Te"] = []string{"trailers"}
	}
	p.addHeaders(h, r)
	if agents := h["User-Agent"]; len(agents) > 0 { // net/http sends only the first, and not an empty one
		h["User-Agent"] = agents[:min(len(agents[0]), 1)]
	}

	query, out := "", s.request[:0]
	if r.URL.ForceQuery || r.URL.RawQuery != "" {
		query = "?"
	}
	for _, part := range [...]string{r.Method, " ", p.base, escapedPath(r), query, r.URL.RawQuery, " HTTP/1.1\r\nHost: ", cmp.Or(p.options.Host, r.Host), "\r\n"} {
		out = append(out, part...)
	}
	if len(body) > 0 || r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch {
		out = append(strconv.AppendInt(append(out, "Content-Length: "...), int64(len(body)), 10), "\r\n"...)
	}
	var room [24]http1.Field
	for _, f := range http1.SortedFields(room[:0], h) {
		out = f.Append(out)
	}
	s.request = append(append(out, "\r\n"...), body...)
}

// dropNominated removes the headers that Connection names.
func dropNominated(h http.Header, connection []string) {
	for _, line := range connection {
		for name := range strings.SplitSeq(line, ",") {
			if name = strings.TrimSpace(name); name != "keep-alive" { // the usual one, which is a hop header anyway
				h.Del(name)
			}
		}
	}
}

// exchange sends the request in s on one connection, and answers the client. It
// reports true if the request must be tried on another instead.
func (p *Proxy) exchange(w http.ResponseWriter, r *http.Request, s *scratch) (again bool) {
	ctx := r.Context()
	if ctx.Err() != nil {
		p.fail(w, r, ctx.Err())
		return false
	}
	c, err := p.pool.get(ctx)
	if err != nil {
		p.fail(w, r, err)
		return false
	}
	keepOpen, reusable := context.AfterFunc(ctx, c.abort), false
	defer func() {
		if keepOpen() && reusable {
			p.pool.put(c)
		} else {
			c.Close()
		}
	}()

	if err := c.send(s.request, p.options.Timeout); err != nil {
		if again = c.reused() && (errors.Is(err, errStale) || isRepeatable(r) && !errors.Is(err, os.ErrDeadlineExceeded)); !again {
			p.fail(w, r, err)
		}
		return again
	}
	response, err := c.readHead(r)                                                           //nolint:bodyclose // closing would read a body to its end; the connection is closed instead
	for ; err == nil && response.StatusCode < http.StatusOK; response, err = c.readHead(r) { //nolint:bodyclose // as above
		maps.Copy(w.Header(), response.Header)
		verbatim{w, r}.WriteHeader(response.StatusCode)
		clear(w.Header())
	}
	if err != nil {
		p.fail(w, r, err)
		return false
	}
	p.relay(w, r, response, s.buffer[:])
	reusable = !response.Close && c.reader.Buffered() == 0
	return false
}

// isRepeatable reports a request that may be sent again although the upstream may have acted on it.
func isRepeatable(r *http.Request) bool {
	return r.ContentLength == 0 && (slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}, r.Method) ||
		r.Header["Idempotency-Key"] != nil || r.Header["X-Idempotency-Key"] != nil)
}

// relay gives a response to the client. If either side breaks off, it aborts the handler.
func (p *Proxy) relay(w http.ResponseWriter, r *http.Request, response *http.Response, buffer []byte) {
	h, announced := w.Header(), len(response.Trailer)
	dropNominated(response.Header, response.Header["Connection"])
	addEndToEnd(h, response.Header)
	if announced > 0 {
		h["Trailer"] = []string{strings.Join(slices.Sorted(maps.Keys(response.Trailer)), ", ")}
	}
	verbatim{w, r}.WriteHeader(response.StatusCode)

	streams := response.Body != http.NoBody && (response.ContentLength < 0 || isEventStream(response.Header))
	flushIf(streams, w)
	for {
		n, err := response.Body.Read(buffer)
		if n > 0 {
			if _, gone := w.Write(buffer[:n]); gone != nil {
				panic(http.ErrAbortHandler)
			}
			flushIf(streams, w)
		}
		if err == io.EOF {
			break
		}
		if err != nil {
			if r.Context().Err() == nil {
				p.faults.Warn("the upstream's response broke off", "upstream", p.upstream.Host, "error", err)
			}
			panic(http.ErrAbortHandler)
		}
	}

	prefix := ""
	if len(response.Trailer) > announced {
		prefix = http.TrailerPrefix
	}
	for name, values := range response.Trailer {
		h[prefix+name] = append(h[prefix+name], values...)
	}
}

func flushIf(streams bool, w http.ResponseWriter) {
	if streams {
		_ = http.NewResponseController(w).Flush() // the next write finds out that the client has gone
	}
}

func isEventStream(h http.Header) bool {
	mediaType, _, _ := strings.Cut(h.Get("Content-Type"), ";")
	return strings.EqualFold(strings.TrimSpace(mediaType), "text/event-stream")
}

func addEndToEnd(to, from http.Header) {
	fresh := len(to) == 0
	for name, values := range from {
		switch {
		case isHopHeader(name):
		case fresh:
			to[name] = values
		default:
			to[name] = append(to[name], values...)
		}
	}
}
