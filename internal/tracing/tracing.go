// Package tracing exports an OpenTelemetry span for each decision of the server.
package tracing

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/ops"
)

// A Tracer makes the spans. A nil Tracer is off, and adds nothing to a request.
type Tracer struct {
	provider   *sdk.TracerProvider
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
}

type headerKey struct{}

// Handler lets the decisions that next makes find the caller's trace in the request's
// headers. Each then puts its own span there, which is what a proxy passes on.
func (t *Tracer) Handler(next http.Handler) http.Handler {
	if t == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), headerKey{}, r.Header)))
	})
}

// Observers returns what an engine needs in order to report to t.
func (t *Tracer) Observers() []engine.Observer {
	if t == nil {
		return nil
	}
	return []engine.Observer{t.observe}
}

func (t *Tracer) observe(ctx context.Context, v *engine.Verdict) {
	var carrier propagation.TextMapCarrier = incomingMetadata{ctx}
	if header, overHTTP := ctx.Value(headerKey{}).(http.Header); overHTTP {
		carrier = propagation.HeaderCarrier(header)
	}
	ctx, span := t.tracer.Start(t.propagator.Extract(ctx, carrier), "headgate.decision", trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(v.Start()))
	if span.IsRecording() {
		span.SetAttributes(attributesOf(v)...)
		if v.Err != nil && v.Reason != engine.Canceled {
			span.SetStatus(codes.Error, "the store failed")
		}
	}
	span.End()
	t.propagator.Inject(ctx, carrier)
}

// attributesOf takes nothing from the request, so no key, address or path reaches a trace.
func attributesOf(v *engine.Verdict) []attribute.KeyValue {
	list := []attribute.KeyValue{attribute.String("headgate.outcome", v.Outcome().String())}
	add := func(when bool, a attribute.KeyValue) {
		if when {
			list = append(list, a)
		}
	}
	var applied, shadowRefused []string
	for i := range v.Rules {
		r := &v.Rules[i]
		if applied = append(applied, r.Rule.Name); r.Outcome() == ops.ShadowRefused {
			shadowRefused = append(shadowRefused, r.Rule.Name)
		}
	}
	add(v.Name != "", attribute.String("headgate.rule", v.Name))
	add(v.Reason != "", attribute.String("headgate.reason", v.Reason))
	add(v.Deciding != nil, attribute.Int64("headgate.remaining", v.Remaining))
	add(v.RetryAfter > 0, attribute.Int64("headgate.retry_after_ms", v.RetryAfter.Milliseconds()))
	add(v.Delay > 0, attribute.Int64("headgate.delay_ms", v.Delay.Milliseconds()))
	add(v.Degraded, attribute.Bool("headgate.degraded", true))
	add(applied != nil, attribute.StringSlice("headgate.rules", applied))
	add(shadowRefused != nil, attribute.StringSlice("headgate.shadow_refused", shadowRefused))
	if v.Policy != nil {
		list = append(list, attribute.String("headgate.policy_version", v.Policy.Version))
	}
	return list
}

// incomingMetadata reads a gRPC call's metadata. There is nobody to pass a context on to.
type incomingMetadata struct{ ctx context.Context }

func (m incomingMetadata) Get(key string) string {
	if values := metadata.ValueFromIncomingContext(m.ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (incomingMetadata) Set(string, string) {}
func (incomingMetadata) Keys() []string     { return nil }
