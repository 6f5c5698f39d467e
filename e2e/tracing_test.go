package e2e

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	spans "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/headgate/headgate/internal/testenv"
)

// An otlpReceiver takes spans over gRPC or HTTP.
type otlpReceiver struct {
	otlp.UnimplementedTraceServiceServer
	mu      sync.Mutex
	byTrace map[string]*spans.Span
	count   int
	all     strings.Builder
}

func (r *otlpReceiver) Export(_ context.Context, request *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all.WriteString(request.String())
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				r.byTrace[hex.EncodeToString(span.TraceId)] = span
				r.count++
			}
		}
	}
	return &otlp.ExportTraceServiceResponse{}, nil
}

func (r *otlpReceiver) ServeHTTP(w http.ResponseWriter, call *http.Request) {
	var request otlp.ExportTraceServiceRequest
	if body, _ := io.ReadAll(call.Body); call.URL.Path != "/v1/traces" || proto.Unmarshal(body, &request) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	_, _ = r.Export(call.Context(), &request)
}

// startReceiver points the nodes that start from now on at a new receiver.
func startReceiver(t *testing.T, protocol string) *otlpReceiver {
	r := &otlpReceiver{byTrace: map[string]*spans.Span{}}
	server := httptest.NewUnstartedServer(r)
	if protocol == "grpc" {
		overGRPC := grpc.NewServer()
		otlp.RegisterTraceServiceServer(overGRPC, r)
		go func() { _ = overGRPC.Serve(server.Listener) }()
		t.Cleanup(overGRPC.Stop)
	} else {
		server.Start()
		t.Cleanup(server.Close)
	}
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+server.Listener.Addr().String())
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	return r
}

func attributesOf(span *spans.Span) (text string) {
	for _, a := range span.GetAttributes() {
		text += a.Key + "=" + a.Value.GetStringValue()
		for _, item := range a.Value.GetArrayValue().GetValues() {
			text += item.GetStringValue() + ","
		}
		text += " "
	}
	return text
}

const tracedPolicy = `rules:
  - {name: api, match: {path: /canary}, key: bearer, rate: 1/hour}
  - {name: trial, match: {path: /canary}, key: ip, rate: 0/s, mode: shadow}
  - {name: paced, match: {path: /paced}, algorithm: leaky_bucket, rate: 1/s, queue: 5}`

func TestSpansArriveWithTheRightParent(t *testing.T) {
	traceID, parentID := func(i int) string { return fmt.Sprintf("%032x", i) }, func(i int) string { return fmt.Sprintf("%016x", 100+i) }
	parent := func(i int) string { return "00-" + traceID(i) + "-" + parentID(i) + "-01" }
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			receiver := startReceiver(t, protocol)
			app := startApplication(t, func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, r.Header["Traceparent"], r.Header["Tracestate"])
			})
			n, envoy := startEnvoyNode(t, tempFile(t, "shop.yaml", envoyUserLimit(1)), "--policy", tempFile(t, "policy.yaml", tracedPolicy), "--upstream", app.URL)

			joined := wantStatus(t, fetch("GET", n.url("listen", "/canary"), "", "Authorization", "Bearer canary", "Traceparent", parent(1), "Tracestate", "a=b"), 200).body
			wantStatus(t, fetch("GET", n.url("listen", "/canary"), "", "Authorization", "Bearer canary", "Traceparent", parent(2)), 429)
			wantStatus(t, fetch("POST", n.url("api", "/v1/check"), `{"rule": "api", "key": "canary"}`, "Traceparent", parent(3)), 429)
			wantStatus(t, fetch("GET", n.url("api", "/v1/auth"), "", "Traceparent", parent(4),
				"X-Forwarded-Method", "GET", "X-Forwarded-Host", "canary", "X-Forwarded-Uri", "/paced", "X-Forwarded-For", "192.0.2.1"), 200)
			wantStatus(t, fetch("POST", n.url("envoy-http", "/json"), envoyUserJSON, "Traceparent", parent(5)), 200)
			if _, err := rls.NewRateLimitServiceClient(envoy).ShouldRateLimit(metadata.AppendToOutgoingContext(t.Context(), "traceparent", parent(6)), envoyUser); err != nil {
				t.Fatal(err)
			}
			began := time.Now()
			fresh := wantStatus(t, fetch("GET", n.url("listen", "/paced"), ""), 200).body
			unsampled := wantStatus(t, fetch("GET", n.url("listen", "/"), "", "Traceparent", strings.TrimSuffix(parent(7), "1")+"0"), 200).body
			wantStatus(t, fetch("POST", n.url("api", "/v1/check"), `{"peek": true}`, "Traceparent", parent(8)), 200)
			n.stop(syscall.SIGTERM) // which sends what is waiting

			receiver.mu.Lock()
			defer receiver.mu.Unlock()
			for i, want := range []string{
				1: "outcome=admitted headgate.rule=api headgate.remaining= headgate.rules=api,trial, headgate.shadow_refused=trial,",
				2: "outcome=refused headgate.rule=api headgate.reason=over_limit",
				3: "outcome=refused headgate.rule=api",
				4: "outcome=admitted headgate.rule=paced",
				5: "outcome=admitted",
				6: "outcome=refused headgate.rule=shop.user",
			}[1:] {
				span := receiver.byTrace[traceID(i+1)]
				if hex.EncodeToString(span.GetParentSpanId()) != parentID(i+1) || span.Name != "headgate.decision" || !strings.Contains(attributesOf(span), want) {
					t.Errorf("call %d has the span %v, with %s", i+1, span, attributesOf(span))
				}
			}
			if want := fmt.Sprintf("[00-%s-%x-01] [a=b]", traceID(1), receiver.byTrace[traceID(1)].GetSpanId()); joined != want {
				t.Errorf("the upstream got %s, want %s", joined, want)
			}
			ids := strings.Split(fresh, "-")
			root := receiver.byTrace[ids[1]]
			if hex.EncodeToString(root.GetSpanId()) != ids[2] || len(root.ParentSpanId) > 0 || root.StartTimeUnixNano < uint64(began.Add(-time.Second).UnixNano()) {
				t.Errorf("a request with no trace gave the upstream %s, and has the span %v", fresh, root)
			}
			if receiver.count != 7 || !strings.Contains(unsampled, traceID(7)) {
				t.Errorf("%d spans, and an unsampled request gave the upstream %s", receiver.count, unsampled)
			}
			exported := receiver.all.String()
			if strings.Contains(exported, "canary") || strings.Contains(exported, "192.0.2.1") || !strings.Contains(exported, `"headgate"`) {
				t.Errorf("the spans hold part of a request, or lack the service's name: %s", exported)
			}
			for _, name := range regexp.MustCompile(`headgate\.\w+`).FindAllString(exported, -1) {
				wantText(t, testenv.Read(t, "docs/tracing.md"), "`"+name+"`")
			}
		})
	}
}

func TestACollectorThatNeverAnswersHoldsUpNoRequest(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+silent.Addr().String())
	// A request that waited for room in the queue would wait for an hour.
	for name, value := range map[string]string{"BSP_MAX_QUEUE_SIZE": "4", "BSP_MAX_EXPORT_BATCH_SIZE": "2", "BSP_EXPORT_TIMEOUT": "3600000", "EXPORTER_OTLP_TIMEOUT": "3600000"} {
		t.Setenv("OTEL_"+name, value)
	}
	n := startFleet(t, 1, "rules: [{name: a, rate: 1000/s}]")[0]
	if got := tally(200, 4, func(int) reply { return fetch("GET", n.url("listen", "/"), "") }); got[200] != 200 {
		t.Errorf("statuses %v", got)
	}
	if status := n.stop(syscall.SIGTERM); status != 0 || !strings.Contains(n.output(), "spans may be lost") {
		t.Errorf("exit status %d", status)
	}
}
