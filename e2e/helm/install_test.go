//go:build linux

package helm

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	route "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	filter "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/anypb"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/internal/tlsfiles"
	"github.com/headgate/headgate/internal/xdstest"
)

// everything turns on each part of the chart that can be on at once.
const everything = `
policy: "{version: 1, rules: [{name: a, key: ip, rate: 1/day, burst: 2}]}"
policyFiles: {notes.txt: "a: b"}
proxy: {service: {type: LoadBalancer, externalTrafficPolicy: Local, annotations: {a: "true"}}}
api: {enabled: true, token: {secret: headgate}}
admin: {enabled: true, token: {secret: headgate}}
envoy:
  enabled: true
  ratelimitMetrics: true
  config: {d.yaml: "{domain: d, descriptors: [{key: user, rate_limit: {unit: year, requests_per_unit: 5}}]}"}
store: {redis: {secret: headgate}, hashKey: {secret: headgate}}
drain: {delaySeconds: 600}
autoscaling: {enabled: true}
podDisruptionBudget: {maxUnavailable: 25%}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
alerts: {enabled: true}
dashboard: {enabled: true}
podLabels: {team: "1"}
podAnnotations: {a: b}
imagePullSecrets: [{name: pull}]
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
extraArgs: [--client-timeout=2m]
extraEnv: [{name: GOMAXPROCS, value: "2"}]
extraVolumes: [{name: more, secret: {secretName: headgate}}]
extraVolumeMounts: [{name: more, mountPath: /more}]
`

func TestTheChartInAnAPIServer(t *testing.T) {
	program, c := build(t), startCluster(t)
	for name, test := range map[string]func(*namespace, string){"upgrades": upgrades, "manual": manual, "xds": xdsAndPostgres, "istio": istio} {
		t.Run(name, func(t *testing.T) { test(c.namespace(t, name), program) })
	}
}

// upgrades goes from the defaults to everything, and back.
func upgrades(n *namespace, program string) {
	t := n.t
	if notes := n.helm("install", "headgate", chart); !strings.Contains(notes, "no shared store") {
		t.Errorf("the notes say:\n%s", notes)
	}
	first := n.run(program)
	first.want(first.behind("headgate-proxy", 80), "", "", slices.Repeat([]int{200}, 10)...)

	// The packaged chart has the alerts and the dashboard in place of the links to them.
	dir, redis := t.TempDir(), redistest.Start(t)
	n.helm("package", chart, "--destination", dir, "--version=1.0.0")
	n.secret("headgate", map[string]string{"redis-url": redis.URL(), "api-token": "api", "admin-token": "admin", "hash-key": "k"})
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) }))
	defer upstream.Close()
	upgrade := []string{"upgrade", "headgate", dir + "/headgate-1.0.0.tgz", "--values", write(t, dir+"/values.yaml", everything), "--set=proxy.upstream=" + upstream.URL}
	n.helm(upgrade...)
	a, b := n.run(program), n.run(program)
	a.want(a.behind("headgate-proxy", 80), "", "", 202)
	b.want(b.behind("headgate-proxy", 80), "", "", 202, 429)
	a.want(a.behind("headgate", 8081)+"/v1/check", "", "{}", 401)
	a.want(a.behind("headgate", 8081)+"/v1/check", "api", "{}", 200)
	for i, p := range []*pod{a, b} {
		if left := askEnvoyService(p, insecure.NewCredentials(), "d", "user").LimitRemaining; int(left) != 4-i {
			t.Errorf("call %d leaves %d of 5", i+1, left)
		}
	}
	if ports := get[corev1.Service](n, "v1", "services/headgate-proxy").Spec.Ports; len(ports) != 1 {
		t.Errorf("the load balancer opens %v", ports)
	}
	a.wantSelectedBy(get[policyv1.PodDisruptionBudget](n, "policy/v1", "poddisruptionbudgets/headgate").Spec.Selector.MatchLabels)
	scaled := get[autoscalingv2.HorizontalPodAutoscaler](n, "autoscaling/v2", "horizontalpodautoscalers/headgate").Spec.ScaleTargetRef
	generation := get[appsv1.Deployment](n, scaled.APIVersion, "deployments/"+scaled.Name).Generation
	wantMonitoring(a)

	// A new policy reaches the pods that run, and replaces none.
	n.helm(append(upgrade, "--set-file=policy="+write(t, dir+"/policy.yaml", "version: 1\r\nrules: [{name: b, key: ip, rate: 1/day, burst: 1}]\r\n"))...)
	if now := get[appsv1.Deployment](n, "apps/v1", "deployments/headgate").Generation; now != generation {
		t.Errorf("the Deployment went from generation %d to %d", generation, now)
	}
	a.syncVolumes()
	testenv.Await(t, "a reload", func() bool { return strings.Contains(a.metrics(), `headgate_policy_reloads_total{result="success"} 1`) })

	// A pod that is told to stop turns unready, and goes on serving.
	must(t, a.Process.Signal(syscall.SIGTERM))
	testenv.Await(t, "it to be unready", func() bool { return a.probe(a.template.Spec.Containers[0].ReadinessProbe) == 503 })
	a.want(a.behind("headgate-proxy", 80), "", "", 202, 429)
	if grace := *a.template.Spec.TerminationGracePeriodSeconds; grace <= 600+25 {
		t.Errorf("it is killed after %d s", grace)
	}

	n.helm("rollback", "headgate", "1")
	if back := get[appsv1.Deployment](n, "apps/v1", "deployments/headgate").Spec.Template; !reflect.DeepEqual(back, first.template) {
		t.Errorf("after the rollback, the pods are %v", back)
	}
	n.helm("uninstall", "headgate")
	if n.has(n.path("apps/v1", "deployments/headgate")) || n.has(n.path("autoscaling/v2", "horizontalpodautoscalers/headgate")) {
		t.Error("something was left behind")
	}
}

func wantMonitoring(p *pod) {
	monitor := get[struct {
		Spec struct {
			Selector  struct{ MatchLabels map[string]string }
			Endpoints []struct{ Port string }
		}
	}](p.namespace, "monitoring.coreos.com/v1", "servicemonitors/headgate").Spec
	selected := get[corev1.ServiceList](p.namespace, "v1", "services?labelSelector="+url.QueryEscape(labels.Set(monitor.Selector.MatchLabels).String())).Items
	if len(selected) != 1 || selected[0].Spec.Ports[0].Name != monitor.Endpoints[0].Port || !strings.Contains(p.metrics(), "ratelimit_service_total_requests") {
		p.t.Errorf("the ServiceMonitor %v selects %v", monitor, selected)
	}
	var wantAlerts, wantDashboard, dashboard any
	must(p.t, yaml.Unmarshal([]byte(testenv.Read(p.t, "deploy/prometheus-alerts.yaml")), &wantAlerts))
	must(p.t, json.Unmarshal([]byte(testenv.Read(p.t, "deploy/grafana-dashboard.json")), &wantDashboard))
	must(p.t, json.Unmarshal([]byte(get[corev1.ConfigMap](p.namespace, "v1", "configmaps/headgate-dashboard").Data["headgate.json"]), &dashboard))
	alerts := get[struct{ Spec any }](p.namespace, "monitoring.coreos.com/v1", "prometheusrules/headgate").Spec
	if !reflect.DeepEqual(alerts, wantAlerts) || !reflect.DeepEqual(dashboard, wantDashboard) {
		p.t.Error("the alerts or the dashboard differ from those in deploy/")
	}
}

func askEnvoyService(p *pod, security credentials.TransportCredentials, domain, key string) *rls.RateLimitResponse_DescriptorStatus {
	p.t.Helper()
	conn, err := grpc.NewClient(p.behind("headgate", 8083), grpc.WithTransportCredentials(security))
	must(p.t, err)
	defer conn.Close()
	response, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(p.t.Context(), &rls.RateLimitRequest{
		Domain: domain, Descriptors: []*common.RateLimitDescriptor{{Entries: []*common.RateLimitDescriptor_Entry{{Key: key, Value: "192.0.2.1"}}}},
	})
	must(p.t, err)
	return response.Statuses[0]
}

// manual installs the page's first values, with a Secret that has the name and the keys of its command.
func manual(n *namespace, program string) {
	page, data := testenv.Read(n.t, "docs/kubernetes.md"), map[string]string{}
	values := map[string]string{"api-token": "token", "redis-url": redistest.Start(n.t).URL()}
	for _, key := range regexp.MustCompile(`--from-literal=([\w-]+)=`).FindAllStringSubmatch(page, -1) {
		data[key[1]] = values[key[1]]
	}
	n.secret(regexp.MustCompile(`create secret generic (\S+)`).FindStringSubmatch(page)[1], data)
	file := write(n.t, n.t.TempDir()+"/values.yaml", testenv.Example(n.t, "docs/kubernetes.md", "values"))
	command := strings.Replace(regexp.MustCompile(`(?m)^helm (upgrade .*)`).FindStringSubmatch(page)[1], "values.yaml", file, 1)
	n.helm(append(strings.Fields(command), "--set=proxy.upstream=")...)
	p := n.run(program)
	p.want(p.behind("headgate-proxy", 80), "", "", 200)
	p.want(p.behind("headgate", 8081)+"/v1/check", "token", "{}", 200)
}

func xdsAndPostgres(n *namespace, program string) {
	t, postgres := n.t, pgtest.Start(n.t)
	certFile, keyFile := redistest.SelfSigned(t, "peer")
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	must(t, err)
	pool, err := tlsfiles.ReadAuthorities(certFile)
	must(t, err)
	cert, _ := os.ReadFile(certFile)
	key, _ := os.ReadFile(keyFile)
	mutual := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: pool, ServerName: "peer", ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert}
	n.secret("tls", map[string]string{"ca.crt": string(cert), "tls.crt": string(cert), "tls.key": string(key)})
	n.secret("database", map[string]string{"uri": postgres.URL()})
	xds := xdstest.New(t, mutual)
	xds.Set("1", `{"name": "d", "domain": "d", "descriptors": [{"key": "user", "rate_limit": {"unit": "YEAR", "requests_per_unit": 5}}]}`)
	xds.Start()

	n.helm("install", "headgate", chart, "--values", write(t, t.TempDir()+"/values.yaml", fmt.Sprintf(`
proxy: {enabled: false}
store: {postgres: {secret: database, key: uri}}
envoy:
  enabled: true
  xds: {address: %q, node: %s, serverName: peer, tlsSecret: tls}
  tlsSecret: tls
  requireClientCertificate: true`, xds.Addr, xdstest.NodeID)))
	for want := uint32(4); want > 2; want-- {
		if left := askEnvoyService(n.run(program), credentials.NewTLS(mutual), "d", "user").LimitRemaining; left != want {
			t.Errorf("%d are left, want %d", left, want)
		}
	}
}

// istio checks the EnvoyFilter against Envoy's definitions, and makes the call that it describes.
func istio(n *namespace, program string) {
	t := n.t
	n.secret("headgate", map[string]string{"redis-url": redistest.Start(t).URL()})
	n.helm("install", "headgate", chart, "--values", "deploy/istio/values.yaml")
	patches := get[struct {
		Spec struct {
			ConfigPatches []struct {
				Patch struct{ Value json.RawMessage }
			}
		}
	}](n, "networking.istio.io/v1alpha3", "envoyfilters/headgate").Spec.ConfigPatches
	var (
		inserted struct {
			Config json.RawMessage `json:"typed_config"`
		}
		packed anypb.Any
		limit  filter.RateLimit
		host   route.VirtualHost
	)
	must(t, json.Unmarshal(patches[0].Patch.Value, &inserted))
	must(t, protojson.Unmarshal(inserted.Config, &packed))
	must(t, packed.UnmarshalTo(&limit))
	must(t, limit.ValidateAll())
	must(t, protojson.Unmarshal(patches[1].Patch.Value, &host))
	if cluster := limit.RateLimitService.GrpcService.GetEnvoyGrpc().ClusterName; cluster != "outbound|8083||headgate.istio.svc.cluster.local" || host.RateLimits[0].Actions[0].GetRemoteAddress() == nil {
		t.Errorf("the gateway calls %s about %v", cluster, host.RateLimits)
	}
	if status := askEnvoyService(n.run(program), insecure.NewCredentials(), limit.Domain, "remote_address"); status.LimitRemaining != 59 {
		t.Errorf("got %v", status)
	}
}
