package ratelimitenv

import (
	"math"
	"net/url"
	"strconv"
	"strings"
)

func (t *translator) tracing() {
	t.Environment = map[string]string{}
	if !t.isOn("TRACING_ENABLED") {
		if t.isSet("TRACING_ENABLED") {
			t.export("OTEL_TRACES_EXPORTER", "none", "TRACING_ENABLED")
		}
		return
	}
	rate, err := strconv.ParseFloat(t.text("TRACING_SAMPLING_RATE", "1"), 64)
	if err != nil || math.IsNaN(rate) {
		t.stop("TRACING_SAMPLING_RATE", "must be a number from 0 to 1, not %q", t.values["TRACING_SAMPLING_RATE"])
	}
	protocol := t.choice("TRACING_EXPORTER_PROTOCOL", "http", "grpc")
	t.export("OTEL_TRACES_EXPORTER", "otlp", "TRACING_ENABLED")
	t.export("OTEL_EXPORTER_OTLP_PROTOCOL", strings.Replace(protocol, "http", "http/protobuf", 1), "TRACING_EXPORTER_PROTOCOL")
	t.export("OTEL_SERVICE_NAME", t.text("TRACING_SERVICE_NAME", "RateLimit"), "TRACING_SERVICE_NAME")
	t.export("OTEL_PROPAGATORS", "tracecontext,b3,baggage", "")
	if t.export("OTEL_TRACES_SAMPLER", "parentbased_traceidratio", "TRACING_SAMPLING_RATE") {
		t.export("OTEL_TRACES_SAMPLER_ARG", strconv.FormatFloat(min(max(rate, 0), 1), 'f', -1, 64), "TRACING_SAMPLING_RATE")
	}

	// Of two attributes with one name, the later counts.
	var attributes []string
	for _, pair := range [][2]string{{"service.namespace", "TRACING_SERVICE_NAMESPACE"}, {"service.instance.id", "TRACING_SERVICE_INSTANCE_ID"}} {
		if value := t.text(pair[1], ""); value != "" {
			attributes = append(attributes, pair[0]+"="+url.PathEscape(value))
		}
	}
	t.Environment["OTEL_RESOURCE_ATTRIBUTES"] = strings.Join(append(attributes, splitList(t.values["OTEL_RESOURCE_ATTRIBUTES"])...), ",")
}

// export sets one of OpenTelemetry's variables, unless the user has. from is the variable behind it.
func (t *translator) export(name, value, from string) (done bool) {
	if !t.isSet(name) {
		t.Environment[name] = value
		return true
	}
	if t.values[name] != value {
		t.note(from, name+" is set, and wins")
	}
	return false
}
