package ratelimitenv

import (
	"net"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/headgate/headgate/internal/envoy"
)

func (t *translator) listeners() {
	t.set("api", "off")
	t.listen("envoy-http", "HOST", "PORT", "8080")
	t.listen("grpc", "GRPC_HOST", "GRPC_PORT", "8081")
	if t.isSet("GRPC_UDS") && !t.given("grpc") {
		t.stop("GRPC_UDS", "Headgate listens only on TCP, which others could reach; unset it, and set GRPC_HOST=127.0.0.1")
	}
	t.set("grpc-max-connection-age", t.duration("GRPC_MAX_CONNECTION_AGE"), "GRPC_MAX_CONNECTION_AGE")

	if !t.isOn("GRPC_SERVER_USE_TLS") {
		return
	}
	for _, name := range []string{"GRPC_SERVER_TLS_CERT", "GRPC_SERVER_TLS_KEY"} {
		if t.text(name, "") == "" {
			t.stop(name, "is required when GRPC_SERVER_USE_TLS is true")
		}
	}
	if t.isSet("GRPC_CLIENT_TLS_SAN") && !t.isSet("GRPC_CLIENT_TLS_CACERT") && !t.given("grpc-tls-client-ca") {
		t.stop("GRPC_CLIENT_TLS_SAN", "needs GRPC_CLIENT_TLS_CACERT, without which no client is asked for a certificate")
	}
	t.pass("GRPC_SERVER_TLS_CERT", "grpc-tls-cert")
	t.pass("GRPC_SERVER_TLS_KEY", "grpc-tls-key")
	t.pass("GRPC_CLIENT_TLS_CACERT", "grpc-tls-client-ca")
	t.pass("GRPC_CLIENT_TLS_SAN", "grpc-client-name")
	if t.isSet("GRPC_CLIENT_TLS_CACERT") && t.values["GRPC_CLIENT_TLS_CACERT"] == t.values["GRPC_SERVER_TLS_CA_CERT"] {
		t.read["GRPC_SERVER_TLS_CA_CERT"] = true
	}
}

func (t *translator) listen(flag, hostName, portName, standardPort string) {
	host, port := t.text(hostName, "0.0.0.0"), t.text(portName, standardPort)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		t.stop(portName, "must be a port number, not %q", port)
	}
	t.set(flag, net.JoinHostPort(strings.Trim(host, "[]"), port), hostName, portName)
}

// address reads HOST:PORT.
func (t *translator) address(name, standard string) string {
	address := strings.TrimPrefix(t.text(name, standard), "dns:///")
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		t.stop(name, "must be HOST:PORT, not %q", address)
	}
	return address
}

func (t *translator) config() {
	byXDS, startEmpty := t.choice("CONFIG_TYPE", "FILE", "GRPC_XDS_SOTW") != "FILE", t.isOn("FORCE_START_WITHOUT_INITIAL_CONFIG")
	dir := filepath.Join(t.text("RUNTIME_ROOT", "/srv/runtime_data/current"), t.text("RUNTIME_SUBDIRECTORY", ""), t.text("RUNTIME_APPDIRECTORY", "config"))
	t.isOn("RUNTIME_WATCH_ROOT") // edits and swapped links are both seen
	switch {
	case byXDS && t.given("envoy-config"):
		t.overridden("envoy-config", "CONFIG_TYPE")
		byXDS = false
	case byXDS:
		t.xds()
	case t.given("envoy-xds"):
		t.overridden("envoy-xds", "CONFIG_TYPE", "RUNTIME_ROOT")
	default:
		t.set("envoy-config", dir, "RUNTIME_ROOT", "RUNTIME_SUBDIRECTORY", "RUNTIME_APPDIRECTORY")
		if !t.isOn("RUNTIME_IGNOREDOTFILES") {
			t.note("RUNTIME_IGNOREDOTFILES", "names that start with a dot are always skipped")
		}
		if startEmpty {
			t.note("FORCE_START_WITHOUT_INITIAL_CONFIG", "a config directory that is missing or bad stops the start; an empty one does not")
		}
	}
	t.read["RUNTIME_IGNOREDOTFILES"] = true
	t.passSwitch("MERGE_DOMAIN_CONFIG", "envoy-merge-domains")
	if t.isOn("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED") {
		t.set("envoy-healthy", "with-domain", "HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED")
	} else if byXDS && !startEmpty {
		t.set("envoy-healthy", "with-config", "FORCE_START_WITHOUT_INITIAL_CONFIG")
	}
}

func (t *translator) xds() {
	t.set("envoy-xds", t.address("CONFIG_GRPC_XDS_SERVER_URL", "localhost:18000"), "CONFIG_GRPC_XDS_SERVER_URL")
	t.pass("CONFIG_GRPC_XDS_NODE_ID", "envoy-xds-node")
	t.passPairs("CONFIG_GRPC_XDS_NODE_METADATA", "=", "envoy-xds-metadata")
	t.passPairs("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", ":", "envoy-xds-headers")
	if t.isOn("CONFIG_GRPC_XDS_SERVER_USE_TLS") {
		t.set("envoy-xds-tls", "true", "CONFIG_GRPC_XDS_SERVER_USE_TLS")
		t.pass("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "envoy-xds-ca")
		t.pass("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "envoy-xds-cert")
		t.pass("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", "envoy-xds-key")
		t.pass("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "envoy-xds-server-name")
	}
}

// passPairs reads a list such as "a:1,b:2", whose values may be secrets.
func (t *translator) passPairs(name, separator, flag string) {
	var pairs []string
	for _, item := range splitList(t.secret(name)) {
		key, value, found := strings.Cut(item, separator)
		if !found || key == "" {
			t.stop(name, "must be like name%svalue,other%[1]svalue", separator)
			return
		}
		pairs = append(pairs, strings.TrimSpace(key)+"="+strings.TrimSpace(value))
	}
	t.set(flag, strings.Join(pairs, ","), name)
}

func splitList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func (t *translator) answers() {
	t.passSwitch("SHADOW_MODE", "envoy-shadow")
	t.passSwitch("QUOTA_MODE", "envoy-quota-mode")
	t.passSwitch("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", "envoy-free-refusals")
	t.passSwitch("RESPONSE_DYNAMIC_METADATA", "envoy-metadata")
	if t.isOn("LIMIT_RESPONSE_HEADERS_ENABLED") {
		t.headerNames("LIMIT_", "envoy-header-names")
	}
	if t.isOn("LIMIT_REQUEST_HEADERS_ENABLED") {
		t.headerNames("LIMIT_REQUEST_", "envoy-request-header-names")
	}

	const windows = "ignoring it would reset quotas on other days; unset it, and see period and timezone in Headgate's manual"
	for _, name := range []string{"USE_CALENDAR_MONTH_RATE_LIMIT", "USE_CALENDAR_YEAR_RATE_LIMIT"} {
		if t.isOn(name) {
			t.stop(name, windows)
		}
	}
	if !strings.EqualFold(t.text("WEEK_RATE_LIMIT_RESET_DAY", "Thursday"), "Thursday") {
		t.stop("WEEK_RATE_LIMIT_RESET_DAY", windows)
	}
}

func (t *translator) headerNames(prefix, flag string) {
	var variables, names []string
	for _, part := range []string{"Limit", "Remaining", "Reset"} {
		variable := prefix + strings.ToUpper(part) + "_HEADER"
		name := t.text(variable, "RateLimit-"+part)
		if !httpguts.ValidHeaderFieldName(name) {
			t.stop(variable, "%q cannot be the name of a header", name)
		}
		variables, names = append(variables, variable), append(names, name)
	}
	t.set(flag, strings.Join(names, ","), variables...)
}

func (t *translator) metrics() {
	if text := t.text("NEAR_LIMIT_RATIO", ""); text != "" {
		if ratio, err := strconv.ParseFloat(text, 64); err != nil || !(ratio > 0 && ratio <= 1) {
			t.stop("NEAR_LIMIT_RATIO", "must be above 0 and at most 1, not %q", text)
		}
		t.pass("NEAR_LIMIT_RATIO", "envoy-near-limit")
	}
	if t.isOn("DISABLE_STATS") {
		t.note("USE_PROMETHEUS", "DISABLE_STATS is true")
		return
	}
	if !t.isOn("USE_PROMETHEUS") {
		return
	}
	t.set("envoy-ratelimit-metrics", "true", "USE_PROMETHEUS")
	t.set("metrics", t.address("PROMETHEUS_ADDR", ":9090"), "PROMETHEUS_ADDR")
	t.pass("PROMETHEUS_PATH", "metrics-path")
	// Envoy Gateway mounts this file from a ConfigMap that is optional.
	if _, err := envoy.LoadStatMapping(t.text("PROMETHEUS_MAPPER_YAML", "")); err != nil {
		t.note("PROMETHEUS_MAPPER_YAML", "the metrics have their default names: "+err.Error())
	} else {
		t.pass("PROMETHEUS_MAPPER_YAML", "envoy-metrics-mapping")
	}
}

// otherLogLevels are those that Headgate has under another name.
var otherLogLevels = map[string]string{"warning": "warn", "trace": "debug", "fatal": "error", "panic": "error"}

func (t *translator) logs() {
	level := t.choice("LOG_LEVEL", "warn", "trace", "debug", "info", "warning", "error", "fatal", "panic")
	if other, ok := otherLogLevels[level]; ok {
		level = other
	}
	t.set("log-level", level, "LOG_LEVEL")
	t.set("log-format", t.choice("LOG_FORMAT", "text", "json"), "LOG_FORMAT")
}
