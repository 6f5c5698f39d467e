package server

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

const bodyCostPolicy = `
rules:
  - {name: open, algorithm: concurrency, max: 1}
  - name: tokens
    rate: 1000/hour
    cost: 100
    count_status: 2xx
    cost_from_response: {response.json.usage.in: header.x-price, response.json.usage.out: 2}
`

// awaitEnd waits until the one request in flight has been settled.
func (n *testNode) awaitEnd() {
	n.t.Helper()
	eventually(n.t, "the slot is free", func() bool { return n.serve("POST", "/v1/check", `{"rule": "open", "peek": true}`).status == 200 })
}

func wantGap(gap string, count int) string {
	return fmt.Sprintf(`headgate_usage_missing_total{reason=%q,rule="tokens"} %d`, gap, count)
}

const pricedRequest = "POST / HTTP/1.1\r\nHost: a\r\nX-Price: 1\r\nAccept-Encoding: br, gzip\r\n\r\n"

func TestACompressedStreamPassesPieceByPieceAndUnchanged(t *testing.T) {
	pieces := make(chan []byte, 1)
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Content-Encoding", r.Header.Get("Accept-Encoding"))
		_ = http.NewResponseController(w).Flush()
		for piece := range pieces {
			_, _ = w.Write(piece)
			_ = http.NewResponseController(w).Flush()
		}
	})
	n := newTestNode(t, bodyCostPolicy)
	response, err := http.ReadResponse(dial(t, n.proxyTo(upstream.URL, proxyOptions{}), pricedRequest).reader, nil)
	must(t, err)
	defer response.Body.Close()
	func() {
		defer close(pieces)
		var compressed bytes.Buffer
		compressor := gzip.NewWriter(&compressed)
		for i := 1; i <= 20; i++ {
			fmt.Fprintf(compressor, "data: {\"usage\": {\"in\": 5, \"out\": %d}}\n\n", i)
			if must(t, compressor.Flush()); i == 20 {
				must(t, compressor.Close())
			}
			sent := bytes.Clone(compressed.Next(compressed.Len()))
			pieces <- sent
			got := make([]byte, len(sent))
			if _, err := io.ReadFull(response.Body, got); !bytes.Equal(got, sent) {
				t.Fatalf("piece %d: got %x, %v", i, got, err)
			}
		}
	}()
	n.awaitEnd()
	n.wantLeft("tokens", 1000-45)
}

// startAbandonedStream starts a call whose client leaves after the first event. The upstream sends the last when told to.
func startAbandonedStream(t *testing.T, n *testNode, g *Group) (run *running, finish chan<- struct{}) {
	release := make(chan struct{})
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: {\"usage\": {\"in\": 5, \"out\": 1}}\n\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-release:
			// There is enough for a write to the closed connection to fail.
			_, _ = io.WriteString(w, strings.Repeat("data: {}\n\n", 100_000)+"data: {\"usage\": {\"out\": 300}}\n\n")
		case <-r.Context().Done():
		}
	})
	proxy, err := n.NewProxy(upstream.URL, proxyOptions{})
	must(t, err)
	t.Cleanup(proxy.Close)
	gone, limited := make(chan struct{}), n.Limit(proxy)
	run = runGroup(t, g, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		go func() { <-r.Context().Done(); close(gone) }()
		limited.ServeHTTP(w, r)
	}))
	client := dial(t, run.addr, pricedRequest)
	for line := ""; !strings.HasPrefix(line, "data:"); {
		line, err = client.reader.ReadString('\n')
		must(t, err)
	}
	client.Close()
	receive(t, gone)
	return run, release
}

func TestHangingUpBeforeTheUsageSavesNothing(t *testing.T) {
	n := newTestNode(t, bodyCostPolicy)
	_, finish := startAbandonedStream(t, n, &Group{})
	n.check(`{"rule": "open", "peek": true}`, 429)
	close(finish)
	n.awaitEnd()
	n.wantLeft("tokens", 1000-605)
	n.wantMetrics(wantGap("cut_short", 0))
}

func TestAStreamIsSettledUnderThePolicyThatAdmittedIt(t *testing.T) {
	n := newTestNode(t, bodyCostPolicy)
	_, finish := startAbandonedStream(t, n, &Group{})
	n.writePolicy(strings.Replace(bodyCostPolicy, "{response.json.usage.in: header.x-price,", "{response.json.other: 1,", 1))
	must(t, n.policy.Reload())
	close(finish)
	n.awaitEnd()
	n.wantLeft("tokens", 1000-605)
}

func TestReadingOnIsBounded(t *testing.T) {
	n := newTestNode(t, bodyCostPolicy+"read_after_hangup: 10ms")
	startAbandonedStream(t, n, &Group{})
	n.awaitEnd()
	n.wantLeft("tokens", 900)
	n.wantMetrics(wantGap("cut_short", 1), "headgate_upstream_failures_total 0")
}

func TestAStopEndsTheReadingOn(t *testing.T) {
	n := newTestNode(t, bodyCostPolicy+"read_after_hangup: 1h")
	run, _ := startAbandonedStream(t, n, &Group{DrainTimeout: time.Millisecond})
	run.begin()
	n.awaitEnd()
	n.wantLeft("tokens", 900)
}

func TestEachWayForUsageToBeMissingIsCounted(t *testing.T) {
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body := `{"usage": {"in": 5}}`
		switch r.URL.Path {
		case "/absent":
			body = `{"usage": null}`
		case "/unreadable":
			w.Header().Set("Content-Encoding", "br")
		case "/cut_short":
			w.Header().Set("Content-Length", "1000")
		case "/failed":
			w.WriteHeader(http.StatusBadGateway)
		}
		_, _ = io.WriteString(w, body)
	})
	n := newTestNode(t, bodyCostPolicy)
	proxy := n.proxyTo(upstream.URL, proxyOptions{})
	for _, path := range []string{"absent", "unreadable", "cut_short", "no_price", "failed"} {
		_, _ = io.Copy(io.Discard, dial(t, proxy, "POST /"+path+" HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"))
		n.awaitEnd()
	}
	n.wantLeft("tokens", 600)
	n.wantMetrics(wantGap("absent", 1), wantGap("unreadable", 1), wantGap("cut_short", 1), wantGap("no_price", 1))
}

func TestAPeekWithNoBodyNeedsNoPrice(t *testing.T) {
	n := newTestNode(t, "rules: [{name: spend, rate: 1000/hour, cost: {attr.tokens | 10: attr.price}}]")
	n.post("check", `{"rule": "spend"}`, 400)
	n.post("check", `{"peek": true, "body": "{}"}`, 400)
	n.check(`{"rule": "spend", "attrs": {"price": 2.55}}`, 200)
	n.wantLeft("spend", 974)
}

func TestAHostedVendor(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Host, r.RequestURI, r.Header["X-Api-Key"], r.Header["Authorization"], r.Header["X-Forwarded-For"], r.Header["X-Forwarded-Host"])
	})
	plain := httptest.NewServer(handler)
	defer plain.Close()
	for _, upstream := range []string{plain.URL, "h2c://" + runGroup(t, &Group{}, nil, handler).addr} {
		client := dial(t, startProxy(t, upstream+"/open%20ai/v1/", proxyOptions{Host: "vendor.example", Headers: func() http.Header {
			return http.Header{"X-Api-Key": {"vendors"}, "Authorization": nil, "X-Forwarded-For": nil}
		}}), "")
		for _, target := range []string{"/", "/models?a=b|c", "/a%2Fb|c", "//a", "/a..b/..."} {
			client.write("GET " + target + " HTTP/1.1\r\nHost: a\r\nConnection: x-api-key\r\nX-Api-Key: mine\r\nAuthorization: Bearer mine\r\n\r\n")
			if got, want := client.answer().body, "vendor.example/open%20ai/v1"+target+"[vendors] [] [] [a]"; got != want {
				t.Errorf("the upstream got %s, want %s", got, want)
			}
		}
		for line, status := range map[string]int{"GET /../admin": 400, "GET /a/%2e%2E%2f..": 400, "GET /..;/x": 400, `GET /..\x`: 400, "GET *": 400, "TRACE /": 501} {
			client.write(line + " HTTP/1.1\r\nHost: a\r\n\r\n")
			if got := client.answer(); got.status != status {
				t.Errorf("%s: got %+v", line, got)
			}
		}
	}
}
