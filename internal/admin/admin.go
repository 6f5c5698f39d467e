// Package admin is what an operator talks to: the admin API, the console that
// it serves, and the client that the commands use. docs/operating.md describes
// the routes.
package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/httpgate"
	"github.com/headgate/headgate/internal/jsonapi"
	"github.com/headgate/headgate/internal/logthrottle"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// Config holds the parts of the admin listener. All but LocateEnvoy are required.
type Config struct {
	Token  string
	Engine *engine.Engine
	// Agent is the engine's.
	Agent *ops.Agent
	// LocateEnvoy finds the counter of a descriptor in this node's Envoy config.
	LocateEnvoy func(descriptor string) (ops.Counter, bool)
	// Log gets the audit lines.
	Log *slog.Logger
}

// markHeader tells this listener's answers from those of the decision API, which
// has routes of the same names.
const markHeader = "X-Headgate-Admin"

type api struct {
	Config
	token  jsonapi.Token
	faults *slog.Logger
}

// Handler serves the admin API and the console. Without the token every request
// gets 401; for the console, the body is the page on which to sign in.
func Handler(config Config) http.Handler {
	a := &api{config, jsonapi.NewToken(config.Token), logthrottle.New(config.Log)}
	mux := http.NewServeMux()
	for pattern, handler := range a.routes() {
		mux.Handle(pattern, handler)
	}
	// The token travels in a header and never in a cookie, so another site cannot use it. Refusing
	// cross-origin requests is a second defence.
	crossOrigin := http.NewCrossOriginProtection()
	crossOrigin.SetDenyHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		httpgate.WriteProblem(w, http.StatusForbidden, "the admin API takes no request from a web page of another origin")
	}))
	return crossOrigin.Handler(a.guard(mux))
}

func (a *api) routes() map[string]http.Handler {
	return map[string]http.Handler{
		"GET /{$}":          http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { writeConsole(w, http.StatusOK) }),
		"GET /v1/status":    get(a, a.status),
		"GET /v1/top":       get(a, a.top),
		"GET /v1/changes":   get(a, a.changes),
		"GET /v1/usage":     http.HandlerFunc(a.usage),
		"POST /v1/explain":  post(a, a.explain),
		"POST /v1/reset":    post(a, a.reset),
		"POST /v1/override": post(a, a.override),
		"POST /v1/block":    post(a, a.block),
		"POST /v1/rule":     post(a, a.switchRule),
	}
}

func (a *api) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set(markHeader, "1")
		h.Set("Cache-Control", "no-store")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "no-referrer")
		if a.token.In(r) {
			next.ServeHTTP(w, r)
			return
		}
		h.Set("WWW-Authenticate", `Bearer realm="headgate admin"`)
		if r.Method == http.MethodGet && r.URL.Path == "/" {
			writeConsole(w, http.StatusUnauthorized)
			return
		}
		a.faults.Warn("a call to the admin API had no valid token", "peer", r.RemoteAddr)
		httpgate.WriteProblem(w, http.StatusUnauthorized, "send the admin token as Authorization: Bearer")
	})
}

func get[Response any](a *api, answer func(*http.Request) (Response, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response, err := answer(r)
		a.respond(w, response, err)
	})
}

// A call is a request with a body. It goes on if the caller hangs up, so that
// an action is never half done or left out of the audit.
type call struct {
	context.Context
	peer string
	// wait asks that an action be answered once the other nodes have confirmed it.
	wait bool
}

func post[Request, Response any](a *api, answer func(call, *Request) (Response, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := jsonapi.ReadBody(w, r, &request); err != nil {
			a.respond(w, nil, err)
			return
		}
		response, err := answer(call{context.WithoutCancel(r.Context()), r.RemoteAddr, r.URL.Query().Get("wait") == "true"}, &request)
		a.respond(w, response, err)
	})
}

func (a *api) respond(w http.ResponseWriter, response any, err error) {
	_, badRequest := errors.AsType[*rules.RequestError](err)
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case err == nil:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(response) // fails only if the client has gone
	case tooLarge:
		httpgate.WriteProblem(w, http.StatusRequestEntityTooLarge, "body: must be at most 1 MiB")
	case badRequest:
		httpgate.WriteProblem(w, http.StatusBadRequest, err.Error())
	case errors.Is(err, ops.ErrFull), errors.Is(err, ops.ErrReplaced):
		httpgate.WriteProblem(w, http.StatusConflict, err.Error())
	case errors.Is(err, headgate.ErrStoreDown):
		httpgate.WriteProblem(w, http.StatusServiceUnavailable, a.storeName().in("{store} did not answer, so the shared counter may be unchanged. It is safe to try again; an override works without {store}."))
	default:
		a.faults.Error("an admin call failed", "error", err)
		httpgate.WriteProblem(w, http.StatusInternalServerError, err.Error())
	}
}

func (a *api) storeName() StoreName { return StoreName(a.Agent.StoreName()) }

// scopeOf says whose data an answer holds, given the errors of reading the store.
func (a *api) scopeOf(errs ...error) Scope {
	switch {
	case !a.Agent.Shared():
		return Local
	case a.Agent.Kept():
		return Scope(a.Agent.KeptReach())
	case cmp.Or(errs...) != nil:
		return Partial
	}
	return Fleet
}
