package envoy_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/internal/watch"
)

func scrape(service *envoy.Service) string {
	registry, page := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	registry.MustRegister(service.Metrics()...)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	return page.Body.String()
}

func wantMetrics(t *testing.T, service *envoy.Service, lines ...string) {
	t.Helper()
	page := scrape(service)
	for _, line := range lines {
		if !strings.Contains(page, "\nheadgate_envoy_"+line+"\n") {
			t.Fatalf("no %s in:\n%s", line, page)
		}
	}
}

func TestBadInputChargesNothing(t *testing.T) {
	f := start(t, nil, configDir(t, chargedConfig), envoy.Options{})
	url := serveHTTP(t, f.Service) + "/json"
	conn, _ := dialGRPC(t, f.Service)
	const user = `{"entries":[{"key":"user"}]}`
	besideUser := func(descriptor string) string {
		return `{"domain":"d","descriptors":[` + user + `,` + descriptor + `]}`
	}
	for _, test := range []struct {
		body, want string
		code       codes.Code // OK if only JSON can say it
	}{
		{`{"descriptors":[` + user + `]}`, "domain: must not be empty", codes.InvalidArgument},
		{`{"domain":"d"}`, "descriptors: must not be empty", codes.InvalidArgument},
		{besideUser(strings.Repeat(user+",", 255) + user), "at most 256 are allowed, not 257", codes.InvalidArgument},
		{besideUser(`{"limit":{"requestsPerUnit":1}}`), "descriptors[1].limit.unit: must be", codes.InvalidArgument},
		{besideUser(`{"limit":{"unit":99}}`), "not 99", codes.InvalidArgument},
		{besideUser(`{"limit":{"unit":"YEAR","unitMultiplier":2}}`), "unit_multiplier: must be from 1 to 1", codes.InvalidArgument},
		{besideUser(`{"limit":{"unit":"DAY","unitMultiplier":0}}`), "unit_multiplier: must be from 1 to 366", codes.InvalidArgument},
		{besideUser(`{"entries":[{"key":"` + strings.Repeat("x", 1<<20) + `"}]}`), "1 MiB", codes.ResourceExhausted},
		{besideUser(`{"limit":{"unit":"FORTNIGHT"}}`), "FORTNIGHT", codes.OK},
		{besideUser(`{"entires":[]}`), "entires", codes.OK},
		{``, "not a RateLimitRequest", codes.OK},
	} {
		if code, answer := post(t, url, []byte(test.body)); code != http.StatusBadRequest || !bytes.Contains(answer, []byte(test.want)) {
			t.Errorf("%.100s: got %d %s, want 400 with %q", test.body, code, answer, test.want)
		}
		if test.code != codes.OK {
			if _, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), requestFromJSON(t, test.body)); status.Code(err) != test.code {
				t.Errorf("%.100s: got %v, want %v", test.body, err, test.code)
			}
		}
	}
	laden := metadata.AppendToOutgoingContext(t.Context(), "x", strings.Repeat("x", 1<<20))
	if _, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(laden, request("d", "user")); err == nil {
		t.Error("a call with over 1 MiB of metadata was answered")
	}
	f.expect("user#0 -> OK 2")
	f.send(request("d", strings.Repeat("user ", 256)))
}

func TestHealthAndReflection(t *testing.T) {
	f := start(t, nil, configDir(t, chargedConfig), envoy.Options{})
	conn, server := dialGRPC(t, f.Service)
	wantHealth := func(want grpc_health_v1.HealthCheckResponse_ServingStatus) {
		for _, name := range []string{"", "ratelimit"} {
			got, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: name})
			if got.GetStatus() != want {
				t.Errorf("health of %q: %v, %v; want %v", name, got, err, want)
			}
		}
	}
	wantHealth(grpc_health_v1.HealthCheckResponse_SERVING)
	server.Drain()
	wantHealth(grpc_health_v1.HealthCheckResponse_NOT_SERVING)

	reflection, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	must(t, err)
	must(t, reflection.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
	if listed, err := reflection.Recv(); !strings.Contains(listed.String(), "envoy.service.ratelimit.v3.RateLimitService") {
		t.Errorf("reflection lists %v, %v", listed, err)
	}
	if code, answer := post(t, serveHTTP(t, f.Service)+"/healthcheck", nil); code != http.StatusOK || string(answer) != "OK" {
		t.Errorf("/healthcheck answers %d %q", code, answer)
	}
}

func TestGRPCOverTLS(t *testing.T) {
	lender := httptest.NewTLSServer(nil) // of a certificate for 127.0.0.1
	lender.Close()
	roots := x509.NewCertPool()
	roots.AddCert(lender.Certificate())

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := envoy.NewGRPCServer(start(t, nil, configDir(t, chargedConfig), envoy.Options{}).Service, &tls.Config{Certificates: lender.TLS.Certificates}, 0)
	go func() { _ = server.Serve(listener) }()
	defer func() { must(t, server.Stop(t.Context())) }()
	for want, security := range map[codes.Code]credentials.TransportCredentials{
		codes.OK:          credentials.NewClientTLSFromCert(roots, ""),
		codes.Unavailable: insecure.NewCredentials(),
	} {
		conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(security))
		must(t, err)
		if _, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), request("d", "user")); status.Code(err) != want {
			t.Errorf("%s: got %v, want %v", security.Info().SecurityProtocol, err, want)
		}
		conn.Close()
	}
}

func TestMetricsAreByRule(t *testing.T) {
	f := start(t, nil, configDir(t, freeConfig), envoy.Options{})
	sendStrangers := func(from, to int) {
		for i := from; i < to; i++ {
			f.send(request("d", fmt.Sprintf("site=canary-%d canary-%[1]d=x", i)))
			f.send(request(fmt.Sprint("canary-", i), "site"))
			f.send(requestFromJSON(t, fmt.Sprintf(`{"domain":"d","descriptors":[{"entries":[{"key":"canary-%d"}],"limit":{"unit":"DAY"}}]}`, i)))
		}
	}
	f.expect("user#2 trial#2 -> OK 0 0", "user#5 -> OVER_LIMIT over")
	sendStrangers(0, 1)
	before := scrape(f.Service)
	sendStrangers(1, 10_000)
	if after := scrape(f.Service); strings.Count(after, "\n") != strings.Count(before, "\n") || strings.Contains(after, "canary") {
		t.Errorf("calls added series:\n%.2000s", after)
	}
	wantMetrics(t, f.Service,
		`decisions_total{outcome="admitted",rule="d.site"} 10000`,
		`decisions_total{outcome="refused",rule="d:override"} 10000`,
		`decisions_total{outcome="shadow_refused",rule="d.trial"} 1`,
		`hits_total{outcome="refused",rule="d.user"} 5`,
		`near_limit_total{rule="d.user"} 1`,
		`near_limit_total{rule="d.site"} 0`,
		`calls_total{result="unknown_domain"} 10000`,
		`calls_total{result="over_limit"} 10001`)
}

func TestLiveReload(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		// The layout of a Kubernetes ConfigMap, which changes by a swap of ..data.
		dir, versions := t.TempDir(), 0
		publish := func(text string) {
			versions++
			version := fmt.Sprint("..", versions)
			write(t, filepath.Join(dir, version, "d.yaml"), text)
			must(t, os.Symlink(version, filepath.Join(dir, "..new")))
			must(t, os.Rename(filepath.Join(dir, "..new"), filepath.Join(dir, "..data")))
			time.Sleep(2 * time.Second)
			synctest.Wait()
		}
		publish(chargedConfig)
		must(t, os.Symlink("..data/d.yaml", filepath.Join(dir, "d.yaml")))
		var log bytes.Buffer
		f := start(t, nil, dir, envoy.Options{Log: slog.New(slog.NewTextHandler(&log, nil))})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		hangups := make(chan os.Signal)
		go f.Watch(ctx, hangups)
		f.expect("user=a#2 user=b#2 -> OK 0 0")

		publish(chargedConfig + "  - {key: user, value: a, rate_limit: {unit: minute, requests_per_unit: 5}}")
		f.expect("user=a user=b -> OVER_LIMIT 2 over")

		for _, bad := range []string{"", withLimit("unit: fortnight")} {
			publish(bad)
			f.expect("user=a#0 -> OK 2")
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		wantMetrics(t, f.Service, `reloads_total{result="success"} 1`, `reloads_total{result="failure"} 2`, "last_reload_successful 0")
		if !strings.Contains(log.String(), "d.yaml:5: unit") {
			t.Errorf("the log does not name the mistake:\n%s", &log)
		}

		wantMetrics(t, f.Service, `decisions_total{outcome="admitted",rule="d.user"} 2`)

		publish("domain: d")
		f.expect("user=b -> OK -")
		wantMetrics(t, f.Service, "last_reload_successful 1")

		write(t, filepath.Join(dir, "d.yaml"), chargedConfig)
		hangups <- syscall.SIGHUP
		synctest.Wait()
		f.expect("user=b -> OVER_LIMIT over")
	})
}

func TestAConfigCanBeSetWithoutAFile(t *testing.T) {
	f := start(t, nil, "", envoy.Options{})
	if code := f.send(request("d", "user=a")).OverallCode.String(); code != "OK" {
		t.Errorf("with no config: %s", code)
	}
	for _, want := range []string{"user=a -> OK 1", "user=a -> OK 0"} {
		config, err := envoy.Parse("memory", []watch.File{{Path: "d.yaml", Data: []byte(chargedConfig)}}, envoy.LoadOptions{})
		must(t, err)
		f.SetConfig(config)
		f.expect(want)
	}
	wantMetrics(t, f.Service, `decisions_total{outcome="admitted",rule="d.user"} 2`)
}
