package server

import (
	_ "embed" // for the OpenAPI document
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/httpgate"
	"github.com/headgate/headgate/internal/jsonapi"
	"github.com/headgate/headgate/internal/logthrottle"
	"github.com/headgate/headgate/internal/rules"
)

//go:embed openapi.yaml
var openAPI string

type api struct {
	*Node
	token    string
	wanted   jsonapi.Token
	ready    func() bool
	faults   *slog.Logger
	warnedOf atomic.Pointer[rules.Set] // the last policy checked for what forward-auth cannot do

	warnedOfHost atomic.Pointer[rules.Set]
}

// API returns the handler of the --api listener: the decision API, forward-auth,
// health checks and metrics. A token, unless empty, is required under /v1.
func (n *Node) API(token string, ready func() bool) http.Handler {
	a := &api{Node: n, token: token, wanted: jsonapi.NewToken(token), ready: ready, faults: logthrottle.New(n.Log)}
	mux := http.NewServeMux()
	for pattern, handler := range a.routes() {
		mux.Handle(pattern, handler)
	}
	return mux
}

func (a *api) routes() map[string]http.Handler {
	// A web page must not be able to spend or block keys on an operator's own machine.
	crossOrigin := http.NewCrossOriginProtection()
	crossOrigin.SetDenyHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		httpgate.WriteProblem(w, http.StatusForbidden, "the API takes no request from a web page of another origin")
	}))
	post := func(handle func(http.ResponseWriter, *http.Request) error) http.Handler {
		return crossOrigin.Handler(a.guard(func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r); err != nil {
				a.writeError(w, err)
			}
		}))
	}
	return map[string]http.Handler{
		"POST /v1/check":    post(a.check),
		"POST /v1/usage":    post(a.usage),
		"POST /v1/settle":   post(a.settle),
		"POST /v1/renew":    post(a.renew),
		"POST /v1/block":    post(a.block),
		"POST /v1/refresh":  post(a.refresh),
		"/v1/auth":          a.guard(a.auth),
		"/v1/auth/nginx":    a.guard(a.authNginx),
		"GET /healthz":      PlainText("ok\n"),
		"GET /readyz":       http.HandlerFunc(a.readiness),
		"GET /metrics":      a.Metrics.handler(),
		"GET /openapi.yaml": fixedBody("application/yaml", openAPI),

		"/v1/auth/ingress-nginx": a.guard(a.authIngress),
	}
}

func (a *api) guard(next http.HandlerFunc) http.Handler {
	if a.token == "" {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if a.wanted.In(r) {
			next(w, r)
			return
		}
		a.faults.Warn("a call to the API had no valid token", "peer", r.RemoteAddr)
		w.Header().Set("WWW-Authenticate", `Bearer realm="headgate"`)
		httpgate.WriteProblem(w, http.StatusUnauthorized, "send the rate limiter's token in "+jsonapi.TokenHeader+", or as Authorization: Bearer")
	})
}

// readiness does not look at the store: the failure mode answers without it.
func (a *api) readiness(w http.ResponseWriter, _ *http.Request) {
	if !a.ready() {
		http.Error(w, "stopping, or waiting for an Envoy config", http.StatusServiceUnavailable)
		return
	}
	if names := a.Engine.Policy().UnloadedTables(); names != nil {
		http.Error(w, "waiting for tables: "+strings.Join(names, ", "), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

// PlainText answers every request with 200 and text.
func PlainText(text string) http.Handler { return fixedBody("text/plain; charset=utf-8", text) }

func fixedBody(contentType, body string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		_, _ = io.WriteString(w, body)
	})
}

func (a *api) writeError(w http.ResponseWriter, err error) {
	_, badRequest := errors.AsType[*rules.RequestError](err)
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		httpgate.WriteProblem(w, http.StatusRequestEntityTooLarge, "body: must be at most 1 MiB")
	case badRequest, errors.Is(err, headgate.ErrInvalid):
		httpgate.RequestProblem(w.Header(), err).Write(w)
	case errors.Is(err, headgate.ErrSettled):
		httpgate.WriteProblem(w, http.StatusGone, "reservation: is settled or has expired")
	case errors.Is(err, headgate.ErrStoreDown):
		w.Header().Set("Retry-After", "1")
		httpgate.WriteProblem(w, http.StatusServiceUnavailable, "the store did not answer; it is safe to try again")
	default:
		a.faults.Error("a request could not be judged", "error", err)
		httpgate.WriteProblem(w, http.StatusInternalServerError, "the request could not be judged; the log says why")
	}
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
