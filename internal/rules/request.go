package rules

import (
	"net/http"
	"net/netip"
	"strings"

	"github.com/headgate/headgate/internal/reqbody"
)

// Request describes a request as it was sent; matching does the normalising.
// Every field is optional.
type Request struct {
	// IP is the client's address: see [Set.ClientIP] and [ParseAddr].
	IP netip.Addr
	// Client stands in for IP where there is none, like a host name in a log.
	Client string
	Method string
	Host   string
	// Path and Query are still percent-encoded: see [Request.SetTarget].
	Path, Query string
	// Header has canonical names, as [http.Header.Add] makes them. Cookies are read from it.
	Header http.Header
	// Body is nil if the front end has none to give. Content-Length then stands for body_bytes.
	Body *reqbody.Body
	// Logged is set for a request from a log.
	Logged *Logged
	// Attrs holds the values of attr.NAME, by NAME.
	Attrs map[string]string
	// Cost, unless nil, is the cost under each rate limit that states none.
	Cost *int64
}

// SetTarget sets Path and Query from the target of a request line, such as
// "/a?b=1". A whole URL sets Host as well.
func (r *Request) SetTarget(target string) {
	target, _, _ = strings.Cut(target, "#")
	r.Path, r.Query, _ = strings.Cut(target, "?")
	if strings.HasPrefix(r.Path, "/") {
		return
	}
	if _, rest, absolute := strings.Cut(r.Path, "://"); absolute {
		host, path, _ := strings.Cut(rest, "/")
		r.Host, r.Path = host, "/"+path
	}
}
