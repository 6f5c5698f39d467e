package ratelimitenv

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// translate takes variables and given flags with spaces between them.
func translate(environment, given string) (Translation, error) {
	return Translate(strings.Fields(environment), func(flag string) bool { return slices.Contains(strings.Fields(given), flag) })
}

func (t Translation) noted() string {
	var names []string
	for _, note := range t.Notes {
		names = append(names, note.Variable)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestTheDefaultsAreThoseOfEnvoyproxyRatelimit(t *testing.T) {
	got, err := translate("PATH=/bin REDIS_PORT=tcp://10.0.0.1:6379 REDIS_SERVICE_HOST=10.0.0.1 SHADOW_MODE=", "")
	want := "--api=off --envoy-http=0.0.0.0:8080 --grpc=0.0.0.0:8081 --envoy-config=" + filepath.FromSlash("/srv/runtime_data/current/config") + " --log-level=warn --log-format=text"
	if err != nil || got.String() != want || got.noted() != "REDIS_URL" {
		t.Errorf("got %s, with notes on %s and the error %v", got, got.noted(), err)
	}
}

func TestVariablesBecomeFlags(t *testing.T) {
	const xds = "CONFIG_TYPE=GRPC_XDS_SOTW "
	for environment, want := range map[string]string{
		"HOST=:: PORT=80 GRPC_HOST=127.0.0.1 GRPC_PORT=81 GRPC_MAX_CONNECTION_AGE=1h": "--envoy-http=[::]:80 --grpc=127.0.0.1:81 --grpc-max-connection-age=1h",
		"GRPC_SERVER_USE_TLS=True GRPC_SERVER_TLS_CERT=c GRPC_SERVER_TLS_KEY=k GRPC_CLIENT_TLS_CACERT=a GRPC_CLIENT_TLS_SAN=n GRPC_SERVER_TLS_CA_CERT=a": "" +
			"--grpc-tls-cert=c --grpc-tls-key=k --grpc-tls-client-ca=a --grpc-client-name=n",
		"RUNTIME_ROOT=data RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_WATCH_ROOT=false RUNTIME_IGNOREDOTFILES=true": "--envoy-config=" + filepath.Join("data", "ratelimit", "config"),
		xds: "--envoy-xds=localhost:18000 --envoy-healthy=with-config",
		xds + "CONFIG_GRPC_XDS_SERVER_URL=dns:///cp:1 CONFIG_GRPC_XDS_NODE_METADATA=a=1,b=x=y CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS=a:1,b:x:y": "" +
			"--envoy-xds=cp:1 --envoy-xds-metadata=a=1,b=x=y --envoy-xds-headers=a=1,b=x:y",
		xds + "CONFIG_GRPC_XDS_SERVER_USE_TLS=1 CONFIG_GRPC_XDS_SERVER_TLS_SAN=n":                       "--envoy-xds-tls=true --envoy-xds-server-name=n",
		"HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED=true MERGE_DOMAIN_CONFIG=true":                         "--envoy-healthy=with-domain --envoy-merge-domains=true",
		"SHADOW_MODE=true QUOTA_MODE=true RESPONSE_DYNAMIC_METADATA=true":                               "--envoy-shadow=true --envoy-quota-mode=true --envoy-metadata=true",
		"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true NEAR_LIMIT_RATIO=0.5":                             "--envoy-free-refusals=true --envoy-near-limit=0.5",
		"LIMIT_RESPONSE_HEADERS_ENABLED=true LIMIT_REMAINING_HEADER=X-Left":                             "--envoy-header-names=RateLimit-Limit,X-Left,RateLimit-Reset",
		"LIMIT_REQUEST_HEADERS_ENABLED=true LIMIT_REQUEST_RESET_HEADER=X-Reset":                         "--envoy-request-header-names=RateLimit-Limit,RateLimit-Remaining,X-Reset",
		"USE_PROMETHEUS=true PROMETHEUS_PATH=/stats PROMETHEUS_MAPPER_YAML=../envoy/statmapping.yaml":   "--envoy-ratelimit-metrics=true --metrics=:9090 --metrics-path=/stats --envoy-metrics-mapping=../envoy/statmapping.yaml",
		"LOG_LEVEL=WARNING LOG_FORMAT=JSON USE_STATSD=false REDIS_TIMEOUT=1s CACHE_KEY_PREFIX=staging_": "--log-level=warn --log-format=json --store-timeout=1s --redis-prefix=staging_headgate",
	} {
		got, err := translate("REDIS_URL=redis:6379 "+environment, "")
		for flag := range strings.FieldsSeq(want) {
			if err != nil || !slices.Contains(got.Flags, flag) || len(got.Notes) > 0 {
				t.Errorf("%s: want %s, got %q with the notes %v and the error %v", environment, flag, got.Flags, got.Notes, err)
			}
		}
	}
}

func TestTheRedisVariablesBecomeOneURL(t *testing.T) {
	passwordFile := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(passwordFile, []byte("\ufeffcanary\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for environment, want := range map[string]string{
		"REDIS_URL=redis.svc:6380 REDIS_SOCKET_TYPE=tcp":       "redis://redis.svc:6380",
		"REDIS_URL=[::1] REDIS_AUTH=canary@/?#,%":              "redis://:canary%40%2F%3F%23,%25@[::1]:6379",
		"REDIS_URL=r:1 REDIS_AUTH=me:canary:2":                 "redis://me:canary%3A2@r:1",
		"REDIS_URL=r:1 REDIS_AUTH_FILE=" + passwordFile:        "redis://:canary@r:1",
		"REDIS_URL=rediss://me:canary@r:1/2":                   "rediss://me:canary@r:1/2",
		"REDIS_URL=/run/redis.sock REDIS_AUTH=canary":          "unix://:canary@/run/redis.sock",
		"REDIS_URL=a:1,b:2, REDIS_TYPE=CLUSTER REDIS_TLS=1":    "rediss+cluster://a:1,b:2",
		"REDIS_URL=redis://:canary@a:1,b REDIS_TYPE=cluster":   "redis+cluster://:canary@a:1,b:6379",
		"REDIS_URL=main,redis://:canary@a REDIS_TYPE=sentinel": "redis+sentinel://a:26379/main?sentinel_password=canary",
		"REDIS_URL=main,a:1,b:2 REDIS_TYPE=sentinel REDIS_AUTH=canary REDIS_SENTINEL_AUTH=me:canary2": "" +
			"redis+sentinel://:canary@a:1,b:2/main?sentinel_password=canary2&sentinel_username=me",
		"REDIS_URL=r:1 REDIS_TLS=true REDIS_TLS_CACERT=/a REDIS_TLS_CLIENT_CERT=/c REDIS_TLS_CLIENT_KEY=/k REDIS_TLS_SKIP_HOSTNAME_VERIFICATION=true": "" +
			"rediss://r:1?ca_file=%2Fa&cert_file=%2Fc&key_file=%2Fk&skip_verify_name=true",
	} {
		got, err := translate(environment, "")
		if err != nil || !slices.Contains(got.Flags, "--redis="+want) || strings.Contains(got.String(), "canary") {
			t.Errorf("%s: want %s, got %q, shown as %s, and the error %v", environment, want, got.Flags, got, err)
		}
	}
}

func TestTheTracingVariablesBecomeOpenTelemetrys(t *testing.T) {
	got, err := translate("REDIS_URL=r:1 TRACING_ENABLED=true TRACING_EXPORTER_PROTOCOL=grpc TRACING_SAMPLING_RATE=0.6 TRACING_SERVICE_NAMESPACE=a,b "+
		"TRACING_SERVICE_INSTANCE_ID=pod OTEL_RESOURCE_ATTRIBUTES=team=c TRACING_SERVICE_NAME=ours OTEL_SERVICE_NAME=theirs", "")
	want := map[string]string{
		"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_PROPAGATORS": "tracecontext,b3,baggage",
		"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.6",
		"OTEL_RESOURCE_ATTRIBUTES": "service.namespace=a%2Cb,service.instance.id=pod,team=c",
	}
	if err != nil || !maps.Equal(got.Environment, want) || got.noted() != "TRACING_SERVICE_NAME" {
		t.Errorf("got %v, with the notes %v and the error %v", got.Environment, got.Notes, err)
	}
	if got, _ := translate("TRACING_ENABLED=false", ""); got.Environment["OTEL_TRACES_EXPORTER"] != "none" {
		t.Errorf("with tracing off, got %v", got.Environment)
	}
}

func TestAVariableWithNoEffectIsNamed(t *testing.T) {
	for variable := range strings.FieldsSeq(`USE_STATSD=true STATSD_HOST=h DEBUG_PORT=1 REDIS_POOL_SIZE=10 REDIS_PERSECOND=true REDIS_PERSECOND_URL=r:2
		LOCAL_CACHE_SIZE_IN_BYTES=100 GRPC_SERVER_TLS_CERT=c GRPC_SERVER_TLS_CA_CERT=a REDIS_TLS_CACERT=a CONFIG_GRPC_XDS_NODE_ID=n PROMETHEUS_ADDR=:1
		LIMIT_LIMIT_HEADER=X REDIS_SENTINEL_AUTH=canary RUNTIME_IGNOREDOTFILES=false FORCE_START_WITHOUT_INITIAL_CONFIG=true MEMCACHE_HOST_PORT=m:1
		REDIS_HEALTH_CHECK_ACTIVE_CONNECTION=true XDS_CLIENT_BACKOFF_MAX_INTERVAL=1s LIMIT_PER_UNIT_HEADERS_ENABLED=true`) {
		got, err := translate("REDIS_URL=r:1 "+variable, "")
		if name, _, _ := strings.Cut(variable, "="); err != nil || got.noted() != name {
			t.Errorf("%s: got the notes %v and the error %v", variable, got.Notes, err)
		}
	}
}

func TestWhatWouldBeUnsafeToIgnoreStopsTheStart(t *testing.T) {
	const xds, tls = "CONFIG_TYPE=GRPC_XDS_SOTW ", "GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT=c GRPC_SERVER_TLS_KEY=k "
	// The last variable is the one at fault.
	for _, environment := range []string{
		"BACKEND_TYPE=memcache", "REDIS_AWS_IAM_AUTH=true", "GRPC_UDS=/run/ratelimit.sock", tls + "GRPC_CLIENT_TLS_SAN=n", tls + "GRPC_SERVER_TLS_KEY=",
		"USE_CALENDAR_YEAR_RATE_LIMIT=true", "WEEK_RATE_LIMIT_RESET_DAY=Sunday", "REDIS_TLS=true REDIS_TLS_SKIP_HOSTNAME_VERIFICATION=true",
		"SHADOW_MODE=yes", "PORT=http", "GRPC_PORT=65536", "CONFIG_TYPE=GRPC_XDS_DELTA", "LOG_LEVEL=loud", "REDIS_TIMEOUT=10", "NEAR_LIMIT_RATIO=80",
		"REDIS_TYPE=ring", "REDIS_URL=a:1,b:2", "REDIS_TYPE=cluster REDIS_URL=,", "REDIS_URL=http://:canary@r", "REDIS_URL=redis://:canary%@r",
		"REDIS_TYPE=sentinel REDIS_URL=a:1", "REDIS_URL=/run/redis.sock REDIS_TLS=true", "REDIS_AUTH_FILE=absent", "CACHE_KEY_PREFIX={a}",
		xds + "CONFIG_GRPC_XDS_SERVER_URL=cp", xds + "CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS=canary",
		"LIMIT_RESPONSE_HEADERS_ENABLED=true LIMIT_LIMIT_HEADER=a,b", "USE_PROMETHEUS=true PROMETHEUS_ADDR=9090",
		"TRACING_ENABLED=true TRACING_SAMPLING_RATE=half",
	} {
		variables := strings.Fields(environment)
		name, _, _ := strings.Cut(variables[len(variables)-1], "=")
		if _, err := translate("REDIS_URL=r:1 "+environment, ""); err == nil || !strings.HasPrefix(err.Error(), name+": ") || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s: got %v", environment, err)
		}
	}
}

func TestHeadgatesOwnSettingsWin(t *testing.T) {
	got, err := translate("BACKEND_TYPE=memcache REDIS_URL=r:1 REDIS_TLS=true LOG_LEVEL=info CONFIG_TYPE=GRPC_XDS_SOTW", "postgres-file log-level api envoy-config")
	if want := "--envoy-http=0.0.0.0:8080 --grpc=0.0.0.0:8081 --log-format=text"; err != nil || got.String() != want {
		t.Errorf("got %s and the error %v", got, err)
	}
	if want := "BACKEND_TYPE CONFIG_TYPE LOG_LEVEL REDIS_TLS REDIS_URL"; got.noted() != want {
		t.Errorf("got notes on %s, want %s", got.noted(), want)
	}
}

func TestEveryVariableInTheManualIsReadOrNamed(t *testing.T) {
	_, settings, _ := strings.Cut(testenv.Read(t, "docs/envoy-migration.md"), "## Settings")
	settings, _, _ = strings.Cut(settings, "## Metrics")
	baseline, _ := translate("REDIS_URL=r:1", "")
	variables := regexp.MustCompile("`([A-Z][A-Z_]+)`").FindAllStringSubmatch(settings, -1)
	if len(variables) == 0 {
		t.Fatal("the page has no variables under Settings")
	}
	for _, match := range variables {
		got, err := translate("REDIS_URL=r:1 "+match[1]+"=7", "")
		if err == nil && len(got.Notes) == 0 && slices.Equal(got.Flags, baseline.Flags) && !strings.HasPrefix(match[1], "HEADGATE_") {
			t.Errorf("%s is passed over in silence", match[1])
		}
	}
}

func FuzzRedisURL(f *testing.F) {
	f.Add("main,a:1,redis://:p@b", "sentinel", "me:p")
	f.Add("/run/redis.sock", "single", "")
	f.Fuzz(func(t *testing.T, address, kind, auth string) {
		got, err := Translate([]string{"REDIS_URL=" + address, "REDIS_TYPE=" + kind, "REDIS_AUTH=" + auth}, func(string) bool { return false })
		if err == nil && !strings.Contains(got.String(), "--redis=(hidden)") && !strings.Contains(got.noted(), "REDIS_URL") {
			t.Errorf("REDIS_URL was passed over in silence: %s", got)
		}
	})
}
