package server

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

const (
	proxyV1      = "PROXY TCP4 192.0.2.7 192.0.2.1 5001 80\r\n"
	proxyV2      = "\r\n\r\n\x00\r\nQUIT\n"
	proxyV2TCP4  = proxyV2 + "\x21\x11\x00\x10\xc0\x00\x02\x07\xc0\x00\x02\x01\x13\x89\x00\x50" + "\x04\x00\x01\x00" // and a TLV
	proxyV2Local = proxyV2 + "\x20\x00\x00\x00"
	plainRequest = "GET / HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n"
)

func TestProxyProtocol(t *testing.T) {
	for _, c := range []struct {
		enabled                   bool
		trusted, header           string
		wantResponse, wantWarning string
	}{
		{true, "127.0.0.1", proxyV1, "from 192.0.2.7:5001", ""},
		{true, "127.0.0.1", "PROXY TCP6 2001:db8::7 2001:db8::1 5001 80\r\n", "from [2001:db8::7]:5001", ""},
		{true, "127.0.0.1", proxyV2TCP4, "from 192.0.2.7:5001", ""},
		{true, "127.0.0.1", proxyV2Local, "from 127.0.0.1:", ""},
		{true, "127.0.0.1", "PROXY UNKNOWN\r\n", "from 127.0.0.1:", ""},
		{true, "127.0.0.1", proxyV1 + "PROXY TCP4 192.0.2.8 192.0.2.1 1 80\r\n", "400 Bad Request", ""},
		{true, "127.0.0.1", "", "", "sent no valid PROXY header"},
		{true, "127.0.0.1", "PROXY TCP4 nonsense\r\n", "", "sent no valid PROXY header"},
		{true, "10.0.0.1", "", "from 127.0.0.1:", ""},
		{true, "10.0.0.1", proxyV1, "400 Bad Request", "not in trusted_proxies"},
		{false, "127.0.0.1", proxyV1, "400 Bad Request", "--listen-proxy-protocol is off"},
		{false, "127.0.0.1", proxyV2TCP4, "400 Bad Request", "--listen-proxy-protocol is off"},
	} {
		n := newTestNode(t, "trusted_proxies: "+c.trusted+roomyPolicy)
		g := &Group{ClientTimeout: patience, Wrappers: map[string]func(net.Listener) net.Listener{"listen": n.ProxyProtocol(c.enabled)}}
		addr := runGroup(t, g, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "from "+r.RemoteAddr) })).addr
		silent := dial(t, addr, "")
		response, _ := io.ReadAll(dial(t, addr, c.header+plainRequest))
		silent.Close()
		if got := string(response); !strings.Contains(got, c.wantResponse) || c.wantResponse == "" && got != "" {
			t.Errorf("%+v: got %q", c, got)
		}
		if log := n.log.String(); !strings.Contains(log, c.wantWarning) || c.wantWarning == "" && log != "" {
			t.Errorf("%+v: logged %q", c, log)
		}
	}
}
