package server

import (
	"net/http"
	"strings"

	"github.com/headgate/headgate/internal/jsonapi"
	"github.com/headgate/headgate/internal/rules"
)

// ingressHeaders are those that ingress-nginx always overwrites. It passes on any
// X-Forwarded-Uri that a client sends, as Traefik and Caddy pass on X-Original-URL, so
// the route decides which are believed, and never the request.
var ingressHeaders = [...]string{"X-Original-Method", "X-Original-Url", "X-Forwarded-For"}

// describeIngress reads a call from ingress-nginx's auth-url.
func (a *api) describeIngress(set *rules.Set, r *http.Request) (*rules.Request, error) {
	var values [len(ingressHeaders)]string
	if missing := readLastLines(r.Header, ingressHeaders[:], values[:]); missing != nil {
		return nil, jsonapi.BadField(strings.Join(missing, ", "), "must be set by ingress-nginx")
	}
	// The URL is the scheme, the client's Host and the target, joined with no escaping. A
	// Host may hold ? and #, but nginx refuses one that holds a slash.
	_, rest, _ := strings.Cut(values[1], "://")
	host, target, _ := strings.Cut(rest, "/")
	described := &rules.Request{IP: set.ForwardedClientIP(r.RemoteAddr, r.Header), Method: values[0], Host: host, Header: r.Header}
	described.SetTarget("/" + target)
	// A target may also be a whole URL with no path, and nginx then puts no slash before its query.
	if query := r.Header.Get("X-Auth-Request-Redirect"); strings.HasPrefix(query, "?") && strings.HasSuffix(rest, query) {
		described.Host = strings.TrimSuffix(rest, query)
		described.SetTarget("/" + query)
	}
	if routed, given := strings.CutPrefix(r.URL.RawQuery, "host="); given {
		described.Host = routed
	} else if set.ReadsHost() {
		a.warnOfHost(set, "a client can show the rules one host and ingress-nginx another; end auth-url with ?host=$host")
	}
	return described, nil
}

func (a *api) authIngress(w http.ResponseWriter, r *http.Request) {
	delete(r.Header, noWaitHeader) // it can only be the client's
	a.forwardAuth(w, r, a.describeIngress, a.refuseForNginx)
}
