package tracing

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

func TestWhichVariablesTurnItOn(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 "
	for settings, want := range map[string]string{
		"":                                       "off",
		"OTEL_SERVICE_NAME=a":                    "off",
		endpoint:                                 "on http/protobuf",
		endpoint + "OTEL_SDK_DISABLED=TRUE":      "off",
		endpoint + "OTEL_TRACES_EXPORTER=none":   "off",
		endpoint + "OTEL_TRACES_EXPORTER=zipkin": "off may be otlp or none",
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=http/json":                                         "off must be http/protobuf or grpc",
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=http/json OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc": "on grpc",
		endpoint + "OTEL_EXPORTER_OTLP_HEADERS=key=canary%zz":                                      "on cannot use a setting",
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:1/spans":                              "on",
	} {
		t.Run(settings, func(t *testing.T) {
			for setting := range strings.FieldsSeq(settings) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			var log strings.Builder
			tracer, err := FromEnv(t.Context(), "v1", slog.New(slog.NewTextHandler(&log, nil)))
			if tracer.Close(); err != nil {
				log.WriteString(err.Error())
			}
			state, text, _ := strings.Cut(want, " ")
			if (tracer != nil) != (state == "on") || !strings.Contains(log.String(), text) || strings.Contains(log.String(), "canary") {
				t.Errorf("on is %v, want %s; %s", tracer != nil, want, &log)
			}
		})
	}
}

func TestOffItAddsNothing(t *testing.T) {
	var off *Tracer
	if mux := http.NewServeMux(); off.Handler(mux) != mux || off.Observers() != nil {
		t.Error("a nil Tracer has a part in requests")
	}
}

func TestTheManualsHookJoinsTheRequestsTrace(t *testing.T) {
	testenv.Quotes(t, "docs/tracing.md", "go", "internal/tracing/tracing_test.go")
	spans := tracetest.NewSpanRecorder()
	tracer, p, limiter := sdk.NewTracerProvider(sdk.WithSpanProcessor(spans)).Tracer("test"), policy.Default(), headgate.New(headgate.Config{})
	defer limiter.Close()
	p.OnDecision(func(ctx context.Context, d policy.Decision) {
		_, span := tracer.Start(ctx, "headgate.decision", trace.WithTimestamp(d.Start))
		span.SetAttributes(attribute.String("headgate.rule", d.Rule), attribute.Bool("headgate.allowed", d.Allowed))
		span.End()
	})
	ctx, request := tracer.Start(t.Context(), "request")
	httplimit.Policy(limiter, p)(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	if ended := spans.Ended(); len(ended) != 1 || !ended[0].Parent().Equal(request.SpanContext()) || ended[0].Attributes()[0].Value.AsString() != "default" {
		t.Errorf("spans: %+v", ended)
	}
}
