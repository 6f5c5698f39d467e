package server

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/httpgate"
	"github.com/headgate/headgate/internal/jsonapi"
	"github.com/headgate/headgate/internal/reqbody"
	"github.com/headgate/headgate/internal/rules"
)

// forwardedHeaders describe the original request. Without one of them some
// rules would silently never match.
var forwardedHeaders = [...]string{"X-Forwarded-Method", "X-Forwarded-Host", "X-Forwarded-Uri", "X-Forwarded-For"}

// noWaitHeader marks a call that has a short timeout. If a leaky bucket might
// hold it, it gets 409 and nothing is charged, and the proxy asks again with a
// long one. A proxy that knows nothing of this takes a 409 for a refusal.
const noWaitHeader = "X-Headgate-No-Wait"

// A refuser writes a refusal as one kind of proxy needs it.
type refuser func(http.ResponseWriter, httpgate.Response)

func (a *api) auth(w http.ResponseWriter, r *http.Request) {
	a.forwardAuth(w, r, a.describeForwarded, func(w http.ResponseWriter, response httpgate.Response) { response.Write(w) })
}

func (a *api) authNginx(w http.ResponseWriter, r *http.Request) {
	a.forwardAuth(w, r, a.describeForwarded, a.refuseForNginx)
}

// A describer reads the original request from the call of one kind of proxy.
type describer func(*rules.Set, *http.Request) (*rules.Request, error)

func (a *api) forwardAuth(w http.ResponseWriter, r *http.Request, describe describer, refuse refuser) {
	set := a.Engine.Policy()
	described, err := describe(set, r)
	if err != nil {
		a.faults.Warn("a forward-auth call did not describe its request", "peer", r.RemoteAddr, "error", err)
		a.writeError(w, err)
		return
	}
	a.warnOfUnseenEnds(set)
	described.Body = a.forwardedBody(set, r, described.Method)
	defer described.Body.Release()

	attributes := set.Attributes(described)
	if r.Header[noWaitHeader] != nil && slices.ContainsFunc(attributes.Match(nil), func(m rules.Match) bool { return m.Rule.Paces() }) {
		w.WriteHeader(http.StatusConflict)
		return
	}

	v, err := a.Engine.DecideAttributes(r.Context(), &attributes, engine.Once|engine.Wait)
	if _, clientsFault := errors.AsType[*rules.RequestError](err); clientsFault {
		httpgate.AllowOrigin(w.Header(), set, r.Header.Get("Origin"))
		refuse(w, httpgate.RequestProblem(w.Header(), err).Under(set))
		return
	} else if err != nil {
		a.writeError(w, err)
		return
	}
	httpgate.SetHeaders(w.Header(), v)
	if !v.Allowed {
		httpgate.AllowOrigin(w.Header(), set, r.Header.Get("Origin"))
		refuse(w, httpgate.RefusalOf(v))
	}
}

// readLastLines fills values with the headers of those names, and returns the names that have none.
func readLastLines(header http.Header, names, values []string) (missing []string) {
	for i, name := range names {
		// Take the last line: a proxy that appends its header puts it after any that the client sent.
		if lines := header[name]; len(lines) > 0 {
			values[i] = lines[len(lines)-1]
		}
		if values[i] == "" {
			missing = append(missing, name)
		}
	}
	return missing
}

// describeForwarded never reads r's own query, where Caddy puts the client's.
func (a *api) describeForwarded(set *rules.Set, r *http.Request) (*rules.Request, error) {
	var values [len(forwardedHeaders)]string
	switch missing := readLastLines(r.Header, forwardedHeaders[:], values[:]); {
	case missing == nil:
	case slices.Equal(missing, []string{"X-Forwarded-Host"}) && r.Header["X-Forwarded-Proto"] != nil:
		// An HTTP/1.0 request may have no host. Traefik and Caddy then send all their other headers.
		if set.ReadsHost() {
			a.warnOfHost(set, "a forward-auth call had no X-Forwarded-Host, so no rule by host matched; unless the client sent no Host, have the proxy set it")
		}
	case r.Header["X-Original-Url"] != nil:
		return nil, jsonapi.BadField(strings.Join(missing, ", "), "must be set by the proxy that calls; the route for ingress-nginx is /v1/auth/ingress-nginx")
	default:
		return nil, jsonapi.BadField(strings.Join(missing, ", "), "must be set by the proxy that calls")
	}
	described := &rules.Request{IP: set.ForwardedClientIP(r.RemoteAddr, r.Header), Method: values[0], Host: values[1], Header: r.Header}
	described.SetTarget(values[2])
	return described, nil
}

// forwardedBody returns the call's body, which is the client's if the proxy passes that on.
func (a *api) forwardedBody(set *rules.Set, r *http.Request, method string) *reqbody.Body {
	switch {
	case !set.ReadsBody():
	case r.ContentLength != 0:
		return reqbody.Stream(r)
	case method == http.MethodPost, method == http.MethodPut, method == http.MethodPatch:
		set.WarnOfMissingBody(r.Context(), a.Log, "a forward-auth call for a "+method+" came without a body")
	}
	return nil
}

// warnOfUnseenEnds logs, once for each version of the policy, the parts of it
// that need to hear when a request ends, or that need attr.NAME.
func (a *api) warnOfUnseenEnds(set *rules.Set) {
	if last := a.warnedOf.Load(); last == set || !a.warnedOf.CompareAndSwap(last, set) {
		return
	}
	set.WarnOfMissingAttrs(context.Background(), a.Log)
	var names []string
	for _, rule := range set.Rules {
		if rule.NeedsEnd() && rule.Mode != rules.Off {
			names = append(names, rule.Name)
		}
	}
	if set.Fleet != nil {
		names = append(names, engine.FleetShedder)
	}
	if set.Worker != nil {
		names = append(names, engine.WorkerShedder)
	}
	if names != nil {
		a.Log.Warn("forward-auth never hears a request's end: count_status counts every attempt, "+
			"cost_from_response stays at its estimate, and concurrency rules and shedders do not apply", "rules", names)
	}
}

// warnOfHost logs once for each version of the policy.
func (a *api) warnOfHost(set *rules.Set, message string) {
	if last := a.warnedOfHost.Load(); last != set && a.warnedOfHost.CompareAndSwap(last, set) {
		a.Log.Warn(message)
	}
}
