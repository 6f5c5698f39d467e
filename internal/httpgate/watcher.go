package httpgate

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"

	"github.com/felixge/httpsnoop"

	"github.com/headgate/headgate/internal/engine"
)

// watcher notes a response's status, and adds the limit's headers just before
// it leaves, so that they follow the handler's own and cannot be overwritten.
type watcher struct {
	w       http.ResponseWriter
	request context.Context
	verdict *engine.Verdict
	begun   bool
	status  int // 0 if the client got none
}

func (x *watcher) begin(status int) {
	if x.begun {
		return
	}
	x.begun = true
	SetHeaders(x.w.Header(), x.verdict)
	// What a handler writes once the client has gone is about that, not about the
	// request, and must not earn a refund.
	if x.request.Err() == nil {
		x.status = status
	}
}

// controlled gives Flush and Hijack to a writer that offers them only through
// Unwrap, by which an [http.ResponseController] would go past the hooks.
type controlled struct {
	http.ResponseWriter
	*http.ResponseController
}

func (c controlled) Flush()                      { _ = c.FlushError() }
func (c controlled) FlushError() error           { return c.ResponseController.Flush() }
func (c controlled) Unwrap() http.ResponseWriter { return c.ResponseWriter }

// wrap returns a writer with the optional interfaces of the original.
func (x *watcher) wrap() http.ResponseWriter {
	w := x.w
	if _, unwraps := w.(interface{ Unwrap() http.ResponseWriter }); unwraps {
		if _, flushes := w.(http.Flusher); !flushes {
			w = controlled{w, http.NewResponseController(w)}
		}
	}
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(status int) {
				if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
					x.begin(status)
				}
				next(status)
			}
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(b []byte) (int, error) {
				x.begin(http.StatusOK)
				return next(b)
			}
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(r io.Reader) (int64, error) {
				x.begin(http.StatusOK)
				return next(r)
			}
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() {
				x.begin(http.StatusOK)
				next()
			}
		},
		FlushError: func(next httpsnoop.FlushErrorFunc) httpsnoop.FlushErrorFunc {
			return func() error {
				x.begin(http.StatusOK)
				return next()
			}
		},
		Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) {
				x.begin(0)
				return next()
			}
		},
	})
}
