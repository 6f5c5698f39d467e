package server

import (
	"crypto/x509"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/proxy"
)

type proxyOptions = proxy.Options

func startUpstream(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	upstream := httptest.NewServer(handler)
	t.Cleanup(upstream.Close)
	return upstream
}

// proxyTo returns the address of the node's limited proxy to upstream.
func (n *testNode) proxyTo(upstream string, options proxyOptions) string {
	n.t.Helper()
	proxy, err := n.NewProxy(upstream, options)
	must(n.t, err)
	n.t.Cleanup(proxy.Close)
	return runGroup(n.t, &Group{ClientTimeout: patience}, nil, n.Limit(proxy)).addr
}

const roomyPolicy = `
version: 1
rules: [{name: roomy, key: ip, rate: 1000/s}]`

func startProxy(t *testing.T, upstream string, options proxyOptions) string {
	return newTestNode(t, roomyPolicy).proxyTo(upstream, options)
}

func TestProxyKeepsTheTarget(t *testing.T) {
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RequestURI) })
	client := dial(t, startProxy(t, upstream.URL+"/", proxyOptions{}), "")
	for _, target := range []string{
		"/", "/Login/", "//login", "/%6Cogin", "//%6cogin", "/a%2Fb", "/a/../b/./c", "/a|b{c}^", "/a%2f|b", "/caf\xc3\xa9",
		"/x?", "/x?b=2&a=1;c=3", "/x?bad=%zz", "/x?a=%20+b",
	} {
		client.write("GET " + target + " HTTP/1.1\r\nHost: a\r\n\r\n")
		if got := client.answer(); got.body != target {
			t.Errorf("sent %q, the upstream got %q", target, got.body)
		}
	}
	client.write("GET /api\\x HTTP/1.1\r\nHost: a\r\n\r\n")
	if got := client.answer(); got.body != "/api%5Cx" {
		t.Errorf("a backslash reached the upstream as %q", got.body)
	}
}

func TestProxyRefusesATargetThatHidesItsPath(t *testing.T) {
	upstream := startUpstream(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the upstream got %q", r.RequestURI) })
	client := dial(t, startProxy(t, upstream.URL, proxyOptions{}), "")
	for _, target := range []string{"/login#x", "/search?key=1#x", "x:http://a/login"} {
		client.write("GET " + target + " HTTP/1.1\r\nHost: a\r\n\r\n")
		if got := client.answer(); got.status != http.StatusBadRequest {
			t.Errorf("%s: got %+v", target, got)
		}
	}
}

func TestRulesDoNotSeeAHeaderThatTheUpstreamWillNot(t *testing.T) {
	upstream := startUpstream(t, func(http.ResponseWriter, *http.Request) {})
	client := dial(t, newTestNode(t, "rules: [{name: a, key: header.x-key, rate: 1/hour}]").proxyTo(upstream.URL, proxyOptions{}), "")
	for i, want := range []int{200, 429} {
		client.write("GET / HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, x-key\r\nX-Key: " + "ab"[i:] + "\r\n\r\n")
		if got := client.answer(); got.status != want {
			t.Errorf("request %d: got %+v", i, got)
		}
	}
}

func TestProxyHeaders(t *testing.T) {
	seen := make(chan http.Header, 1)
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Host", r.Host)
		seen <- r.Header
		w.Header()["Content-Type"] = nil
		_, _ = io.WriteString(w, "<html>")
	})
	wary := startProxy(t, upstream.URL, proxyOptions{})
	trusting := newTestNode(t, roomyPolicy+"\ntrusted_proxies: [127.0.0.1]").proxyTo(upstream.URL, proxyOptions{})
	const forwarded = "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Host: shop\r\nX-Forwarded-Proto: https\r\nForwarded: host=shop\r\n"

	for _, test := range []struct {
		name, proxy, sent string
		want              http.Header
	}{
		{"nothing is added but X-Forwarded-*", wary, "Host: a:81\r\nX-Two: 1\r\nX-Two: 2\r\n", http.Header{
			"Host": {"a:81"}, "X-Two": {"1", "2"},
			"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Host": {"a:81"}, "X-Forwarded-Proto": {"http"},
		}},
		{"a client cannot forge its host or scheme", wary, "Host: a\r\n" + forwarded, http.Header{
			"Host":            {"a"},
			"X-Forwarded-For": {"192.0.2.1, 127.0.0.1"}, "X-Forwarded-Host": {"a"}, "X-Forwarded-Proto": {"http"},
		}},
		{"a trusted proxy is believed", trusting, "Host: trusted\r\n" + forwarded, http.Header{
			"Host": {"trusted"}, "Forwarded": {"host=shop"},
			"X-Forwarded-For": {"192.0.2.1, 127.0.0.1"}, "X-Forwarded-Host": {"shop"}, "X-Forwarded-Proto": {"https"},
		}},
		{"no tunnel to HTTP/2 is offered", wary, "Host: a\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: H2C\r\nHTTP2-Settings: AA\r\n", http.Header{
			"Host":            {"a"},
			"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Host": {"a"}, "X-Forwarded-Proto": {"http"},
		}},
	} {
		got := dial(t, test.proxy, "GET / HTTP/1.1\r\n"+test.sent+"\r\n").answer()
		if header := receive(t, seen); !reflect.DeepEqual(header, test.want) {
			t.Errorf("%s: the upstream got\n%v, want\n%v", test.name, header, test.want)
		}
		if guess := got.header["Content-Type"]; guess != nil {
			t.Errorf("%s: Content-Type %q was made up", test.name, guess)
		}
	}
}

func TestProxyStreamsBothWaysAtOnce(t *testing.T) {
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		stream := http.NewResponseController(w)
		_ = stream.EnableFullDuplex()
		for word := make([]byte, 3); ; {
			if _, err := io.ReadFull(r.Body, word); err != nil {
				return
			}
			_, _ = w.Write(word)
			_ = stream.Flush()
		}
	})
	client := dial(t, startProxy(t, upstream.URL, proxyOptions{}), "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n")
	response, err := http.ReadResponse(client.reader, nil)
	must(t, err)
	defer response.Body.Close()
	client.write("3\r\ntwo\r\n0\r\n\r\n")
	if got := readAnswer(t, response); got.body != "onetwo" {
		t.Errorf("got %q", got.body)
	}
}

func TestProxyKeepsTheConnectionAfterAnUpload(t *testing.T) {
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	client := dial(t, startProxy(t, upstream.URL, proxyOptions{}), "")
	for range 200 {
		client.write("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbody")
		if got := client.answer(); got.body != "body" {
			t.Fatalf("got %+v", got)
		}
	}
}

func TestProxySpeaksHTTP2ToItsUpstream(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Proto+r.RequestURI) })
	secure := httptest.NewUnstartedServer(handler)
	secure.EnableHTTP2 = true
	secure.StartTLS()
	defer secure.Close()
	roots := x509.NewCertPool()
	roots.AddCert(secure.Certificate())

	for _, upstream := range []string{secure.URL, "h2c://" + runGroup(t, &Group{}, nil, handler).addr} {
		got := dial(t, startProxy(t, upstream, proxyOptions{CAs: roots}), "GET /a|b HTTP/1.1\r\nHost: a\r\n\r\n").answer()
		if got.body != "HTTP/2.0/a|b" {
			t.Errorf("%s: %+v", upstream, got)
		}
	}
}

func TestProxyFailures(t *testing.T) {
	n := newTestNode(t, roomyPolicy)
	silent := startUpstream(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	proxy := "http://" + n.proxyTo(silent.URL, proxyOptions{Timeout: 20 * time.Millisecond})

	if got := send(t, "GET", proxy+"/?key=canary-123", ""); got.status != http.StatusGatewayTimeout {
		t.Errorf("a silent upstream: %+v", got)
	}
	silent.Close()
	if got := send(t, "POST", proxy, "body"); got.status != http.StatusBadGateway || strings.Contains(got.body, "127.0.0.1") {
		t.Errorf("a dead upstream: %+v", got)
	}
	n.wantMetrics("headgate_upstream_failures_total 2")
	if log := n.log.String(); !strings.Contains(log, "did not answer") || strings.Contains(log, "canary") {
		t.Errorf("logged:\n%s", log)
	}
}

func TestASilentHTTP2UpstreamIsATimeout(t *testing.T) {
	silent := runGroup(t, &Group{}, nil, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	proxy := startProxy(t, "h2c://"+silent.addr, proxyOptions{Timeout: 20 * time.Millisecond})
	if got := send(t, "GET", "http://"+proxy, ""); got.status != http.StatusGatewayTimeout {
		t.Errorf("got %+v", got)
	}
}

func TestNoContentTypeIsMadeUpAfterAnInterimResponse(t *testing.T) {
	upstream := startUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.Header()["Content-Type"] = nil
		_, _ = io.WriteString(w, "<html>")
	})
	got := send(t, "GET", "http://"+startProxy(t, upstream.URL, proxyOptions{}), "")
	if got.body != "<html>" || got.header["Content-Type"] != nil {
		t.Errorf("got %+v", got)
	}
}

func TestProxyDoesNotBlameTheUpstreamForItsClient(t *testing.T) {
	upstream := startUpstream(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	n := newTestNode(t, roomyPolicy)
	defer n.wantMetrics("headgate_upstream_failures_total 0")
	proxy := n.proxyTo(upstream.URL, proxyOptions{})
	if got := dial(t, proxy, "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nnonsense\r\n").answer(); got.status != http.StatusBadRequest {
		t.Errorf("a malformed body: %+v", got)
	}
	if got := dial(t, proxy, "GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: café\r\n\r\n").answer(); got.status != http.StatusBadRequest {
		t.Errorf("a malformed Upgrade: %+v", got)
	}
	host := upstream.Listener.Addr().String()
	if got := dial(t, proxy, "CONNECT "+host+" HTTP/1.1\r\nHost: "+host+"\r\n\r\n").answer(); got.status != http.StatusNotImplemented {
		t.Errorf("CONNECT: %+v", got)
	}
}
