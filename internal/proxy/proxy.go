// Package proxy is the reverse proxy of "headgate serve". It limits nothing:
// it is the handler behind the gate.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/httpgate"
	"github.com/headgate/headgate/internal/logthrottle"
	"github.com/headgate/headgate/internal/rules"
)

// Options configure New.
type Options struct {
	// Timeout bounds the wait for the upstream's response header. Zero is no limit.
	Timeout time.Duration
	// CAs verify an https upstream. Nil means the system's.
	CAs *x509.CertPool
	// Host, unless empty, replaces the client's.
	Host string
	// Headers returns those that replace the client's: see [ParseHeaders]. It may be nil.
	Headers func() http.Header
	// Trusts reports whether a peer's Forwarded, X-Forwarded-Host and
	// X-Forwarded-Proto are passed on.
	Trusts func(peer netip.Addr) bool
	// Policy gives the format of the proxy's own errors. It may be nil.
	Policy func() *rules.Set
	// OnFailure is called for each request that the upstream did not answer.
	OnFailure func()
	Log       *slog.Logger
}

// A Proxy passes requests to one upstream as they were sent: the same target,
// Host, end-to-end headers and body, with X-Forwarded-* added. The upstream's own
// path and the Options may change the first three.
type Proxy struct {
	options   Options
	faults    *slog.Logger
	upstream  *url.URL
	base      string // the upstream's path, escaped and with no final slash
	transport *http.Transport
	reverse   httputil.ReverseProxy
	pool      *pool // nil if no request can take the direct path
}

// New returns a proxy to upstream, a URL whose scheme is http, https or
// h2c (HTTP/2 without TLS, as gRPC servers speak).
func New(upstream string, options Options) (*Proxy, error) {
	target, err := parseUpstream(upstream)
	if err != nil {
		return nil, err
	}
	dialer := &net.Dialer{Timeout: 5 * time.Second}
	transport := &http.Transport{
		DialContext:           dialer.DialContext,
		TLSClientConfig:       &tls.Config{RootCAs: options.CAs},
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: options.Timeout,
		ExpectContinueTimeout: time.Second,
		IdleConnTimeout:       longestIdle,
		MaxIdleConnsPerHost:   mostIdle, // the default of 2 opens a connection for most requests
		DisableCompression:    true,
		ForceAttemptHTTP2:     true,
	}
	p := &Proxy{options: options, faults: logthrottle.New(options.Log), upstream: target, transport: transport}
	p.base = strings.TrimRight(target.EscapedPath(), "/")
	if target.Scheme == "h2c" {
		target.Scheme = "http"
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetUnencryptedHTTP2(true)
	} else if target.Scheme == "http" && canTellQuiet && isPlainHost(target.Host) {
		p.pool = &pool{dialer: dialer, address: net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), "80"))}
	}
	p.reverse = httputil.ReverseProxy{
		Rewrite:        p.rewrite,
		Transport:      transport,
		BufferPool:     new(bufferPool),
		ModifyResponse: allowEarlyResponse,
		ErrorHandler:   p.fail,
		ErrorLog:       slog.NewLogLogger(p.faults.Handler(), slog.LevelWarn),
	}
	return p, nil
}

// parseUpstream never repeats the text in an error, as it may hold a password.
func parseUpstream(text string) (*url.URL, error) {
	target, err := url.Parse(text)
	switch {
	case err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" && target.Scheme != "h2c":
		return nil, errors.New("want a URL like http://127.0.0.1:3000, with the scheme http, https or h2c")
	case target.User != nil || target.RawQuery != "" || target.Fragment != "":
		return nil, errors.New("the URL takes no user, query or fragment; put a key in --upstream-header-file")
	case strings.Contains(strings.TrimRight(target.Path, "/"), "//") || climbs(target.Path):
		return nil, errors.New("the URL's path must not hold an empty segment or a .. segment")
	}
	return target, nil
}

// climbs reports whether some server would find a ".." segment in a decoded path.
func climbs(path string) bool {
	for segment := range strings.FieldsFuncSeq(path, func(c rune) bool { return c == '/' || c == '\\' }) {
		if name, _, _ := strings.Cut(segment, ";"); name == ".." {
			return true
		}
	}
	return false
}

// Close closes the idle connections to the upstream.
func (p *Proxy) Close() {
	if p.transport.CloseIdleConnections(); p.pool != nil {
		p.pool.closeIdle()
	}
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect {
		p.writeProblem(w, http.StatusNotImplemented, "CONNECT is not passed on")
		return
	}
	// From such a target, the upstream could read a different path from the one that the rules saw.
	if r.URL.Opaque != "" || strings.Contains(r.RequestURI, "#") {
		p.writeProblem(w, http.StatusBadRequest, "the request's target must be a path, with no fragment")
		return
	}
	if p.base != "" && (climbs(r.URL.Path) || r.URL.Path == "*") {
		p.writeProblem(w, http.StatusBadRequest, "the request's target must be a path with no .. in it")
		return
	}
	// The answer to a TRACE repeats the request's headers.
	if p.options.Headers != nil && (strings.EqualFold(r.Method, http.MethodTrace) || strings.EqualFold(r.Method, "TRACK")) {
		p.writeProblem(w, http.StatusNotImplemented, "TRACE is not passed on")
		return
	}
	// ReverseProxy would report this as the upstream's failure.
	if strings.ContainsFunc(r.Header.Get("Upgrade"), func(c rune) bool { return c < ' ' || c > '~' }) {
		p.writeProblem(w, http.StatusBadRequest, "Upgrade must name a protocol, in ASCII")
		return
	}
	unsent := r.Body
	if p.mayGoDirect(r) {
		if unsent = p.serveDirect(w, r); unsent == nil {
			return
		}
	}
	if r.ContentLength != 0 {
		body := &upload{ReadCloser: unsent, http1: r.ProtoMajor == 1}
		r = r.WithContext(context.WithValue(r.Context(), uploadKey{}, body))
		r.Body = body
	}
	p.reverse.ServeHTTP(verbatim{w, r}, r)
}

// verbatim keeps net/http from guessing a Content-Type where the upstream sent
// none. It acts at each status, as ReverseProxy empties the header after a 1xx.
// It also applies a proxy's rules to 1xx responses, which ReverseProxy does not.
type verbatim struct {
	http.ResponseWriter
	request *http.Request
}

func (w verbatim) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w verbatim) WriteHeader(status int) {
	h := w.Header()
	if status < http.StatusOK {
		// An HTTP/1.0 client would take it for the final response (RFC 9110, section 15.2).
		if !w.request.ProtoAtLeast(1, 1) {
			return
		}
		dropNominated(h, h["Connection"])
		maps.DeleteFunc(h, func(name string, _ []string) bool { return isHopHeader(name) })
	}
	if h["Content-Type"] == nil {
		h["Content-Type"] = nil
	}
	w.ResponseWriter.WriteHeader(status)
}

func (p *Proxy) rewrite(r *httputil.ProxyRequest) {
	in, out := r.In, r.Out
	out.URL.Scheme, out.URL.Host, out.URL.User = p.upstream.Scheme, p.upstream.Host, nil
	out.URL.RawQuery = in.URL.RawQuery
	if path := p.base + escapedPath(in); !strings.HasPrefix(path, "//") { // which would be taken for a host
		out.URL.Opaque = path
	}
	out.Host = cmp.Or(p.options.Host, in.Host)
	// After an upgrade to HTTP/2 the client's requests would pass uncounted.
	if strings.Contains(strings.ToLower(out.Header.Get("Upgrade")), "h2") {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
	p.addHeaders(out.Header, in)
}

// escapedPath is the path as the client sent it. net/url would escape characters such
// as | that the client left bare. It may still escape a backslash, which some servers
// would take for a slash.
func escapedPath(r *http.Request) string {
	if raw := r.URL.RawPath; raw != "" && !strings.HasPrefix(raw, "//") && !strings.Contains(raw, `\`) {
		return raw
	}
	return cmp.Or(r.URL.EscapedPath(), "/")
}

// addHeaders gives the upstream's request the headers that come from Headgate.
func (p *Proxy) addHeaders(out http.Header, in *http.Request) {
	peer, _, _ := net.SplitHostPort(in.RemoteAddr)
	if earlier := in.Header["X-Forwarded-For"]; len(earlier) > 0 {
		peer = strings.Join(earlier, ", ") + ", " + peer
	}
	scheme := "http"
	if in.TLS != nil {
		scheme = "https"
	}
	values := []string{peer, in.Host, scheme}
	out["X-Forwarded-For"] = values[0:1:1]
	out["X-Forwarded-Host"] = values[1:2:2]
	out["X-Forwarded-Proto"] = values[2:3:3]
	for _, name := range [...]string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if sent := in.Header[name]; sent != nil && p.options.Trusts(rules.ParseAddr(in.RemoteAddr)) {
			out[name] = sent
		}
	}
	if p.options.Headers != nil {
		maps.Copy(out, p.options.Headers()) // a name with no values is not sent
	}
}

func (p *Proxy) writeProblem(w http.ResponseWriter, status int, detail string) {
	if problem := httpgate.PlainProblem(status, detail); p.options.Policy != nil {
		problem.Under(p.options.Policy()).Write(w)
	} else {
		problem.Write(w)
	}
}

const brokenBody = "the request's body stalled or was cut short"

func (p *Proxy) fail(w http.ResponseWriter, r *http.Request, err error) {
	if body, ok := r.Context().Value(uploadKey{}).(*upload); ok && body.broken.Load() {
		p.writeProblem(w, http.StatusBadRequest, brokenBody)
		return
	}
	if r.Context().Err() != nil {
		// Writing a status would let a client that hangs up earn a refund
		// under count_status.
		panic(http.ErrAbortHandler)
	}
	p.options.OnFailure()
	p.faults.Warn("the upstream did not answer", "upstream", p.upstream.Host, "error", err)
	// HTTP/2's timeout, unlike HTTP/1's, does not match context.DeadlineExceeded.
	failure, _ := errors.AsType[net.Error](err)
	if _, unreachable := failure.(*net.OpError); failure != nil && failure.Timeout() && !unreachable {
		p.writeProblem(w, http.StatusGatewayTimeout, "the upstream did not answer in time")
		return
	}
	p.writeProblem(w, http.StatusBadGateway, "the upstream did not answer")
}

// An upload is a request body that remembers how it ended.
type upload struct {
	io.ReadCloser
	http1            bool
	complete, broken atomic.Bool
}

type uploadKey struct{}

func (u *upload) Read(p []byte) (int, error) {
	// The transport reads once more after the end, by when net/http may have
	// closed the body; that error would abort the response.
	if u.complete.Load() {
		return 0, io.EOF
	}
	n, err := u.ReadCloser.Read(p)
	u.complete.Store(err == io.EOF)
	u.broken.Store(err != nil && err != io.EOF)
	return n, err
}

// allowEarlyResponse lets an upload go on while its response streams back. On
// an HTTP/1 connection that it means to reuse, net/http discards the rest of
// the upload at the response's first byte.
func allowEarlyResponse(response *http.Response) error {
	body, ok := response.Request.Context().Value(uploadKey{}).(*upload)
	if ok && body.http1 && !body.complete.Load() && response.StatusCode != http.StatusSwitchingProtocols {
		response.Header.Set("Connection", "close")
	}
	return nil
}

// A bufferPool saves the 32 KiB that ReverseProxy would allocate for each response.
type bufferPool struct{ pool sync.Pool }

type copyBuffer = [32 << 10]byte

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*copyBuffer); ok {
		return buffer[:]
	}
	return new(copyBuffer)[:]
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*copyBuffer)(buffer)) }
