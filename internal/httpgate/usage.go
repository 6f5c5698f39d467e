package httpgate

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/bodyscan"
)

// readingUsage returns next, with its response's body read for cost_from_response.
//
// The usage comes last, so a client could hide it by hanging up. next therefore
// learns that the client has gone only after the policy's read_after_hangup.
func (x *watcher) readingUsage(next http.Handler) http.Handler {
	policy := x.verdict.Policy
	tap := &bodyTap{ResponseWriter: x.w, paths: &policy.ResponsePaths, encodedLater: x.w.Header().Get("Content-Encoding") != ""}
	x.w = tap
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		client, finished := x.request, false
		ctx, clientLeft, release := outlastClient(client, policy.ReadAfterHangup)
		x.request, tap.request, tap.clientLeft = ctx, ctx, clientLeft
		defer func() {
			release()
			x.request, x.usage = client, tap.close()
			x.usage.Truncated = x.usage.Truncated || !finished
		}()
		next.ServeHTTP(w, acceptingReadable(r.WithContext(ctx)))
		finished = ctx.Err() == nil
	})
}

// acceptingReadable keeps a client from asking for an encoding that would hide the usage.
func acceptingReadable(r *http.Request) *http.Request {
	if sent := r.Header["Accept-Encoding"]; sent != nil {
		r.Header = r.Header.Clone()
		r.Header.Set("Accept-Encoding", bodyscan.ReadableEncodings(strings.Join(sent, ",")))
	}
	return r
}

type cutOffKey struct{}

// WithCutOff marks ctx as the one from which a server derives its requests'. When
// it ends, so does the reading of responses whose clients have gone.
func WithCutOff(ctx context.Context) context.Context { return context.WithValue(ctx, cutOffKey{}, ctx) }

// outlastClient returns a context that ends d after the client's does, or d after
// clientLeft is called. It keeps the client's values and deadline.
func outlastClient(client context.Context, d time.Duration) (ctx context.Context, clientLeft, release func()) {
	var cancel context.CancelFunc
	if deadline, ok := client.Deadline(); ok {
		ctx, cancel = context.WithDeadline(context.WithoutCancel(client), deadline)
	} else {
		ctx, cancel = context.WithCancel(context.WithoutCancel(client))
	}
	var cutOff <-chan struct{}
	if server, ok := client.Value(cutOffKey{}).(context.Context); ok {
		cutOff = server.Done()
	}
	clientLeft = sync.OnceFunc(func() {
		go func() {
			defer cancel()
			select {
			case <-time.After(d):
			case <-cutOff:
			case <-ctx.Done():
			}
		}()
	})
	stop := context.AfterFunc(client, clientLeft)
	return ctx, clientLeft, func() { stop(); cancel() }
}

// A bodyTap passes a response on unchanged, and then shows each piece to a scanner.
type bodyTap struct {
	http.ResponseWriter
	paths *bodyscan.Paths
	// encodedLater reports that Content-Encoding was set by a middleware further out,
	// which compresses the body after the tap has seen it.
	encodedLater bool
	request      context.Context
	clientLeft   func()

	scanner *bodyscan.Scanner
	closed  bool
}

func (t *bodyTap) Unwrap() http.ResponseWriter { return t.ResponseWriter }

// begin must see the header before a middleware further out changes it.
func (t *bodyTap) begin() {
	if t.scanner != nil || t.closed {
		return
	}
	encoding := ""
	if !t.encodedLater {
		encoding = strings.Join(t.Header()["Content-Encoding"], ",")
	}
	t.scanner = bodyscan.New(t.paths, t.Header().Get("Content-Type"), encoding)
}

func (t *bodyTap) WriteHeader(status int) {
	if status >= http.StatusOK {
		t.begin()
	}
	t.ResponseWriter.WriteHeader(status)
}

func (t *bodyTap) Write(p []byte) (int, error) {
	t.begin()
	n, err := t.ResponseWriter.Write(p)
	if t.hides(err) {
		n, err = len(p), nil
	}
	if !t.closed {
		t.scanner.Scan(p[:n])
	}
	return n, err
}

func (t *bodyTap) FlushError() error {
	t.begin()
	if err := http.NewResponseController(t.ResponseWriter).Flush(); !t.hides(err) {
		return err
	}
	return nil
}

// handlersFaults are the errors of a write that do not mean that the client has gone.
var handlersFaults = []error{http.ErrBodyNotAllowed, http.ErrContentLength, http.ErrHijacked, http.ErrHandlerTimeout, http.ErrNotSupported}

// hides reports whether a write's error is kept from the handler, so that it goes on to
// the usage after the client has gone.
func (t *bodyTap) hides(err error) bool {
	if err == nil || t.request.Err() != nil || slices.ContainsFunc(handlersFaults, func(fault error) bool { return errors.Is(err, fault) }) {
		return false
	}
	t.clientLeft()
	return true
}

func (t *bodyTap) close() bodyscan.Result {
	if t.closed = true; t.scanner == nil {
		return bodyscan.Result{}
	}
	return t.scanner.Close()
}
