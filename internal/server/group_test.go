package server

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"
)

func TestStopLetsRequestsInFlightFinish(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	g := &Group{DrainTimeout: patience}
	run := runGroup(t, g, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		close(entered)
		<-release
		_, _ = io.WriteString(w, "finished")
	}))
	client := dial(t, run.addr, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	receive(t, entered)

	run.begin()
	eventually(t, "new connections are refused", func() bool {
		conn, err := net.Dial("tcp", run.addr)
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
	if g.Ready() {
		t.Error("a stopping group says that it is ready")
	}
	close(release)
	if got := client.answer(); got.body != "finished" {
		t.Errorf("got %+v", got)
	}
	receive(t, run.ended)
	if strings.Contains(run.log.String(), "cut off") {
		t.Errorf("a clean stop logged:\n%s", run.log)
	}
}

func TestStopCutsOffAHijackedConnectionAndWaitsForItsHandler(t *testing.T) {
	entered, unwound := make(chan struct{}), make(chan struct{})
	run := runGroup(t, &Group{DrainTimeout: 20 * time.Millisecond}, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		close(entered)
		<-r.Context().Done()
		close(unwound)
	}))
	dial(t, run.addr, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	receive(t, entered)

	run.begin()
	receive(t, run.ended)
	select {
	case <-unwound:
	default:
		t.Error("the group stopped before the handler had ended")
	}
	if !strings.Contains(run.log.String(), "cut off") {
		t.Errorf("the log does not mention it:\n%s", run.log)
	}
}

func TestDrainDelayKeepsServingWhileNotReady(t *testing.T) {
	g := &Group{DrainDelay: time.Second}
	run := runGroup(t, g, nil, http.NotFoundHandler())
	run.begin()
	eventually(t, "the group is not ready", func() bool { return !g.Ready() })
	if got := send(t, "GET", "http://"+run.addr, ""); got.status != http.StatusNotFound {
		t.Errorf("got %+v", got)
	}
}

func TestABusyAddressNamesItsFlag(t *testing.T) {
	taken := runGroup(t, &Group{}, nil, http.NotFoundHandler())
	g := &Group{Log: new(logBook).logger()}
	g.AddHTTP("listen", "127.0.0.1:0", nil, http.NotFoundHandler())
	g.AddHTTP("api", taken.addr, nil, http.NotFoundHandler())
	if err := g.Run(t.Context()); err == nil || !strings.HasPrefix(err.Error(), "--api: ") {
		t.Errorf("got %v", err)
	}
}

func TestAClientThatStallsIsDropped(t *testing.T) {
	failed := make(chan error, 1)
	run := runGroup(t, &Group{ClientTimeout: 50 * time.Millisecond}, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		switch r.URL.Path {
		case "/upload":
			_, err = io.Copy(io.Discard, r.Body)
		case "/download":
			for chunk := make([]byte, 1<<16); err == nil; {
				_, err = w.Write(chunk)
			}
		default:
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		failed <- err
	}))

	for _, request := range []string{
		"POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nhalf",
		"GET /download HTTP/1.1\r\nHost: a\r\n\r\n",
	} {
		dial(t, run.addr, request)
		if err := receive(t, failed); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%q ended with %v", request, err)
		}
	}
	refused := dial(t, run.addr, "POST /refused HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nhalf")
	if got := refused.answer(); got.status != http.StatusTooManyRequests {
		t.Errorf("a refusal with an unread body: %+v", got)
	}
}

func TestAQuietStreamOutlivesTheClientTimeout(t *testing.T) {
	const timeout = 100 * time.Millisecond
	run := runGroup(t, &Group{ClientTimeout: timeout}, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, r.Body)
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Context().Done():
		case <-time.After(3 * timeout):
			_, _ = io.WriteString(w, " and later")
		}
	}))
	if got := send(t, "POST", "http://"+run.addr, "now"); got.body != "now and later" {
		t.Errorf("got %q", got.body)
	}
}

func TestIsLoopback(t *testing.T) {
	for address, want := range map[string]bool{
		"127.0.0.1:8081": true, "127.9.9.9:1": true, "[::1]:8081": true, "localhost:8081": true,
		":8081": false, "0.0.0.0:8081": false, "[::]:8081": false, "192.0.2.1:8081": false,
		"localhost.example:8081": false, "8081": false,
	} {
		if got := IsLoopback(address); got != want {
			t.Errorf("IsLoopback(%q) = %v", address, got)
		}
	}
}
