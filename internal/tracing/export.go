package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"

	"github.com/headgate/headgate/internal/logthrottle"
)

// flushTimeout is how long a collector can hold up the end of the process.
const flushTimeout = 2 * time.Second

// FromEnv returns a Tracer that exports as the OTEL_* variables say, or nil if they
// ask for no traces. It does not wait for the collector.
func FromEnv(ctx context.Context, version string, log *slog.Logger) (*Tracer, error) {
	if !isWanted(log) {
		return nil, nil
	}
	faults := logthrottle.New(log)
	otel.SetLogger(logr.FromSlogHandler(messagesOnly{faults.Handler()}))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { faults.Warn("OpenTelemetry reports a failure; spans may be lost", "error", err) }))

	protocol := cmp.Or(setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), setting("OTEL_EXPORTER_OTLP_PROTOCOL"), "http/protobuf")
	exporter, err := newExporter(ctx, protocol)
	if err != nil {
		return nil, err
	}
	service, err := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", "headgate"), attribute.String("service.version", version)), resource.WithFromEnv())
	if err != nil {
		otel.Handle(err) // the attributes that could be read still serve
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service))
	log.Info("exporting a span for each decision", "protocol", protocol)
	return &Tracer{provider, provider.Tracer("github.com/headgate/headgate"), autoprop.NewTextMapPropagator()}, nil
}

func setting(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// isWanted leaves tracing off unless a variable names the exporter or its endpoint.
func isWanted(log *slog.Logger) bool {
	switch exporter := setting("OTEL_TRACES_EXPORTER"); {
	case setting("OTEL_SDK_DISABLED") == "true", exporter == "none":
		return false
	case exporter == "":
		return setting("OTEL_EXPORTER_OTLP_ENDPOINT")+setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != ""
	case exporter != "otlp":
		log.Warn("OTEL_TRACES_EXPORTER may be otlp or none, so no spans are exported", "found", exporter)
		return false
	}
	return true
}

func newExporter(ctx context.Context, protocol string) (sdk.SpanExporter, error) {
	switch protocol {
	case "http/protobuf":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	}
	return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, found %q", protocol)
}

// Close sends the spans that are waiting, if the collector takes them soon. t may be nil.
func (t *Tracer) Close() {
	if t == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
}

// messagesOnly drops the values that the SDK logs, among which may be a
// collector's key from OTEL_EXPORTER_OTLP_HEADERS.
type messagesOnly struct{ slog.Handler }

func (messagesOnly) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (h messagesOnly) Handle(ctx context.Context, r slog.Record) error {
	return h.Handler.Handle(ctx, slog.NewRecord(r.Time, slog.LevelWarn, "OpenTelemetry cannot use a setting: "+r.Message, 0))
}
