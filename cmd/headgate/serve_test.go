package main

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/server"
)

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// serveBriefly runs serve with a context that has ended, so that it stops as soon as it has started.
func serveBriefly(args ...string) (status int, stderr string) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	var log bytes.Buffer
	status = Run(ctx, append([]string{"serve"}, args...), nil, &log, &log)
	return status, log.String()
}

func TestServeNamesTheFlagThatIsWrong(t *testing.T) {
	for _, test := range []struct {
		args []string
		want string
	}{
		{[]string{"--listen", "8080"}, "--listen: want HOST:PORT"},
		{[]string{"--listen=off", "--api=off"}, "nothing to serve"},
		{[]string{"--listen=off", "--upstream=http://127.0.0.1:1"}, "--upstream gets no traffic"},
		{[]string{"--upstream", "localhost:3000"}, "--upstream: want a URL"},
		{[]string{"--upstream=https://127.0.0.1:1", "--upstream-ca", writeFile(t, "text")}, "holds no PEM certificate"},
		{[]string{"--upstream-host=vendor.example"}, "need --upstream"},
		{[]string{"--upstream=http://127.0.0.1:1", "--upstream-host=https://vendor.example"}, "--upstream-host: want a host name"},
		{[]string{"--upstream=http://127.0.0.1:1", "--upstream-header-file=X-Api-Key: canary-123"}, "--upstream-header-file: there is no such file"},
		{[]string{"--upstream=http://127.0.0.1:1", "--upstream-header-file", writeFile(t, "canary-123")}, "file: line 1: want a name"},
		{[]string{"--policy", writeFile(t, "version: 1\nrules: [{name: a, rate: fast}]")}, "file:2: rules[0].rate"},
		{[]string{"--api-tls-cert=cert.pem"}, "both --api-tls-cert and --api-tls-key"},
		{[]string{"--listen-tls-cert=absent.pem", "--listen-tls-key=absent.pem"}, "TLS for --listen: open absent.pem"},
		{[]string{"--api-token=canary-123", "--api-open"}, "not both"},
		{[]string{"--api-token=canary-123", "--api-token-file=token"}, "--api-token or --api-token-file, not both"},
		{[]string{"--api-token-file", writeFile(t, "\n")}, "must hold one line"},
		{[]string{"--redis-secret-file", writeFile(t, "canary-123\nmore")}, "must hold one line"},
		{[]string{"--redis=user:canary-123@127.0.0.1:1"}, "--redis: the URL must be like"},
		{[]string{"--redis=redis://127.0.0.1:1", "--redis-prefix={a}"}, "refix"},
		{[]string{"--postgres=user:canary-123@127.0.0.1:1"}, "--postgres: that is not a PostgreSQL URL"},
		{[]string{"--postgres=postgres://127.0.0.1:1", "--postgres-schema=pg_a"}, "--postgres: the schema"},
		{[]string{"--redis=redis://127.0.0.1:1", "--postgres-file", writeFile(t, "postgres://u:canary-123@127.0.0.1:1")}, "--redis and --postgres-file each name a store"},
		{[]string{"--on-failure=open"}, "must be local, allow or deny"},
		{[]string{"--nodes=-1"}, "--nodes must"},
		{[]string{"--store-timeout=-1s"}, "--store-timeout must"},
		{[]string{"--drain-timeout=-1s"}, "cannot be negative"},
		{[]string{"--max-memory=lots"}, "--max-memory: want a size"},
		{[]string{"--max-memory=512"}, "--max-memory: want a size"},
	} {
		status, stderr := serveBriefly(append([]string{"--listen=127.0.0.1:0", "--api=127.0.0.1:0"}, test.args...)...)
		if status == 0 || !strings.Contains(stderr, test.want) || strings.Contains(stderr, "canary") {
			t.Errorf("%q: status %d, want %q in %q", test.args, status, test.want, stderr)
		}
	}
}

func TestTheAPIIsNeverOpenToOtherMachinesByAccident(t *testing.T) {
	limiter, log := headgate.New(headgate.Config{}), slog.New(slog.DiscardHandler)
	defer limiter.Close()
	node := server.NewNode(server.NodeConfig{Limiter: limiter, Policy: rules.Fixed(rules.Default()), Log: log})
	for flags, allowed := range map[apiFlags]bool{
		{API: "127.0.0.1:8081"}:    true,
		{API: ":8081"}:             false,
		{API: "192.0.2.1:8081"}:    false,
		{API: ":8081", Token: "t"}: true,
		{API: ":8081", Open: true}: true,
	} {
		// The group is never run, so nothing listens.
		if err := flags.add(&serving{Node: node, listeners: &server.Group{Log: log}}); (err == nil) != allowed {
			t.Errorf("%+v: got %v", flags, err)
		}
	}
}

func TestASecretFileMayBeSavedByAnyEditor(t *testing.T) {
	for _, content := range []string{"s3cret", "s3cret\n", "s3cret\r\n\r\n", "\ufeff s3cret \n"} {
		if got, err := readSecret("api-token", "", writeFile(t, content)); got != "s3cret" {
			t.Errorf("%q: got %q, %v", content, got, err)
		}
	}
}

func TestFlagsComeFromTheEnvironment(t *testing.T) {
	t.Setenv("HEADGATE_LISTEN", "127.0.0.1:0")
	t.Setenv("HEADGATE_API", "off")
	t.Setenv("HEADGATE_LOG_FORMAT", "text")
	status, log := serveBriefly("--log-format=json")
	if status != 0 || strings.Count(log, `"msg":"listening"`) != 1 || strings.Contains(log, ":8080") {
		t.Errorf("status %d, logged:\n%s", status, log)
	}
}

func TestATypedSecretWinsOverTheVariableOfItsOtherForm(t *testing.T) {
	t.Setenv("HEADGATE_API_TOKEN_FILE", "absent")
	t.Setenv("HEADGATE_ADMIN_TOKEN", "old")
	status, log := serveBriefly("--listen=off", "--api=127.0.0.1:0", "--api-token=t", "--admin=127.0.0.1:0", "--admin-token-file", writeFile(t, "new"))
	if status != 0 {
		t.Errorf("status %d, logged:\n%s", status, log)
	}
}

func TestEveryServeFlagHasItsVariableAndIsInTheManual(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	var manual []byte
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		manual = append(manual, text...)
	}
	for _, flag := range kong.Must(&serveCmd{}, kong.DefaultEnvars("HEADGATE"), kong.NoDefaultHelp()).Model.Flags {
		if want := "HEADGATE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_")); len(flag.Envs) != 1 || flag.Envs[0] != want {
			t.Errorf("--%s reads %q, want %s", flag.Name, flag.Envs, want)
		}
		// The TLS flags are described once for every listener.
		name := flag.Name
		if _, setting, isTLS := strings.Cut(name, "-tls-"); isTLS {
			name = "NAME-tls-" + setting
		}
		if !regexp.MustCompile("--" + name + `[^\w-]`).Match(manual) {
			t.Errorf("no page in docs describes --%s", flag.Name)
		}
	}
}
