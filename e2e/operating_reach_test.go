package e2e

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"math/big"
	"net"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/policy"
	"github.com/headgate/headgate/redisstore"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// selfSigned returns a file that holds a certificate for 127.0.0.1 and its key.
func selfSigned(t *testing.T) string {
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(nil, template, template, public, private)
	check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	return tempFile(t, "pair.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func TestTheCommandsReachANodeOverTLS(t *testing.T) {
	server, client := selfSigned(t), selfSigned(t)
	n := startNode(t, slices.Concat(withAdmin, []string{"--admin-tls-cert", server, "--admin-tls-key", server, "--admin-tls-client-ca", client})...)
	words := strings.NewReplacer("ADDR", n.addrs["admin"], "SERVER", server, "CLIENT", client)
	const pair = " --admin-client-cert CLIENT --admin-client-key CLIENT"
	for flags, complaint := range map[string]string{
		"ADDR --admin-ca SERVER" + pair:                     "",
		"https://ADDR --admin-ca SERVER" + pair:             "",
		"http://ADDR --admin-ca SERVER" + pair:              "in the clear",
		"ADDR --admin-ca CLIENT" + pair:                     "unknown authority",
		"ADDR --admin-ca SERVER":                            "no answer from the admin listener",
		"ADDR --admin-ca SERVER --admin-client-cert CLIENT": "--admin-client-key",
		"ADDR": "with https:// if it has TLS",
	} {
		args := strings.Fields("top --admin-token " + adminToken + " --admin " + flags)
		for i := range args {
			args[i] = words.Replace(args[i])
		}
		stdout, stderr, _ := runHeadgate(t, args...)
		if strings.Contains(stdout, "No key was refused") != (complaint == "") || !strings.Contains(stderr, complaint) {
			t.Errorf("--admin %s: want the complaint %q, got\n%s%s", flags, complaint, stdout, stderr)
		}
	}
}

func TestTopWatchRedrawsUntilItIsInterrupted(t *testing.T) {
	n := startNode(t, slices.Concat(withAdmin, []string{"--policy", tempFile(t, "policy.yaml", "rules: [{name: shut, key: ip, rate: 0/s}]")})...)
	watch := startProcess(t, exec.Command(binary, "top", "--watch", "--admin", n.addrs["admin"], "--admin-token", adminToken))
	shows := func(text string) {
		t.Helper()
		eventually(t, "the watch shows "+text, func() bool { return strings.Contains(watch.output(), text) })
	}
	shows("No key was refused")
	fetch("GET", n.url("listen", "/"), "")
	shows("shut")
	n.stop(syscall.SIGKILL)
	shows("no answer from the admin listener")
	if status := watch.stop(syscall.SIGINT); status != 0 || strings.Contains(watch.output(), "\x1b") {
		t.Errorf("status %d; want 0, and no escape sequence in a pipe", status)
	}
}

func TestAGRPCServerFollowsLiveChanges(t *testing.T) {
	redis, file := redistest.Start(t), tempFile(t, "policy.yaml", "rules: [{name: calls, key: header.x-api-key, rate: 1/day}]")
	operator := startNode(t, slices.Concat(onRedis(redis.URL()), withAdmin, []string{"--policy", file})...)

	rules, err := policy.Load(file)
	check(t, err)
	store, err := redisstore.Open(redis.URL(), redisstore.Options{Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	defer store.Close()
	limiter := headgate.New(headgate.Config{Store: store, Timeout: 20 * time.Second})
	defer limiter.Close()
	server := grpc.NewServer(grpc.UnaryInterceptor(grpclimit.Policy(limiter, rules).Unary))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	defer conn.Close()

	admitted := func() bool {
		ctx := metadata.AppendToOutgoingContext(t.Context(), "x-api-key", customer)
		_, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		if status.Code(err) != codes.ResourceExhausted {
			check(t, err)
		}
		return err == nil
	}
	steerKey(t, operator, "calls", customer, admitted)
	operator.operate(t, "rule --all --undo")
	operator.operate(t, "rule calls off --reason r")
	operator.operate(t, "block --ip 127.0.0.1 --reason r")
	eventually(t, "the address is refused", func() bool { return !admitted() })
}

func TestEnvoysCallsFollowLiveChanges(t *testing.T) {
	redis, file := redistest.Start(t), tempFile(t, "shop.yaml", envoyUserLimit(1))
	operator, _ := startEnvoyNode(t, file, slices.Concat(onRedis(redis.URL()), withAdmin)...)
	_, conn := startEnvoyNode(t, file, onRedis(redis.URL())...)
	steerKey(t, operator, "shop.user", "shop,user=canary-123", func() bool {
		return askEnvoyService(t, conn, envoyUser).OverallCode == rls.RateLimitResponse_OK
	})
}

// steerKey takes a key with a limit of 1, in another process, through each kind of change.
func steerKey(t *testing.T, operator *node, rule, key string, admitted func() bool) {
	t.Helper()
	if !admitted() || admitted() {
		t.Fatal("the limit is 1")
	}
	eventually(t, "top lists the key", func() bool { return strings.Contains(operator.operate(t, "top"), rule) })
	target := " --rule " + rule + " --key " + key + " --reason r"
	for _, step := range []struct {
		command string
		admits  bool
	}{
		{"reset" + target, true},
		{"override --unlimited" + target, true},
		{"block" + target, false},
		{"rule " + rule + " shadow --reason r", true},
		{"rule " + rule + " --undo", false},
		{"rule --all off --reason r", true},
	} {
		operator.operate(t, step.command)
		eventually(t, step.command+" takes effect", func() bool { return admitted() == step.admits })
	}
}
