package http1

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 60 * time.Second

type testServer struct {
	*http.Server
	addr     string
	listener *Listener
	cutOff   context.CancelFunc
	// passed counts the connections that reached net/http.
	passed atomic.Int64
}

// start runs net/http's server, behind a Listener unless it is the reference.
func start(t testing.TB, reference bool, handler http.HandlerFunc, adjust ...func(*http.Server)) *testServer {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &testServer{addr: inner.Addr().String(), cutOff: cancel}
	s.Server = &http.Server{
		Handler: handler, ReadHeaderTimeout: 2 * patience, IdleTimeout: 2 * patience, ErrorLog: log.New(io.Discard, "", 0),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context { s.passed.Add(1); return ctx },
	}
	for _, change := range adjust {
		change(s.Server)
	}
	if !reference {
		s.listener = Listen(inner, s.Server)
		inner = s.listener
	}
	go func() { _ = s.Serve(inner) }()
	t.Cleanup(func() { cancel(); s.Close() })
	return s
}

func (s *testServer) send(t testing.TB, text string) *net.TCPConn {
	conn, err := net.Dial("tcp", s.addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, _ = io.WriteString(conn, text) // a server may close before it has read everything
	return conn.(*net.TCPConn)
}

// transcript sends text and no more, and describes every response as a client would see it.
func (s *testServer) transcript(t testing.TB, text string) string {
	conn := s.send(t, text)
	defer conn.Close()
	_ = conn.CloseWrite()
	var all strings.Builder
	sent := bufio.NewReader(strings.NewReader(text))
	method := nextMethod(sent)
	for reader := bufio.NewReader(conn); ; {
		r, err := http.ReadResponse(reader, &http.Request{Method: method})
		if err != nil {
			return all.String()
		}
		body, err := io.ReadAll(r.Body)
		r.Body.Close()
		if _, dateErr := http.ParseTime(r.Header.Get("Date")); dateErr == nil {
			r.Header.Set("Date", "valid")
		}
		fmt.Fprintln(&all, r.Proto, r.StatusCode, r.Header, r.ContentLength, r.TransferEncoding, r.Close, strconv.Quote(string(body)), err != nil, r.Trailer)
		if r.StatusCode >= http.StatusOK {
			method = nextMethod(sent)
		}
	}
}

// nextMethod reads one request, whose method says whether its response has a body.
func nextMethod(sent *bufio.Reader) string {
	for next, _ := sent.Peek(1); string(next) == "\r" || string(next) == "\n"; next, _ = sent.Peek(1) {
		_, _ = sent.Discard(1)
	}
	r, err := http.ReadRequest(sent)
	if err != nil {
		return http.MethodGet
	}
	_, _ = io.Copy(io.Discard, r.Body)
	return r.Method
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	fmt.Fprintln(w, r.Method, r.RequestURI, r.URL, r.Proto, r.Host, r.Header, r.ContentLength, r.Close, string(body), err != nil, strings.HasPrefix(r.RemoteAddr, "127.0.0.1:"))
}

const (
	get  = "GET /a?b HTTP/1.1\r\nHost: a\r\n\r\n"
	post = "POST / HTTP/1.1\r\nHost: a\r\n"
)

var requests = []struct {
	text   string
	passed bool
}{
	{get, false},
	{"HEAD / HTTP/1.1\r\nHost: a\r\n\r\n", false},
	{"GET /%zz HTTP/1.1\r\nHost: a\r\n\r\n", true},
	{"GET / HTTP/1.1\r\nhost: a:1\r\nx-a: 1\r\nX-A: 2\r\n 3\r\nPragma: no-cache\r\n\r\n", false},
	{"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n", false},
	{post + "Content-Length: 4\r\n\r\nbody", false},
	{post + "Content-Length: " + strconv.Itoa(len(get)) + "\r\n\r\n" + get, false},
	{post + "Content-Length: 4\r\n\r\nbody\r\n", false},
	{post + "Content-Length: 4\r\nContent-Length: 5\r\n\r\nbody!", true},
	{post + "Content-Length: +4\r\n\r\nbody", true},
	{post + "Content-Length : 4\r\n\r\nbody", true},
	{post + "Content-Length: 400\r\n\r\nshort", true},
	{post + "Content-Length: 9000\r\n\r\n" + strings.Repeat("a", 9000), true},
	{post + "Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n", true},
	{post + "Transfer-Encoding: identity\r\n\r\n", true},
	{post + "Content-Length: 4\r\nExpect: 100-continue\r\n\r\nbody", true},
	{post + "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n", true},
	{post + "X-Long: " + strings.Repeat("a", 9000) + "\r\n\r\n", true},
	{post + "X-A: \x01\r\n\r\n", true},
	{"GET / HTTP/1.1\nHost: a\n\n", true},
	{"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", true},
	{"GET / HTTP/1.1\r\n\r\n", true},
	{"GET / HTTP/1.1\r\nHost: a b\r\n\r\n", true},
	{"GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n", true},
	{"GET http://b/ HTTP/1.1\r\nHost: a\r\n\r\n", true},
	{"OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n", true},
	{"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", true},
	{"\r\n", true},
}

func TestRequestsAreReadAsNetHTTPReadsThem(t *testing.T) {
	reference := start(t, true, echo)
	for _, test := range requests {
		s := start(t, false, echo)
		text := test.text + get + get
		if got, want := s.transcript(t, text), reference.transcript(t, text); got != want || got == "" {
			t.Errorf("%.200q:\ngot  %.1000s\nwant %.1000s", test.text, got, want)
		}
		if passed := s.passed.Load() > 0; passed != test.passed {
			t.Errorf("%.200q: passed on is %v", test.text, passed)
		}
	}
}

func FuzzRequests(f *testing.F) {
	for _, test := range requests {
		f.Add(test.text)
	}
	reference, s := start(f, true, echo), start(f, false, echo)
	f.Fuzz(func(t *testing.T, text string) {
		// A server that closes with input unread resets the connection, which may lose what it wrote.
		if len(text) > 2000 {
			t.Skip()
		}
		if got, want := s.transcript(t, get+text+get), reference.transcript(t, get+text+get); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})
}

// scripted follows the steps in its query, such as "status=204&write=5&flush".
func scripted(w http.ResponseWriter, r *http.Request) {
	for step := range strings.SplitSeq(r.URL.RawQuery, "&") {
		name, value, _ := strings.Cut(step, "=")
		switch n, _ := strconv.Atoi(value); name {
		case "status":
			w.WriteHeader(n)
		case "write":
			_, _ = io.WriteString(w, strings.Repeat("a", n))
		case "flush":
			w.(http.Flusher).Flush()
		case "abort":
			panic(http.ErrAbortHandler)
		case "unset":
			w.Header()[value] = nil
		case "split":
			w.Header().Set("X-A", "1\r\nX-B: 2")
		default:
			w.Header().Add(name, value)
		}
	}
}

func TestResponsesAreFramedAsNetHTTPFramesThem(t *testing.T) {
	reference, s := start(t, true, scripted), start(t, false, scripted)
	for _, status := range []string{"", "status=429&", "status=204&", "status=304&", "status=103&status=599&"} {
		for _, header := range []string{
			"", "Content-Length=10&", "Content-Length=5000&Content-Type=a/b&", "Content-Length=0&", "Connection=close&", "split&bad(name=1&",
			"unset=Content-Type&unset=Date&", "Content-Encoding=br&", "Trailer=X-Late&", "Trailer:X-Early=1&",
		} {
			for _, body := range []string{
				"", "write=10", "write=4&write=6&X-Late=1", "write=2048", "write=10&write=4990", "flush&write=10", "write=10&flush&Trailer:X-Late=1",
				"write=10&abort", "write=4&flush&abort", "write=10&status=500",
			} {
				for _, method := range []string{"GET", "HEAD"} {
					text := method + " /?" + header + status + body + " HTTP/1.1\r\nHost: a\r\n\r\n" + get
					if got, want := s.transcript(t, text), reference.transcript(t, text); got != want {
						t.Fatalf("%q:\ngot  %.600s\nwant %.600s", text, got, want)
					}
				}
			}
		}
	}
	if s.passed.Load() > 0 {
		t.Error("net/http served some of them")
	}
}

func readBody(t *testing.T, from *bufio.Reader) (body string, closes bool) {
	t.Helper()
	r, err := http.ReadResponse(from, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Body.Close()
	text, _ := io.ReadAll(r.Body)
	return string(text), r.Close
}

func TestARequestMayArriveInPiecesAndDuringAnother(t *testing.T) {
	s := start(t, false, func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(2 * watchAfter)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, r.Method, string(body), r.Context().Err())
	})
	for _, pause := range []time.Duration{0, 2 * restOfRequest} {
		conn := s.send(t, get)
		for _, piece := range []string{"P", post[1:], "Content-Length: 4\r\n\r\n", "bo", "dy"} {
			time.Sleep(time.Millisecond + 2*pause)
			_, _ = io.WriteString(conn, piece)
		}
		reader := bufio.NewReader(conn)
		for _, want := range []string{"GET<nil>", "POSTbody<nil>"} {
			if got, _ := readBody(t, reader); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
}

func await(t *testing.T, what string, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(patience):
		t.Fatalf("gave up waiting until %s", what)
	}
}

func wantClosed(t *testing.T, conn io.Reader) {
	t.Helper()
	if rest, err := io.ReadAll(conn); len(rest) > 0 || err != nil {
		t.Errorf("the connection gave %q, %v", rest, err)
	}
}

func TestAHangUpOrACutOffEndsTheRequest(t *testing.T) {
	entered, ended := make(chan struct{}), make(chan struct{})
	s := start(t, false, func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			entered <- struct{}{}
			<-r.Context().Done()
			ended <- struct{}{}
			panic(http.ErrAbortHandler)
		}
	})
	for _, before := range []string{"", get} {
		conn := s.send(t, before+post+"\r\n")
		await(t, "the handler runs", entered)
		conn.Close()
		await(t, "it hears of the hang-up", ended)
	}
	conn := s.send(t, post+"\r\n")
	await(t, "the handler runs", entered)
	s.cutOff()
	await(t, "it hears of the cut-off", ended)
	wantClosed(t, conn)
}

func TestDrainClosesIdleConnectionsAndWaitsForTheRest(t *testing.T) {
	entered, release, drained := make(chan struct{}), make(chan struct{}), make(chan struct{})
	s := start(t, false, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			close(entered)
			<-release
		}
		fmt.Fprint(w, "done")
	})
	idle, busy := bufio.NewReader(s.send(t, get)), bufio.NewReader(s.send(t, post+"\r\n"))
	readBody(t, idle)
	await(t, "the handler runs", entered)
	go func() { s.listener.Drain(t.Context()); close(drained) }()
	wantClosed(t, idle)
	select {
	case <-drained:
		t.Error("Drain returned with a request in flight")
	default:
	}
	close(release)
	if body, closes := readBody(t, busy); body != "done" || !closes {
		t.Errorf("got %q, and closes is %v", body, closes)
	}
	await(t, "Drain returns", drained)
}

func TestAHijackedConnectionOutlivesItsHandler(t *testing.T) {
	s := start(t, false, func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(2 * watchAfter)
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if _, writeErr := w.Write([]byte("late")); err != nil || writeErr == nil {
			t.Errorf("Hijack gave %v, and a later write %v", err, writeErr)
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.CopyN(conn, buffered, int64(len("one two three")))
		}()
	})
	conn := s.send(t, get+"one")
	for _, word := range []string{" two", " three"} {
		time.Sleep(2 * watchAfter)
		_, _ = io.WriteString(conn, word)
	}
	if got, err := io.ReadAll(conn); string(got) != "one two three" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAFirstRequestHasOneTimeoutForItsHead(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		client, server := net.Pipe()
		defer client.Close()
		inner := &Listener{passed: make(chan accepted, 1), closed: make(chan struct{})}
		inner.passed <- accepted{conn: server}
		s := &http.Server{ReadHeaderTimeout: 10 * time.Second, BaseContext: func(net.Listener) context.Context { return t.Context() }}
		defer s.Close()
		go func() { _ = s.Serve(Listen(pipeListener{inner}, s)) }()

		started := time.Now()
		time.Sleep(9 * time.Second)
		_, _ = io.WriteString(client, "GET / HTTP/1.1\r\n")
		if _, _ = io.ReadAll(client); time.Since(started) != 10*time.Second {
			t.Errorf("the connection closed after %v", time.Since(started))
		}
	})
}

// pipeListener accepts what a test has passed to it.
type pipeListener struct{ *Listener }

func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }
func (l pipeListener) Close() error   { close(l.closed); return nil }

func TestSilentConnectionsAreClosed(t *testing.T) {
	s := start(t, false, echo, func(s *http.Server) { s.ReadHeaderTimeout = 50 * time.Millisecond })
	wantClosed(t, s.send(t, ""))

	s = start(t, false, echo, func(s *http.Server) { s.IdleTimeout = 50 * time.Millisecond })
	used := bufio.NewReader(s.send(t, get))
	readBody(t, used)
	wantClosed(t, used)
}
