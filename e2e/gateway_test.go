package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/internal/xdstest"
)

// startRatelimit runs the binary under the name ratelimit, with no arguments and no
// variables but these. Of two with one name, the later counts.
func startRatelimit(t *testing.T, variables ...string) *node {
	t.Helper()
	link := filepath.Join(t.TempDir(), "ratelimit")
	if err := os.Symlink(binary, link); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(link)
	// The image sets the first. The second keeps a busy machine from passing for an outage.
	cmd.Env = append([]string{"HEADGATE_LISTEN=:8080", "REDIS_TIMEOUT=20s", "HOST=127.0.0.1", "PORT=0", "GRPC_HOST=127.0.0.1", "GRPC_PORT=0", "LOG_LEVEL=info"}, variables...)
	n := &node{process: startProcess(t, cmd), addrs: map[string]string{}}
	eventually(t, "ratelimit is ready", func() bool { return strings.Contains(n.output(), "msg=ready") })
	for _, match := range regexp.MustCompile(`listener=(\S+) address=(\S+)`).FindAllStringSubmatch(n.output(), -1) {
		n.addrs[match[1]] = match[2]
	}
	return n
}

// gatewayEnvironment is what Envoy Gateway gives its rate limit pods, with every
// address on loopback and the Secret in certs.
func gatewayEnvironment(certs string, xds *xdstest.Server, redisAddr string) []string {
	return []string{
		"RUNTIME_ROOT=/data", "RUNTIME_SUBDIRECTORY=ratelimit", "RUNTIME_IGNOREDOTFILES=true", "RUNTIME_WATCH_ROOT=false",
		"LOG_LEVEL=info", "USE_STATSD=false", "FORCE_START_WITHOUT_INITIAL_CONFIG=true",
		"CONFIG_TYPE=GRPC_XDS_SOTW", "CONFIG_GRPC_XDS_SERVER_URL=" + xds.Addr, "CONFIG_GRPC_XDS_NODE_ID=envoy-ratelimit",
		"GRPC_SERVER_USE_TLS=true", "GRPC_SERVER_TLS_CERT=" + certs + "/tls.crt", "GRPC_SERVER_TLS_KEY=" + certs + "/tls.key", "GRPC_SERVER_TLS_CA_CERT=" + certs + "/ca.crt",
		"CONFIG_GRPC_XDS_SERVER_USE_TLS=true", "CONFIG_GRPC_XDS_SERVER_TLS_CACERT=" + certs + "/ca.crt",
		"CONFIG_GRPC_XDS_CLIENT_TLS_CERT=" + certs + "/tls.crt", "CONFIG_GRPC_XDS_CLIENT_TLS_KEY=" + certs + "/tls.key",
		"REDIS_SOCKET_TYPE=tcp", "REDIS_URL=" + redisAddr,
		"USE_PROMETHEUS=true", "PROMETHEUS_ADDR=127.0.0.1:0", "PROMETHEUS_MAPPER_YAML=" + certs + "/conf.yaml",
		// In a cluster this is the host of the server's URL.
		"CONFIG_GRPC_XDS_SERVER_TLS_SAN=envoy-gateway",
	}
}

const gatewayDomain, gatewayRoute = "default/eg/http", "httproute/default/shop/rule/0/match/0/*"

// gatewayConfig is what Envoy Gateway makes of a BackendTrafficPolicy with some
// rules, each of which counts by the value of a header.
func gatewayConfig(rules int, limit string) string {
	descriptors := make([]string, rules)
	for i := range descriptors {
		descriptors[i] = fmt.Sprintf(`{"key": "rule-%d-match-0", "rate_limit": {%s}}`, i, limit)
	}
	return fmt.Sprintf(`{"name": %q, "domain": %[1]q, "descriptors": [{"key": %q, "value": %[2]q, "descriptors": [%s]}]}`, gatewayDomain, gatewayRoute, strings.Join(descriptors, ","))
}

func perYear(n int) string { return fmt.Sprintf(`"unit": "YEAR", "requests_per_unit": %d`, n) }

// An envoyClient calls a rate limit service as one of Envoy Gateway's proxies does.
type envoyClient struct {
	t *testing.T
	rls.RateLimitServiceClient
}

func dialAsEnvoy(t *testing.T, n *node, config *tls.Config) envoyClient {
	conn, err := grpc.NewClient(n.addrs["grpc"], grpc.WithTransportCredentials(credentials.NewTLS(config)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return envoyClient{t, rls.NewRateLimitServiceClient(conn)}
}

func (c envoyClient) ask(rules int) (*rls.RateLimitResponse, error) {
	request := &rls.RateLimitRequest{Domain: gatewayDomain}
	for i := range rules {
		request.Descriptors = append(request.Descriptors, &common.RateLimitDescriptor{Entries: []*common.RateLimitDescriptor_Entry{
			{Key: gatewayRoute, Value: gatewayRoute}, {Key: fmt.Sprintf("rule-%d-match-0", i), Value: "canary-123"},
		}})
	}
	return c.ShouldRateLimit(c.t.Context(), request)
}

// want expects a code, and what is left of which limit under the last rule, as in "OK 1/2".
func (c envoyClient) want(rules int, want string) *rls.RateLimitResponse {
	c.t.Helper()
	response, err := c.ask(rules)
	if err != nil {
		c.t.Fatal(err)
	}
	last := response.Statuses[rules-1]
	if got := fmt.Sprintf("%v %d/%d", response.OverallCode, last.LimitRemaining, last.CurrentLimit.GetRequestsPerUnit()); got != want {
		c.t.Fatalf("got %s, want %s", got, want)
	}
	return response
}

func TestItTakesThePlaceOfEnvoyGatewaysRateLimitService(t *testing.T) {
	t.Parallel()
	ca, certs, redis := newGatewayCA(t), t.TempDir(), redistest.Start(t)
	ca.mountSecret(certs)
	controller := ca.controllerTLS()
	xds := xdstest.New(t, controller)
	// The controller's mapping of metrics has this form. What it does not mention keeps its whole name.
	ca.must(os.WriteFile(certs+"/conf.yaml", []byte(`mappings:
  - {match: "ratelimit.service.rate_limit.*.*.*.total_hits", name: ratelimit_service_rate_limit_total_hits, timer_type: histogram, labels: {domain: $1, key1: $2, key2: $3}}
  - {match: "ratelimit.service.rate_limit.*.*.*.over_limit", name: ratelimit_service_rate_limit_over_limit, timer_type: histogram, labels: {domain: $1, key1: $2, key2: $3}}
  - {match: "ratelimit.service.rate_limit.*.*.*.*", name: dropped, action: drop, match_metric_type: counter}`), 0o600))
	pod := startRatelimit(t, append(gatewayEnvironment(certs, xds, redis.Addr), "LOG_LEVEL=debug")...)
	envoy := dialAsEnvoy(t, pod, ca.envoyTLS(ca.issueForPod()))
	healthy := func() { wantStatus(t, fetch(http.MethodGet, pod.url("envoy-http", "/healthcheck"), ""), http.StatusOK) }

	t.Log("the pod starts before the controller")
	healthy()
	if _, err := envoy.ask(1); status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "no rate limit config") {
		t.Errorf("with no config, got %v", err)
	}
	xds.Set("1", gatewayConfig(1, perYear(2)))
	xds.Start()
	xds.AwaitACK("1")
	envoy.want(1, "OK 1/2")
	envoy.want(1, "OK 0/2")
	envoy.want(1, "OVER_LIMIT 0/2")

	t.Log("the policy changes, and then breaks")
	xds.Set("2", gatewayConfig(256, perYear(10)))
	xds.AwaitACK("2")
	envoy.want(256, "OK 9/10")
	xds.Set("3", gatewayConfig(1, `"requests_per_unit": 1000`))
	if reason := xds.AwaitNACK("2"); !strings.Contains(reason, "rule-0-match-0: unit: is required") {
		t.Errorf("the NACK says %q", reason)
	}
	envoy.want(1, "OK 5/10")

	t.Log("the controller stops, and returns with new certificates")
	xds.Stop()
	eventually(t, "the pod notices", func() bool {
		return strings.Contains(fetch(http.MethodGet, pod.url("metrics", "/metrics"), "").body, "headgate_envoy_xds_connected 0")
	})
	healthy()
	envoy.want(1, "OK 4/10")
	ca = newGatewayCA(t)
	ca.mountSecret(certs)
	renewed := ca.controllerTLS()
	controller.Certificates, controller.ClientCAs = renewed.Certificates, renewed.ClientCAs
	xds.Set("2", gatewayConfig(1, perYear(20)))
	xds.Start()
	xds.AwaitACK("2")
	eventually(t, "the pod serves the new certificate", func() bool {
		conn, err := tls.Dial("tcp", pod.addrs["grpc"], ca.envoyTLS())
		return err == nil && conn.Close() == nil
	})
	dialAsEnvoy(t, pod, ca.envoyTLS()).want(1, "OK 13/20")

	t.Log("a second pod shares the counts")
	second := startRatelimit(t, gatewayEnvironment(certs, xds, redis.Addr)...)
	eventually(t, "it has the config", func() bool { return strings.Contains(second.output(), "Envoy config loaded") })
	dialAsEnvoy(t, second, ca.envoyTLS()).want(1, "OK 12/20")

	page := fetch(http.MethodGet, pod.url("metrics", "/metrics"), "").body
	labels := fmt.Sprintf(`{domain=%q,key1=%q,key2="rule-0-match-0"}`, gatewayDomain, gatewayRoute+"_"+gatewayRoute)
	for _, line := range []string{
		"ratelimit_service_rate_limit_total_hits" + labels + " 7", "ratelimit_service_rate_limit_over_limit" + labels + " 1",
		"ratelimit_service_config_load_success 3", "ratelimit_service_config_load_error 1", "headgate_envoy_degraded_calls_total 0",
	} {
		if !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("the metrics lack %s", line)
		}
	}
	var named []string
	for _, match := range regexp.MustCompile(`variable=(\w+)`).FindAllStringSubmatch(pod.output(), -1) {
		named = append(named, match[1])
	}
	if want := []string{"GRPC_SERVER_TLS_CA_CERT"}; !slices.Equal(named, want) {
		t.Errorf("the log names the variables %q, want %q", named, want)
	}
	if status := pod.stop(syscall.SIGTERM); status != 0 {
		t.Errorf("exit status %d", status)
	}
	wantText(t, pod.output(), "msg=refused")
	if strings.Contains(page+pod.output(), "canary") || len(pod.addrs) != 3 {
		t.Errorf("a descriptor's value is shown, or there are other listeners than three: %v", pod.addrs)
	}
}

func TestRatelimitChecksCertificatesInBothDirections(t *testing.T) {
	t.Parallel()
	ca, certs := newGatewayCA(t), t.TempDir()
	ca.mountSecret(certs)
	xds := xdstest.New(t, ca.controllerTLS())
	xds.Set("1", gatewayConfig(1, perYear(2)))
	xds.Start()
	environment := gatewayEnvironment(certs, xds, "")

	misled := startRatelimit(t, slices.Concat(environment, []string{"CONFIG_GRPC_XDS_SERVER_TLS_SAN=other", "FORCE_START_WITHOUT_INITIAL_CONFIG=false"})...)
	eventually(t, "the log gives the reason", func() bool { return strings.Contains(misled.output(), "not other") })
	wantStatus(t, fetch(http.MethodGet, misled.url("envoy-http", "/healthcheck"), ""), http.StatusServiceUnavailable)
	wantStatus(t, fetch(http.MethodGet, misled.url("metrics", "/readyz"), ""), http.StatusServiceUnavailable)

	pod := startRatelimit(t, slices.Concat(environment, []string{"GRPC_CLIENT_TLS_CACERT=" + certs + "/ca.crt", "GRPC_CLIENT_TLS_SAN=envoy." + gatewayNamespace})...)
	xds.AwaitACK("1")
	for name, config := range map[string]*tls.Config{"no certificate": ca.envoyTLS(), "another name": ca.envoyTLS(ca.issue("other", "other"))} {
		if _, err := dialAsEnvoy(t, pod, config).ask(1); err == nil {
			t.Errorf("a client with %s was answered", name)
		}
	}
	dialAsEnvoy(t, pod, ca.envoyTLS(ca.issueForPod())).want(1, "OK 1/2")
}

func TestRatelimitTracesAsItsVariablesSay(t *testing.T) {
	const trace = "0000000000000000000000000000000a"
	receiver := startReceiver(t, "grpc")
	pod := startRatelimit(t, "HEADGATE_ENVOY_CONFIG="+tempFile(t, "shop.yaml", envoyUserLimit(5)), "OTEL_EXPORTER_OTLP_ENDPOINT="+os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT"),
		"TRACING_ENABLED=true", "TRACING_EXPORTER_PROTOCOL=grpc", "TRACING_SAMPLING_RATE=0", "TRACING_SERVICE_NAME=envoy-ratelimit", "TRACING_SERVICE_NAMESPACE="+gatewayNamespace)
	wantStatus(t, fetch(http.MethodPost, pod.url("envoy-http", "/json"), envoyUserJSON), http.StatusOK)
	wantStatus(t, fetch(http.MethodPost, pod.url("envoy-http", "/json"), envoyUserJSON, "B3", trace+"-000000000000000b-1"), http.StatusOK)
	pod.stop(syscall.SIGTERM) // which sends what is waiting

	receiver.mu.Lock()
	defer receiver.mu.Unlock()
	if all := receiver.all.String(); receiver.count != 1 || receiver.byTrace[trace] == nil || !strings.Contains(all, `"envoy-ratelimit"`) || !strings.Contains(all, gatewayNamespace) {
		t.Errorf("want only the span whose parent is sampled, under the service's name; got %s", all)
	}
}

func TestRatelimitReachesEachKindOfStore(t *testing.T) {
	t.Parallel()
	const password = "canary@/:,% x"
	for name, variables := range map[string]func(*testing.T) []string{
		"Sentinel": func(t *testing.T) []string {
			group := redistest.StartSentinel(t)
			return []string{"REDIS_TYPE=SENTINEL", "REDIS_URL=" + redistest.PrimaryName + "," + group.Sentinels[0].Addr + "," + group.Sentinels[1].Addr}
		},
		"Cluster": func(t *testing.T) []string {
			return []string{"REDIS_TYPE=cluster", "REDIS_URL=" + strings.Join(redistest.StartCluster(t).Addrs(), ",")}
		},
		"a socket and an ACL": func(t *testing.T) []string {
			socket := filepath.Join(t.TempDir(), "s")
			redis := redistest.Start(t, "unixsocket "+socket)
			redis.Do("acl", "setuser", "me", "on", ">"+password, "~staging_*", "+@all")
			redis.Do("acl", "setuser", "default", "resetkeys")
			return []string{"REDIS_URL=" + socket, "REDIS_AUTH=me:" + password, "CACHE_KEY_PREFIX=staging_"}
		},
		"mutual TLS": func(t *testing.T) []string {
			cert, key := redistest.SelfSigned(t, "127.0.0.1")
			addr := testenv.FreeAddr(t)
			_, port, _ := net.SplitHostPort(addr)
			redistest.Start(t, "tls-port "+port, "tls-cert-file "+cert, "tls-key-file "+key, "tls-ca-cert-file "+cert)
			return []string{"REDIS_URL=" + addr, "REDIS_TLS=true", "REDIS_TLS_CACERT=" + cert, "REDIS_TLS_CLIENT_CERT=" + cert, "REDIS_TLS_CLIENT_KEY=" + key}
		},
		"PostgreSQL": func(t *testing.T) []string {
			return []string{"REDIS_URL=" + testenv.FreeAddr(t), "HEADGATE_POSTGRES=" + pgtest.Start(t).URL()}
		},
	} {
		t.Run(name, func(t *testing.T) {
			// This is the environment of Istio's sample, which mounts a ConfigMap.
			dir := filepath.Dir(tempFile(t, "shop.yaml", envoyUserLimit(1)))
			environment := append(variables(t), "RUNTIME_ROOT="+filepath.Dir(dir), "RUNTIME_APPDIRECTORY="+filepath.Base(dir), "RUNTIME_WATCH_ROOT=false", "USE_STATSD=false")
			for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
				pod := startRatelimit(t, environment...)
				wantStatus(t, fetch(http.MethodPost, pod.url("envoy-http", "/json"), envoyUserJSON), want)
				if strings.Contains(pod.output(), "canary") {
					t.Error("the log holds a secret")
				}
			}
		})
	}
}
