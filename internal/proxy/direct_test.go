package proxy

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/textproto"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headgate/headgate/internal/testenv"
)

// A rawUpstream notes each request as it came over the wire, and answers with the next of its replies.
type rawUpstream struct {
	net.Listener
	mu      sync.Mutex
	replies []string
	seen    []string
	conns   []net.Conn
}

// hangUp, at the end of a reply, has the upstream close the connection.
const hangUp = "<close>"

func startRawUpstream(t *testing.T) *rawUpstream {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	u := &rawUpstream{Listener: listener}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			u.mu.Lock()
			u.conns = append(u.conns, conn)
			u.mu.Unlock()
			go u.serve(conn)
		}
	}()
	return u
}

func (u *rawUpstream) serve(conn net.Conn) {
	defer conn.Close()
	for reader, closes := textproto.NewReader(bufio.NewReader(conn)), false; !closes; {
		line, _ := reader.ReadLine()
		header, err := reader.ReadMIMEHeader()
		if err != nil {
			return
		}
		length, _ := strconv.Atoi(header.Get("Content-Length"))
		body, _ := io.ReadAll(io.LimitReader(reader.R, int64(length)))
		u.mu.Lock()
		u.seen = append(u.seen, fmt.Sprintf("%s %q %q", line, header, body))
		reply := u.replies[0]
		if len(u.replies) > 1 {
			u.replies = u.replies[1:]
		}
		u.mu.Unlock()
		reply, closes = strings.CutSuffix(reply, hangUp)
		_, _ = io.WriteString(conn, reply)
	}
}

// expect sets the replies, of which the last repeats, and returns the requests since the last call.
func (u *rawUpstream) expect(replies ...string) (seen []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	seen, u.seen, u.replies = u.seen, nil, replies
	return seen
}

type testProxy struct {
	*Proxy
	addr string
}

// startProxy returns a proxy that takes the direct path where it can, or else the reference, which never does.
func startProxy(t *testing.T, upstream string, options Options, reference bool) testProxy {
	options.Log, options.OnFailure = slog.New(slog.DiscardHandler), func() {}
	options.Trusts = func(netip.Addr) bool { return options.Host != "" }
	p, err := New(upstream, options)
	if err != nil {
		t.Fatal(err)
	}
	if reference {
		p.pool = nil
	}
	server := httptest.NewServer(p)
	t.Cleanup(func() { p.Close(); server.Close() })
	return testProxy{p, server.Listener.Addr().String()}
}

// ask sends a request in pieces, and describes the responses to it.
func (p testProxy) ask(pieces ...string) string {
	conn, err := net.Dial("tcp", p.addr)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	for i, piece := range pieces {
		time.Sleep(time.Duration(i) * 20 * time.Millisecond)
		_, _ = io.WriteString(conn, piece)
	}
	var all strings.Builder
	method, _, _ := strings.Cut(pieces[0], " ")
	for reader := bufio.NewReader(conn); ; {
		r, err := http.ReadResponse(reader, &http.Request{Method: method})
		if err != nil {
			return all.String() + "cut off"
		}
		body, err := io.ReadAll(r.Body)
		r.Body.Close()
		if r.Header.Del("Date"); err != nil {
			return all.String() + "cut off"
		}
		if len(r.TransferEncoding) > 0 || r.ContentLength == 0 { // ReverseProxy's first flush races with its first write
			r.Header.Del("Content-Length")
		}
		fmt.Fprintf(&all, "%d %q %q %q\n", r.StatusCode, r.Header, body, r.Trailer)
		if r.StatusCode >= http.StatusOK {
			return all.String()
		}
	}
}

const (
	plainGet = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	okReply  = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	chunked  = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"
)

var (
	someMethods = []string{"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "purge"}
	someTargets = []string{"/", "/a?", "/a?b=%zz;c", "//a/%6c", "/a|b{c}", `/a\b|c`, "/a%2Fb/./c", "/caf\xc3\xa9?\xc3\xa9", "http://b/c?d", "http://b"}
	someHeaders = []string{
		"X-A: 1", "x-a: 2", "X-Empty:", "Cookie: a=b", "Authorization: Bearer mine", "Accept-Encoding: gzip", "Pragma: no-cache", "User-Agent: one", "User-Agent:",
		"Connection: keep-alive", "Connection: x-a , Cookie", "Connection: close", "Connection: X-Forwarded-For, user-agent", "Keep-Alive: timeout=5",
		"Proxy-Authorization: a", "Proxy-Connection: keep-alive", "TE: gzip, trailers", "TE: gzip", "Trailer: X-Late",
		"X-Forwarded-For: 192.0.2.1", "X-Forwarded-Host: shop", "X-Forwarded-Proto: https", "Forwarded: for=192.0.2.1",
	}
	someReplies = []string{
		okReply,
		"HTTP/1.1 404 Gone Fishing\r\nContent-Type: a/b\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 70000\r\n\r\n" + strings.Repeat("a", 70000),
		"HTTP/1.1 200 OK\r\nConnection: x-hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nProxy-Authenticate: a\r\nUpgrade: b\r\nBad Name: 1\r\nContent-Length: 6\r\n\r\n<html>",
		"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok" + hangUp,
		"HTTP/1.0 200 OK\r\n\r\nto the end" + hangUp,
		"HTTP/1.1 204 No Content\r\n\r\n",
		"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\nEtag: a\r\n\r\n",
		"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n" + okReply,
		"HTTP/1.1 200 OK\r\nContent-Type: Text/Event-Stream; a=b\r\nContent-Length: 2\r\n\r\nok",
		chunked + "\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\n",
		chunked + "Content-Length: 1\r\n\r\n2\r\nbc\r\n0\r\n\r\n",
		chunked + "Trailer: X-Late, X-Never\r\n\r\n1\r\na\r\n0\r\nX-Late: 1\r\n\r\n",
		chunked + "Trailer: X-Late\r\n\r\n0\r\nX-Late: 1\r\nX-Surprise: 2\r\n\r\n",
		chunked + "\r\n5\r\nab" + hangUp,
		"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort" + hangUp,
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok" + hangUp,
		"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: a\r\n\r\n" + hangUp,
		"nonsense\r\n\r\n" + hangUp,
	}
)

func TestTheDirectPathEqualsReverseProxy(t *testing.T) {
	u := startRawUpstream(t)
	vendor := Options{Host: "vendor", Timeout: time.Minute, Headers: func() http.Header { return http.Header{"Authorization": {"theirs"}, "Cookie": nil} }}
	var pairs [][2]testProxy
	for path, options := range []Options{{}, vendor} {
		url := "http://" + u.Addr().String() + strings.Repeat("/v1", path)
		pairs = append(pairs, [2]testProxy{startProxy(t, url, options, false), startProxy(t, url, options, true)})
	}
	compare := func(t interface{ Fatalf(string, ...any) }, pair [2]testProxy, request, reply string) {
		var results [2]string
		for i, p := range pair {
			u.expect(reply)
			results[i] = p.ask(request) + fmt.Sprint(u.expect(reply))
		}
		if results[0] != results[1] {
			t.Fatalf("%q, answered %.200q:\ndirect    %.1000s\nreference %.1000s", request, reply, results[0], results[1])
		}
	}
	for _, reply := range someReplies {
		compare(t, pairs[0], plainGet, reply)
	}
	for _, reply := range []string{"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", chunked + "\r\n"} {
		compare(t, pairs[0], "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n", reply)
	}
	rapid.Check(t, func(t *rapid.T) {
		lines := append([]string{rapid.SampledFrom(someMethods).Draw(t, "method") + " " + rapid.SampledFrom(someTargets).Draw(t, "target") + " HTTP/1.1", "Host: a:81"},
			rapid.SliceOfN(rapid.SampledFrom(someHeaders), 0, 8).Draw(t, "headers")...)
		lines = append(lines, rapid.SampledFrom([]string{"\r\n", "Content-Length: 0\r\n\r\n", "Content-Length: 4\r\n\r\nbody"}).Draw(t, "body"))
		compare(t, pairs[rapid.IntRange(0, 1).Draw(t, "options")], strings.Join(lines, "\r\n"), rapid.SampledFrom(someReplies).Draw(t, "reply"))
	})
	if u.expect(okReply); pairs[0][0].ask(plainGet) == "" || canTellQuiet && !pairs[0][0].awaitIdle() {
		t.Error("the direct path was not taken")
	}
}

func (p testProxy) idle() int {
	p.pool.mu.Lock()
	defer p.pool.mu.Unlock()
	return len(p.pool.idle)
}

func (p testProxy) awaitIdle() bool { return testenv.Poll(func() bool { return p.idle() > 0 }) }

func TestASweepDropsOnlyWhatIsClosedOrOld(t *testing.T) {
	if !canTellQuiet {
		t.Skip("there is no direct path here")
	}
	u := startRawUpstream(t)
	p := startProxy(t, "http://"+u.Addr().String(), Options{}, false)
	sweepAfter := func(idle time.Duration) int {
		p.pool.mu.Lock()
		for _, c := range p.pool.idle {
			c.idleSince = time.Now().Add(-idle)
		}
		p.pool.mu.Unlock()
		p.pool.sweep()
		return p.idle()
	}
	if u.expect(okReply); p.ask(plainGet) == "" || !p.awaitIdle() || sweepAfter(2*sweepEvery) != 1 || sweepAfter(2*longestIdle) != 0 {
		t.Fatal("an open connection must be kept until it is old, and no longer")
	}
	if p.ask(plainGet) == "" || !p.awaitIdle() {
		t.Fatal("no connection is kept")
	}
	u.mu.Lock()
	u.conns[1].Close()
	u.mu.Unlock()
	testenv.Await(t, "the closed connection to go", func() bool { return sweepAfter(2*sweepEvery) == 0 })
}

func TestAConnectionThatIsLostOrSpoilt(t *testing.T) {
	if !canTellQuiet {
		t.Skip("there is no direct path here")
	}
	const emptyPost = "POST / HTTP/1.1\r\nHost: a\r\n"
	for _, test := range []struct {
		name, request string
		whileIdle     func(net.Conn)
		replies       []string
		status        string
		sent          int
	}{
		{"closed while idle", emptyPost + "Content-Length: 1\r\n\r\na", func(c net.Conn) { c.Close() }, []string{okReply}, "200", 1},
		{"written to while idle", plainGet, func(c net.Conn) { _, _ = io.WriteString(c, "HTTP/1.1 408 Timeout\r\n\r\n") }, []string{okReply}, "200", 1},
		{"closed on a GET", plainGet, nil, []string{hangUp, okReply}, "200", 2},
		{"closed on a GET twice", plainGet, nil, []string{hangUp}, "502", 2},
		{"closed on a POST", emptyPost + "\r\n", nil, []string{hangUp, okReply}, "502", 1},
		{"closed on an idempotent POST", emptyPost + "Idempotency-Key: a\r\n\r\n", nil, []string{hangUp, okReply}, "200", 2},
		{"closed on one with a body", emptyPost + "Idempotency-Key: a\r\nContent-Length: 1\r\n\r\na", nil, []string{hangUp, okReply}, "502", 1},
		{"closed in the answer", plainGet, nil, []string{"HTTP/1.1 2" + hangUp, okReply}, "502", 1},
	} {
		u := startRawUpstream(t)
		p := startProxy(t, "http://"+u.Addr().String(), Options{}, false)
		if u.expect(okReply); p.ask(plainGet) == "" || !p.awaitIdle() {
			t.Fatal("no connection is kept")
		}
		if u.expect(test.replies...); test.whileIdle != nil {
			u.mu.Lock()
			test.whileIdle(u.conns[0])
			u.mu.Unlock()
			time.Sleep(20 * time.Millisecond)
		}
		if got, seen := p.ask(test.request), u.expect(okReply); !strings.HasPrefix(got, test.status) || len(seen) != test.sent {
			t.Errorf("%s: got %s after %d requests", test.name, got, len(seen))
		}
	}
}

func TestNoClientGetsWhatFollowsAnothersResponse(t *testing.T) {
	u := startRawUpstream(t)
	p := startProxy(t, "http://"+u.Addr().String(), Options{}, false)
	u.expect(okReply+"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsecret", okReply)
	for range 3 {
		if got := p.ask(plainGet); !strings.Contains(got, `"ok"`) {
			t.Errorf("got %s", got)
		}
	}
}

func TestInterimResponsesLoseHopHeadersAndSkipHTTP10Clients(t *testing.T) {
	u := startRawUpstream(t)
	u.expect("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\nConnection: x-hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n\r\n" + okReply)
	for _, reference := range []bool{false, true} {
		p := startProxy(t, "http://"+u.Addr().String(), Options{}, reference)
		if got := p.ask(plainGet); !strings.HasPrefix(got, `103 map["Link":["</a>"]] `) || !strings.Contains(got, `"ok"`) {
			t.Errorf("reference %v: an HTTP/1.1 client got %s", reference, got)
		}
		if got := p.ask("GET / HTTP/1.0\r\nHost: a\r\n\r\n"); !strings.HasPrefix(got, "200") || strings.Contains(got, "Link") {
			t.Errorf("reference %v: an HTTP/1.0 client got %s", reference, got)
		}
	}
}

func TestASmallBodyThatComesInPieces(t *testing.T) {
	u := startRawUpstream(t)
	u.expect(okReply)
	got := startProxy(t, "http://"+u.Addr().String(), Options{}, false).ask("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbo", "dy")
	if seen := u.expect(); !strings.HasPrefix(got, "200") || len(seen) != 1 || !strings.HasSuffix(seen[0], `"body"`) {
		t.Errorf("got %s, and the upstream %q", got, seen)
	}
}
