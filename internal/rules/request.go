package rules

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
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

func (r *Request) isPreflight() bool {
	return strings.EqualFold(r.Method, http.MethodOptions) &&
		len(r.Header["Origin"]) > 0 && len(r.Header["Access-Control-Request-Method"]) > 0
}

type attributeKind uint8

const (
	attrPath attributeKind = iota // first, so that a clause finds {names} before it reads them
	attrIP
	attrMethod
	attrHost
	attrPathName
	attrHeader
	attrQuery
	attrCookie
	attrCaller
)

// attribute is something that a rule reads from a request.
type attribute struct {
	kind attributeKind
	name string // what follows the dot, in the form that lookups need
	text string // the whole, for people
}

// normalise gives a value the form in which it is compared and counted.
func (a *attribute) normalise(value string) string {
	switch a.kind {
	case attrPath:
		value, _ = readingsOf(value)
	case attrPathName:
		return normaliseSegment(value)
	case attrHost:
		return normaliseHost(value)
	case attrMethod:
		if value = strings.ToUpper(value); value == http.MethodHead {
			return http.MethodGet
		}
	case attrHeader:
		return strings.Trim(value, " \t")
	}
	return value
}

func normaliseHost(host string) string {
	return strings.ToLower(strings.TrimSuffix(withoutPort(host), "."))
}

func withoutPort(host string) string {
	if inner, bracketed := strings.CutPrefix(host, "["); bracketed {
		host, _, _ = strings.Cut(inner, "]")
	} else if strings.Count(host, ":") == 1 {
		host, _, _ = strings.Cut(host, ":")
	}
	return host
}

// view reads the attributes of one request, working each out at most once.
type view struct {
	*Request
	ipv6Prefix int
	addr       netip.Addr
	addrKey    string
	// path and otherPaths are the readings of the request's path: see [readingsOf].
	path       string
	otherPaths []string
	// route is the pattern that matched the rule in hand, and routed the reading
	// that it matched; path.NAME comes from them.
	route  *pathPattern
	routed string
	// pinned and pinnedValues are the parts of a key that the caller gave outright.
	pinned       []attribute
	pinnedValues []string
}

func (s *Set) view(r *Request) view {
	v := view{Request: r, ipv6Prefix: s.ipv6Prefix, addr: r.IP.Unmap().WithZone("")}
	v.path, v.otherPaths = readingsOf(r.Path)
	return v
}

// reading returns one of the path's readings, which number 1 + len(v.otherPaths).
func (v *view) reading(i int) string {
	if i == 0 {
		return v.path
	}
	return v.otherPaths[i-1]
}

// values appends the attribute's normalised values to into: one, which is empty
// if it is absent, or several if the request repeats it.
func (v *view) values(a *attribute, into []string) []string {
	for i := range v.pinned {
		if v.pinned[i].text == a.text && a.kind != attrIP {
			return append(into, a.normalise(v.pinnedValues[i]))
		}
	}
	switch a.kind {
	case attrIP:
		return append(into, v.addressKey())
	case attrMethod:
		return append(into, a.normalise(v.Method))
	case attrHost:
		return append(into, normaliseHost(v.Host))
	case attrPath:
		return append(into, v.path)
	case attrPathName:
		return append(into, v.route.capture(v.routed, a.name))
	case attrCaller:
		return append(into, v.Attrs[a.name])
	case attrHeader:
		for _, value := range v.Header[a.name] {
			into = append(into, a.normalise(value))
		}
	case attrQuery:
		into = queryValues(v.Query, a.name, into)
	case attrCookie:
		into = cookieValues(v.Header["Cookie"], a.name, into)
	}
	if len(into) == 0 {
		return append(into, "")
	}
	return into
}

// value is the attribute's one value; ok is false if it has different ones.
func (v *view) value(a *attribute) (value string, ok bool) {
	var room [2]string
	values := v.values(a, room[:0])
	for _, other := range values[1:] {
		if other != values[0] {
			return "", false
		}
	}
	return values[0], true
}

func (v *view) addressKey() string {
	switch {
	case v.addrKey != "":
	case !v.addr.IsValid():
		v.addrKey = v.Client
	case v.addr.Is4() || v.ipv6Prefix == 128:
		v.addrKey = v.addr.String()
	default:
		v.addrKey = netip.PrefixFrom(v.addr, v.ipv6Prefix).Masked().String()
	}
	return v.addrKey
}

// queryValues does not use url.ParseQuery, which drops pairs that other
// servers accept: a client could hide a parameter from a rule that way.
func queryValues(query, name string, into []string) []string {
	decode := func(s string) string {
		if decoded, err := url.QueryUnescape(s); err == nil {
			return decoded
		}
		return s
	}
	for pair := range strings.SplitSeq(query, "&") {
		if key, value, _ := strings.Cut(pair, "="); decode(key) == name {
			into = append(into, decode(value))
		}
	}
	return into
}

// cookieValues does not use net/http, for the same reason: it drops a value with
// a quote or a byte above ASCII, and every cookie of a request that has thousands.
func cookieValues(lines []string, name string, into []string) []string {
	for _, line := range lines {
		for pair := range strings.SplitSeq(line, ";") {
			if key, value, _ := strings.Cut(pair, "="); strings.TrimSpace(key) == name {
				into = append(into, strings.Trim(strings.TrimSpace(value), `"`))
			}
		}
	}
	return into
}
