package server

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

// A testNode is a Node whose API is called without a socket.
type testNode struct {
	*Node
	t          *testing.T
	api        http.Handler
	log        *logBook
	policyFile string
	elapsed    atomic.Int64 // by the clock of newTestNode
}

// newTestNode counts in memory, by a clock that moves only when told to.
func newTestNode(t *testing.T, policy string) *testNode {
	t.Helper()
	n := &testNode{t: t}
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	n.open(policy, headgate.Config{Clock: func() time.Time { return start.Add(time.Duration(n.elapsed.Load())) }})
	return n
}

func newTestNodeWith(t *testing.T, policy string, config headgate.Config) *testNode {
	t.Helper()
	n := &testNode{t: t}
	n.open(policy, config)
	return n
}

func (n *testNode) open(policy string, config headgate.Config) {
	n.t.Helper()
	n.log, n.policyFile = new(logBook), filepath.Join(n.t.TempDir(), "policy.yaml")
	n.writePolicy(policy)
	live, err := rules.Open(n.policyFile)
	must(n.t, err)
	limiter := headgate.New(config)
	n.t.Cleanup(func() { limiter.Close() })
	log := slog.New(slog.NewJSONHandler(n.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	n.Node = NewNode(NodeConfig{Limiter: limiter, Policy: live, Log: log, Version: "test"})
	n.api = n.API("", func() bool { return true })
}

func (n *testNode) writePolicy(policy string) {
	must(n.t, os.WriteFile(n.policyFile, []byte(policy), 0o600))
}

func (n *testNode) advance(d time.Duration) { n.elapsed.Add(int64(d)) }

// serve asks the API. Headers are given as name, value, name, value...
func (n *testNode) serve(method, target, body string, headers ...string) answer {
	request := httptest.NewRequestWithContext(n.t.Context(), method, target, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	recorder := httptest.NewRecorder()
	n.api.ServeHTTP(recorder, request)
	return answer{recorder.Code, recorder.Header(), recorder.Body.String()}
}

// call is serve, and holds the exchange to the OpenAPI document.
func (n *testNode) call(method, target, body string, headers ...string) answer {
	n.t.Helper()
	got := n.serve(method, target, body, headers...)
	path, _, _ := strings.Cut(target, "?")
	if err := checkAgainstOpenAPI(method, path, body, got); err != nil {
		n.t.Errorf("%s %s %.200s: %v", method, target, body, err)
	}
	return got
}

// post calls a route under /v1 and insists on a status.
func (n *testNode) post(route, body string, status int) answer {
	n.t.Helper()
	got := n.call("POST", "/v1/"+route, body)
	if got.status != status {
		n.t.Fatalf("%s %.200s: want status %d, got %d %s", route, body, status, got.status, got.body)
	}
	return got
}

func (n *testNode) check(body string, status int) checkResponse {
	n.t.Helper()
	return decision(n.t, n.post("check", body, status))
}

func decision(t *testing.T, got answer) (response checkResponse) {
	t.Helper()
	if err := json.Unmarshal([]byte(got.body), &response); err != nil {
		t.Errorf("%v in %q", err, got.body)
	}
	return response
}

func (n *testNode) metrics() string { return n.call("GET", "/metrics", "").body }

func (n *testNode) wantMetrics(lines ...string) {
	n.t.Helper()
	metrics := n.metrics()
	for _, line := range lines {
		if !strings.Contains(metrics, "\n"+line+"\n") {
			n.t.Errorf("no line %q among the metrics:\n%s", line, ownSeries(metrics))
		}
	}
}

func ownSeries(metrics string) (own string) {
	for line := range strings.Lines(metrics) {
		if strings.HasPrefix(line, "headgate_") {
			own += line
		}
	}
	return own
}

// atOnce makes n calls together and returns the answers by status.
func atOnce(n int, call func(i int) answer) map[int][]answer {
	var mu sync.Mutex
	var calls sync.WaitGroup
	byStatus, start := map[int][]answer{}, make(chan struct{})
	for i := range n {
		calls.Go(func() {
			<-start
			got := call(i)
			mu.Lock()
			defer mu.Unlock()
			byStatus[got.status] = append(byStatus[got.status], got)
		})
	}
	close(start)
	calls.Wait()
	return byStatus
}
