package httpgate

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/headgate/headgate/internal/engine"
)

// Under net/http, a handler that returns without writing has answered 200. Under
// gin and echo it may have answered 401, and count_status must not refund that.
// The two are known by their writers' methods, so that neither is imported.

// ginWriter is gin's ResponseWriter. Its handlers write to it directly, and not
// to the writer that a middleware passes on.
type ginWriter interface {
	Status() int
	Written() bool
	WriteHeaderNow()
}

// echoWriter is echo's Response. An error that a handler returns is written after
// every middleware has returned, through the writer that the last one passed on.
type echoWriter interface {
	Before(func())
	After(func())
}

// serve runs the handler, and finishes the verdict with the response's status. It
// calls unseen if a count_status rule had to keep its charge for want of one.
func (x *watcher) serve(next http.Handler, r *http.Request, unseen func()) {
	gin, underGin := find[ginWriter](x.w)
	if underGin {
		x.setHeaders()
	}
	defer func() {
		if x.late == nil {
			x.finish()
		}
	}()
	next.ServeHTTP(x.wrap(), r)

	switch {
	case x.begun:
	case underGin && (gin.Written() || gin.Status() != http.StatusOK):
		x.begin(gin.Status())
	case !countsStatus(x.verdict) || x.request.Err() != nil:
		x.begin(http.StatusOK)
	case underGin:
		unseen()
	case offers[echoWriter](x.w):
		x.finishAtFirstWrite(unseen)
	default:
		x.begin(http.StatusOK)
	}
}

// finish ignores the error: the limiter reports a failing store, and a slot that
// the store kept expires with its lease.
func (x *watcher) finish() {
	_ = x.verdict.Finish(x.request, engine.Ending{Status: x.status, Header: x.w.Header(), Body: x.usage})
}

// finishAtFirstWrite waits for a status until the request ends.
func (x *watcher) finishAtFirstWrite(unseen func()) {
	x.setHeaders()
	var once sync.Once
	x.late = func() { once.Do(x.finish) }
	context.AfterFunc(x.request, func() {
		once.Do(func() {
			unseen()
			_ = x.verdict.Finish(x.request, engine.Ending{})
		})
	})
}

func countsStatus(v *engine.Verdict) bool {
	return slices.ContainsFunc(v.Rules, func(r engine.Result) bool { return r.Rule.CountStatus != nil })
}
