package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

func TestAHundredSimultaneousRequestsReachTheUpstreamFiveTimes(t *testing.T) {
	var reached atomic.Int64
	upstream := startUpstream(t, func(http.ResponseWriter, *http.Request) { reached.Add(1) })
	proxy := newTestNode(t, "version: 1\nrules: [{name: few, key: ip, rate: 5/hour}]").proxyTo(upstream.URL, proxyOptions{})
	got := atOnce(100, func(int) answer { return send(t, "GET", "http://"+proxy, "") })
	if reached.Load() != 5 || len(got[200]) != 5 || len(got[429]) != 95 {
		t.Errorf("reached %d times; %d admitted, %d refused", reached.Load(), len(got[200]), len(got[429]))
	}
}

const streamPolicy = `
version: 1
rules:
  - {name: requests, rate: 10/hour}
  - {name: open, algorithm: concurrency, max: 1}
`

// wantOneStreamOpen checks that a stream cost 1, and holds its slot until end is called.
func (n *testNode) wantOneStreamOpen(end func()) {
	n.t.Helper()
	const slot = `{"rule": "open", "peek": true}`
	n.check(slot, 429)
	end()
	eventually(n.t, "the slot is free", func() bool { return n.call("POST", "/v1/check", slot).status == 200 })
	n.wantLeft("requests", 9)
}

func TestAWebSocketPassesThroughAndCostsOne(t *testing.T) {
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		stream := websocket.NetConn(r.Context(), conn, websocket.MessageText)
		defer stream.Close()
		_, _ = io.Copy(stream, stream)
	})
	n := newTestNode(t, streamPolicy)
	conn, response, err := websocket.Dial(t.Context(), "ws://"+n.proxyTo(upstream.URL, proxyOptions{}), nil) //nolint:bodyclose // Dial owns the body
	must(t, err)
	if response.Header.Get("RateLimit") == "" {
		t.Errorf("the handshake's headers: %v", response.Header)
	}
	for i := range 20 {
		must(t, conn.Write(t.Context(), websocket.MessageText, fmt.Append(nil, i)))
		if _, echo, err := conn.Read(t.Context()); err != nil || string(echo) != fmt.Sprint(i) {
			t.Fatalf("message %d came back as %q, %v", i, echo, err)
		}
	}
	n.wantOneStreamOpen(func() { _ = conn.CloseNow() })
}

func TestEachServerSentEventArrivesBeforeTheNextIsWritten(t *testing.T) {
	events := make(chan string, 1)
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for http.NewResponseController(w).Flush() == nil {
			select {
			case event := <-events:
				_, _ = io.WriteString(w, event)
			case <-r.Context().Done():
				return
			}
		}
	})
	n := newTestNode(t, streamPolicy)
	client := dial(t, n.proxyTo(upstream.URL, proxyOptions{}), "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	response, err := http.ReadResponse(client.reader, nil)
	must(t, err)
	defer response.Body.Close()
	for i, lines := 0, bufio.NewReader(response.Body); i < 20; i++ {
		event := fmt.Sprintf("data: %d\n", i)
		events <- event
		if got, err := lines.ReadString('\n'); got != event {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	n.wantOneStreamOpen(func() { client.Close() })
}

func TestGRPCPassesThrough(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	upstream := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(upstream, health.NewServer())
	go func() { _ = upstream.Serve(listener) }()
	defer upstream.Stop()
	proxy := newTestNode(t, "version: 1\nrules: [{name: few, rate: 3/hour}]").proxyTo("h2c://"+listener.Addr().String(), proxyOptions{})
	conn, err := grpc.NewClient("passthrough:///"+proxy, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	client := grpc_health_v1.NewHealthClient(conn)

	stream, err := client.Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	must(t, err)
	_, err = stream.Recv()
	must(t, err)
	for _, call := range []struct {
		service string
		want    codes.Code
	}{{"", codes.OK}, {"absent", codes.NotFound}, {"", codes.Unavailable}} {
		if _, err := client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: call.service}); status.Code(err) != call.want {
			t.Errorf("want %v, got %v", call.want, err)
		}
	}
}

func TestTheFinalCostComesFromAHeaderOrATrailer(t *testing.T) {
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/header":
			w.Header().Set("X-Tokens", "30")
		case "/announced":
			w.Header().Set("Trailer", "X-Tokens")
			defer w.Header().Set("X-Tokens", "200")
		case "/unannounced":
			defer w.Header().Set(http.TrailerPrefix+"X-Tokens", "7")
		}
		_, _ = io.WriteString(w, "words")
		_ = http.NewResponseController(w).Flush()
	})
	n := newTestNode(t, "version: 1\nrules: [{name: tokens, rate: 1000/hour, cost: 60, cost_from_response: x-tokens}]")
	proxy, left := n.proxyTo(upstream.URL, proxyOptions{}), int64(1000)
	for path, cost := range map[string]int64{"/header": 30, "/announced": 200, "/unannounced": 7, "/silent": 60} {
		send(t, "GET", "http://"+proxy+path, "") // a chunked response ends after the settling
		left -= cost
		n.wantLeft("tokens", left)
	}
}

func TestOurHeadersFollowTheUpstreamsAndSurviveEarlyHints(t *testing.T) {
	upstream := startUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("RateLimit-Policy", `"theirs";q=1;w=1`)
	})
	got := send(t, "GET", "http://"+startProxy(t, upstream.URL, proxyOptions{}), "")
	if policies := strings.Join(got.header.Values("RateLimit-Policy"), ", "); policies != `"theirs";q=1;w=1, "roomy";q=1000;w=1` {
		t.Errorf("got %s", policies)
	}
}

func TestAClientThatHangsUpEarnsNoRefund(t *testing.T) {
	arrived, left := make(chan struct{}), make(chan struct{})
	upstream := startUpstream(t, func(_ http.ResponseWriter, r *http.Request) {
		close(arrived)
		<-r.Context().Done()
		close(left)
	})
	n := newTestNode(t, `
version: 1
rules:
  - {name: requests, rate: 10/hour, count_status: [401]}
  - {name: open, algorithm: concurrency, max: 1}`)
	client := dial(t, n.proxyTo(upstream.URL, proxyOptions{}), "POST /login HTTP/1.1\r\nHost: a\r\n\r\n")
	receive(t, arrived)
	n.wantOneStreamOpen(func() { client.Close() })
	receive(t, left)
	n.wantMetrics("headgate_upstream_failures_total 0")
}
