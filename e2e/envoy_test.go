package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
)

func startEnvoyNode(t *testing.T, config string, args ...string) (*node, *grpc.ClientConn) {
	t.Helper()
	n := startNode(t, append([]string{"--envoy-config", config, "--grpc=127.0.0.1:0", "--envoy-http=127.0.0.1:0"}, args...)...)
	conn, err := grpc.NewClient(n.addrs["grpc"], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return n, conn
}

func askEnvoyService(t *testing.T, conn *grpc.ClientConn, request *rls.RateLimitRequest) *rls.RateLimitResponse {
	t.Helper()
	response, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	return response
}

const envoyUserJSON = `{"domain": "shop", "descriptors": [{"entries": [{"key": "user", "value": "canary-123"}]}]}`

var envoyUser = &rls.RateLimitRequest{Domain: "shop", Descriptors: []*common.RateLimitDescriptor{
	{Entries: []*common.RateLimitDescriptor_Entry{{Key: "user", Value: "canary-123"}}},
}}

func envoyUserLimit(n int) string {
	return fmt.Sprintf("{domain: shop, descriptors: [{key: user, rate_limit: {unit: year, requests_per_unit: %d}}]}", n)
}

func TestEnvoyServiceReloadsAndKeepsItsCounts(t *testing.T) {
	file := tempFile(t, "shop.yaml", envoyUserLimit(1))
	n, conn := startEnvoyNode(t, filepath.Dir(file), "--envoy-headers", "--log-level=debug")
	wantStatus(t, fetch(http.MethodPost, n.url("envoy-http", "/json"), envoyUserJSON), http.StatusOK)
	if response := askEnvoyService(t, conn, envoyUser); response.OverallCode != rls.RateLimitResponse_OVER_LIMIT || len(response.ResponseHeadersToAdd) != 3 {
		t.Errorf("the second call got %v, want a refusal with headers", response)
	}

	metrics := func() string { return fetch(http.MethodGet, n.url("api", "/metrics"), "").body }
	for _, edit := range [][2]string{{envoyUserLimit(10), "success"}, {"domain: [", "failure"}} {
		if err := os.WriteFile(file, []byte(edit[0]), 0o600); err != nil {
			t.Fatal(err)
		}
		eventually(t, "a reload ends in "+edit[1], func() bool {
			return strings.Contains(metrics(), `headgate_envoy_reloads_total{result="`+edit[1]+`"} 1`)
		})
	}
	if left := askEnvoyService(t, conn, envoyUser).Statuses[0].LimitRemaining; left != 7 {
		t.Errorf("after three calls against 10, %d are left", left)
	}
	if page := metrics(); !strings.Contains(page, `headgate_envoy_decisions_total{outcome="refused",rule="shop.user"} 1`) || strings.Contains(page, "canary") {
		t.Errorf("the metrics must count the refusal, and not hold its value:\n%s", page)
	}
	if status := n.stop(syscall.SIGTERM); status != 0 {
		t.Errorf("exit status %d", status)
	}
	if log := n.output(); !strings.Contains(log, `"msg":"refused"`) || strings.Contains(log, "canary") {
		t.Error("the log must have the refusal, and not its value")
	}
}

func TestEnvoyServiceFailsItsHealthChecksBeforeItStops(t *testing.T) {
	n, conn := startEnvoyNode(t, tempFile(t, "shop.yaml", envoyUserLimit(0)), "--drain-delay=1m", "--envoy-shadow")
	defer n.stop(syscall.SIGKILL)
	if err := n.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	eventually(t, "both health checks fail", func() bool {
		health, _ := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "ratelimit"})
		return health.GetStatus() == grpc_health_v1.HealthCheckResponse_NOT_SERVING &&
			fetch(http.MethodGet, n.url("envoy-http", "/healthcheck"), "").status == http.StatusServiceUnavailable
	})
	if response := askEnvoyService(t, conn, envoyUser); response.OverallCode != rls.RateLimitResponse_OK {
		t.Errorf("while draining in shadow mode got %v", response)
	}
}
