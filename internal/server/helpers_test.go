package server

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 20 * time.Second

// A logBook collects log lines.
type logBook struct {
	mu    sync.Mutex
	lines bytes.Buffer
}

func (b *logBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lines.Write(p)
}

func (b *logBook) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lines.String()
}

func (b *logBook) logger() *slog.Logger { return slog.New(slog.NewJSONHandler(b, nil)) }

// A running is a Group with one HTTP listener.
type running struct {
	addr  string
	log   *logBook
	begin context.CancelFunc // begins the stop
	ended chan struct{}
}

func runGroup(t *testing.T, g *Group, tlsConfig *tls.Config, handler http.Handler) *running {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	r := &running{log: new(logBook), begin: cancel, ended: make(chan struct{})}
	g.Log = r.log.logger()
	g.AddHTTP("listen", "127.0.0.1:0", tlsConfig, handler)
	go func() {
		defer close(r.ended)
		if err := g.Run(ctx); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { cancel(); <-r.ended })
	eventually(t, "the group is ready", func() bool { return strings.Contains(r.log.String(), `"ready"`) })
	var first struct{ Address string }
	must(t, json.NewDecoder(strings.NewReader(r.log.String())).Decode(&first))
	r.addr = first.Address
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("gave up waiting on a channel")
	}
	return value
}

// An answer is a response that has been read to its end.
type answer struct {
	status int
	header http.Header
	body   string
}

func readAnswer(t *testing.T, response *http.Response) answer {
	t.Helper()
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return answer{response.StatusCode, response.Header, string(body)}
}

func send(t *testing.T, method, url, body string) answer {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	return readAnswer(t, response)
}

// A wire is a connection on which a test writes HTTP byte for byte.
type wire struct {
	net.Conn
	t      *testing.T
	reader *bufio.Reader
}

func dial(t *testing.T, addr, text string) wire {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	w := wire{conn, t, bufio.NewReader(conn)}
	w.write(text)
	return w
}

func (w wire) write(text string) {
	w.t.Helper()
	_, err := io.WriteString(w, text)
	must(w.t, err)
}

func (w wire) answer() answer {
	w.t.Helper()
	response, err := http.ReadResponse(w.reader, nil)
	must(w.t, err)
	defer response.Body.Close()
	return readAnswer(w.t, response)
}
