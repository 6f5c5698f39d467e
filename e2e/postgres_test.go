package e2e

import (
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/headgate/headgate/internal/pgtest"
)

// onPostgres gives the store so long that a busy machine cannot pass for an outage.
func onPostgres(url string) []string { return []string{"--postgres", url, "--store-timeout=20s"} }

func TestAFleetOnPostgresIsSetUpAndOperated(t *testing.T) {
	server := pgtest.Start(t)
	server.Exec("CREATE ROLE app LOGIN PASSWORD 'old-password'")
	schema, _, _ := runHeadgate(t, "postgres-schema", "--postgres-schema=limits", "--role=app")
	server.Exec(schema)
	urlWith := func(password string) string {
		return strings.Replace(server.URL(), "postgres@", "app:"+password+"@", 1)
	}
	urlFile := tempFile(t, "url", "\ufeff"+urlWith("old-password")+"\r\n")
	args := []string{
		"--postgres-file", urlFile, "--postgres-schema=limits", "--store-timeout=20s", "--on-failure=deny",
		"--policy", tempFile(t, "policy.yaml", "version: 1\nrules: [{name: few, key: header.x-api-key, rate: 2/366d}]"),
	}
	admin, plain := startNode(t, append(args, "--admin=127.0.0.1:0", "--admin-token", adminToken)...), startNode(t, args...)
	t.Cleanup(sharedClient.CloseIdleConnections)
	status := func(n *node) int { return fetch("GET", n.url("listen", "/"), "", "X-Api-Key", customer).status }
	says := func(command, want string) {
		t.Helper()
		eventually(t, command+" says "+want, func() bool {
			output := admin.operate(t, command)
			if strings.Contains(output, "Redis") {
				t.Fatalf("%s speaks of Redis:\n%s", command, output)
			}
			return strings.Contains(output, want)
		})
	}

	if got := [3]int{status(admin), status(plain), status(plain)}; got != [3]int{200, 200, 429} {
		t.Fatalf("statuses %v", got)
	}
	says("top", "few")
	says("reset --rule few --key "+customer+" --reason r", "every node that reaches PostgreSQL")
	eventually(t, "the other node admits", func() bool { return status(plain) == http.StatusOK })
	says("block --rule few --key "+customer+" --for 1h --reason r", "All 2 nodes have it")

	server.Exec("ALTER ROLE app PASSWORD 'new-password'")
	if err := os.WriteFile(urlFile, []byte(urlWith("new-password")), 0o600); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the node moves to the new URL", func() bool { return strings.Contains(admin.output(), "moved to the new PostgreSQL URL") })
	plain.stop(syscall.SIGTERM)
	server.Kill()
	says("changes", "PostgreSQL is not answering")
	server.Restart()
	says("rule", "healthy")

	admin.stop(syscall.SIGTERM)
	if got := status(startNode(t, args...)); got != http.StatusTooManyRequests {
		t.Errorf("the blocked key got %d after every process had restarted", got)
	}
	if log := admin.finalOutput(); strings.Contains(log, "-password") || strings.Contains(log, "Redis") {
		t.Errorf("the log has a password, or speaks of Redis:\n%s", log)
	}
}
