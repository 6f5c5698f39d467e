package envoy_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/redisstore"
)

// epoch is a Thursday, 19.5 seconds before a full minute.
var epoch = time.Date(2026, 1, 15, 12, 0, 40, 500_000_000, time.UTC)

// A fixture is a Service on a clock that only the test moves.
type fixture struct {
	*envoy.Service
	t       *testing.T
	elapsed atomic.Int64
}

// start serves path, on store or else in memory.
func start(t *testing.T, store headgate.Store, path string, options envoy.Options) *fixture {
	t.Helper()
	f := &fixture{t: t}
	limiter := headgate.New(headgate.Config{Store: store, Timeout: time.Minute, Clock: func() time.Time {
		return epoch.Add(time.Duration(f.elapsed.Load()))
	}})
	t.Cleanup(func() { limiter.Close() })
	var err error
	if f.Service, err = envoy.New(engineOn(limiter), path, options); err != nil {
		t.Fatal(err)
	}
	return f
}

func engineOn(limiter *headgate.Limiter) *engine.Engine {
	return engine.New(engine.Config{Limiter: limiter})
}

func (f *fixture) pass(d time.Duration) { f.elapsed.Add(int64(d)) }

// configDir writes each text to a file: 0.yaml, 1.yaml and so on.
func configDir(t *testing.T, texts ...string) string {
	dir := t.TempDir()
	for i, text := range texts {
		write(t, filepath.Join(dir, strconv.Itoa(i)+".yaml"), text)
	}
	return dir
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openRedis(t *testing.T, url string) headgate.Store {
	store, err := redisstore.Open(url, redisstore.Options{})
	must(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

func onEachStore(t *testing.T, test func(*testing.T, headgate.Store)) {
	t.Run("memory", func(t *testing.T) { test(t, nil) })
	t.Run("redis", func(t *testing.T) { test(t, openRedis(t, redistest.Start(t).URL())) })
}

// request reads descriptors such as "a=1,b=2 c=3#5 c=3#-2", where # gives a cost.
func request(domain, descriptors string) *rls.RateLimitRequest {
	r := &rls.RateLimitRequest{Domain: domain}
	for text := range strings.FieldsSeq(descriptors) {
		descriptor := &common.RateLimitDescriptor{}
		text, cost, hasCost := strings.Cut(text, "#")
		if hasCost {
			cost, descriptor.IsNegativeHits = strings.CutPrefix(cost, "-")
			n, _ := strconv.ParseUint(cost, 10, 64)
			descriptor.HitsAddend = wrapperspb.UInt64(n)
		}
		for entry := range strings.SplitSeq(text, ",") {
			key, value, _ := strings.Cut(entry, "=")
			descriptor.Entries = append(descriptor.Entries, &common.RateLimitDescriptor_Entry{Key: key, Value: value})
		}
		r.Descriptors = append(r.Descriptors, descriptor)
	}
	return r
}

func (f *fixture) send(r *rls.RateLimitRequest) *rls.RateLimitResponse {
	f.t.Helper()
	response, err := f.ShouldRateLimit(f.t.Context(), r)
	must(f.t, err)
	return response
}

// expect runs lines such as "a=1 b=2 -> OVER_LIMIT 3 over" on the first domain.
// After the overall code comes, for each descriptor, what is left, "over", or "-"
// for no limit.
func (f *fixture) expect(lines ...string) {
	f.t.Helper()
	for i, line := range lines {
		descriptors, want, _ := strings.Cut(line, " -> ")
		if got := summary(f.send(request(f.Config().Domains()[0], descriptors))); got != want {
			f.t.Errorf("call %d, %s: got %s, want %s", i+1, descriptors, got, want)
		}
	}
}

func summary(response *rls.RateLimitResponse) string {
	words := []string{response.OverallCode.String()}
	for _, status := range response.Statuses {
		switch {
		case status.Code == rls.RateLimitResponse_OVER_LIMIT:
			words = append(words, "over")
		case status.CurrentLimit == nil && status.LimitRemaining == 0:
			words = append(words, "-")
		default:
			words = append(words, fmt.Sprint(status.LimitRemaining))
		}
	}
	return strings.Join(words, " ")
}

func dialGRPC(t *testing.T, service *envoy.Service) (*grpc.ClientConn, *envoy.GRPCServer) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := envoy.NewGRPCServer(service, nil, 0)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() {
		conn.Close()
		must(t, server.Stop(context.Background()))
	})
	return conn, server
}

func serveHTTP(t *testing.T, service *envoy.Service) string {
	server := httptest.NewServer(service.Handler(func() bool { return true }))
	t.Cleanup(server.Close)
	return server.URL
}

func post(t *testing.T, url string, body []byte) (status int, answer []byte) {
	t.Helper()
	response, err := http.Post(url, "application/json", bytes.NewReader(body))
	must(t, err)
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, answer
}

func requestFromJSON(t *testing.T, text string) *rls.RateLimitRequest {
	t.Helper()
	var r rls.RateLimitRequest
	must(t, protojson.Unmarshal([]byte(text), &r))
	return &r
}

func responseFromJSON(t *testing.T, text []byte) *rls.RateLimitResponse {
	t.Helper()
	var r rls.RateLimitResponse
	must(t, protojson.Unmarshal(text, &r))
	return &r
}
