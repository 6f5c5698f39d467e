// Package httpgate is the engine's HTTP face: it describes requests, renders
// verdicts, and wraps a handler in a policy. The middleware, the proxy, the
// decision API and forward-auth share it, so they answer alike.
package httpgate

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/reqbody"
	"github.com/headgate/headgate/internal/rules"
)

// Describe returns what the rules can read of r.
func Describe(set *rules.Set, r *http.Request) rules.Request {
	return rules.Request{
		IP:     set.ClientIP(r.RemoteAddr, r.Header),
		Method: r.Method,
		Host:   r.Host,
		Path:   r.URL.EscapedPath(),
		Query:  r.URL.RawQuery,
		Header: r.Header,
	}
}

// Gate is a handler that passes on the requests that the policy admits,
// unchanged and when their turn has come, and answers the rest itself.
type Gate struct {
	Engine *engine.Engine
	Next   http.Handler
	// Attrs supplies the values of attr.NAME. It may be nil.
	Attrs func(*http.Request) map[string]string
	// Logger hears of faults in the policy. It must not block. Nil means slog.Default, through a queue.
	Logger *slog.Logger
	// UnseenStatus is called when count_status keeps a charge because a gin or echo
	// handler wrote no status. It may be nil where there is no such handler.
	UnseenStatus func()
	// OnRefusal, unless nil, may answer a refused request in place of the policy.
	OnRefusal RefusalHandler
}

func (g *Gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, set := r.Context(), g.Engine.Policy()
	described := Describe(set, r)
	if g.Attrs != nil {
		described.Attrs = g.Attrs(r)
	} else {
		set.WarnOfMissingAttrs(ctx, g.Logger)
	}
	if set.ReadsBody() {
		described.Body = reqbody.Stream(r)
		defer described.Body.Release()
	}
	v, err := g.Engine.DecideUnder(ctx, set, &described, engine.Track|engine.Wait)
	if err != nil {
		AllowOrigin(w.Header(), set, r.Header.Get("Origin"))
		g.fail(ctx, w, err)
		return
	}
	if v.Allowed && described.Body != nil {
		if r = passBody(w, r, described.Body, v); r == nil {
			return
		}
	}
	switch {
	case !v.Allowed:
		g.refuse(w, r, v)
	case v.Deciding == nil && !v.NeedsFinish():
		g.Next.ServeHTTP(w, r)
	default:
		g.serve(w, r, v)
	}
}

func (g *Gate) serve(w http.ResponseWriter, r *http.Request, v *engine.Verdict) {
	response := &watcher{w: w, request: r.Context(), verdict: v}
	next := g.Next
	if v.ReadsResponseBody() {
		next = response.readingUsage(next)
	}
	response.serve(next, r, g.UnseenStatus)
}

// fail tells the client of its own faults, and only the log of the policy's.
func (g *Gate) fail(ctx context.Context, w http.ResponseWriter, err error) {
	if _, ok := errors.AsType[*rules.RequestError](err); ok {
		RequestProblem(w.Header(), err).Under(g.Engine.Policy()).Write(w)
		return
	}
	cmp.Or(g.Logger, logqueue.Default()).ErrorContext(ctx, "the policy cannot judge a request", "error", err)
	WriteProblem(w, http.StatusInternalServerError, "The rate limit policy cannot judge this request.")
}
