package httpgate

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"

	"github.com/headgate/headgate/internal/bodyscan"
	"github.com/headgate/headgate/internal/engine"
)

// watcher notes a response's status, and adds the limit's headers just before
// it leaves, so that they follow the handler's own and cannot be overwritten.
type watcher struct {
	w                 http.ResponseWriter
	request           context.Context
	verdict           *engine.Verdict
	headersSet, begun bool
	status            int // 0 if the client got none
	// usage is what the body held for cost_from_response, once the handler has returned.
	usage bodyscan.Result
	// late finishes the verdict, if the handler returned before the status was known.
	late func()
}

func (x *watcher) setHeaders() {
	if !x.headersSet {
		x.headersSet = true
		SetHeaders(x.w.Header(), x.verdict)
	}
}

func (x *watcher) begin(status int) {
	if x.begun {
		return
	}
	x.begun = true
	x.setHeaders()
	// A status that is written after the client has left usually reports the disconnection. It is
	// ignored, so that hanging up earns no refund.
	if x.request.Err() == nil {
		x.status = status
	}
	if x.late != nil {
		x.late()
	}
}

func (x *watcher) Header() http.Header         { return x.w.Header() }
func (x *watcher) Unwrap() http.ResponseWriter { return x.w }

func (x *watcher) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		x.begin(status)
	}
	x.w.WriteHeader(status)
}

// body returns the writer, for a use that sends the header with status 200.
func (x *watcher) body() http.ResponseWriter {
	x.begin(http.StatusOK)
	return x.w
}

func (x *watcher) Write(b []byte) (int, error)       { return x.body().Write(b) }
func (x *watcher) WriteString(s string) (int, error) { return io.WriteString(x.body(), s) }

// ReadFrom keeps net/http's use of sendfile.
func (x *watcher) ReadFrom(r io.Reader) (int64, error) {
	if to, ok := x.body().(io.ReaderFrom); ok {
		return to.ReadFrom(r)
	}
	return io.Copy(x.w, r)
}

func (x *watcher) Push(target string, options *http.PushOptions) error {
	if pusher, ok := x.w.(http.Pusher); ok {
		return pusher.Push(target, options)
	}
	return http.ErrNotSupported
}

// CloseNotify is deprecated, but some routers assume it.
func (x *watcher) CloseNotify() <-chan bool {
	if notifier, ok := x.w.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}

type flusher struct{ *watcher }

func (x flusher) Flush()            { _ = x.FlushError() }
func (x flusher) FlushError() error { return http.NewResponseController(x.body()).Flush() }

type hijacker struct{ flusher }

func (x hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	x.begin(0)
	return http.NewResponseController(x.w).Hijack()
}

// wrap offers Flush and Hijack where the original does, so that a handler can
// test for them. It looks through Unwrap, as an [http.ResponseController] would
// otherwise go past the watcher.
func (x *watcher) wrap() http.ResponseWriter {
	switch {
	case offers[http.Hijacker](x.w):
		return hijacker{flusher{x}}
	case offers[http.Flusher](x.w), offers[interface{ FlushError() error }](x.w):
		return flusher{x}
	}
	return x
}

func offers[T any](w http.ResponseWriter) bool {
	_, ok := find[T](w)
	return ok
}

// find returns the first of w and the writers that it wraps to be a T.
func find[T any](w http.ResponseWriter) (T, bool) {
	found, ok := w.(T)
	if outer, wraps := w.(interface{ Unwrap() http.ResponseWriter }); !ok && wraps {
		return find[T](outer.Unwrap())
	}
	return found, ok
}
