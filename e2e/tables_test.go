package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// policyWithATable writes the example of the manual's page, and returns the policy's path.
func policyWithATable(t *testing.T) string {
	path := tempFile(t, "policy.yaml", testenv.Example(t, "docs/tables.md", "policy"))
	replaceBeside(t, path, "customers.csv", testenv.Example(t, "docs/tables.md", "customers"))
	replaceBeside(t, path, "deny.txt", testenv.Example(t, "docs/tables.md", "deny-list"))
	return path
}

func replaceBeside(t *testing.T, policy, name, text string) {
	t.Helper()
	if err := os.Rename(tempFile(t, name, text), filepath.Join(filepath.Dir(policy), name)); err != nil {
		t.Fatal(err)
	}
}

func TestTheManualsTablesAreFollowed(t *testing.T) {
	policy, customers := policyWithATable(t), testenv.Example(t, "docs/tables.md", "customers")
	n := startNode(t, "--policy", policy, "--log-level=debug", "--admin=127.0.0.1:0", "--admin-token", adminToken)
	t.Cleanup(sharedClient.CloseIdleConnections)
	get := func(key string) reply { return fetch("GET", n.url("listen", "/"), "", "X-Api-Key", key) }
	metrics := func() string { return fetch("GET", n.url("api", "/metrics"), "").body }
	if got := [5]int{get("k-4f9a").status, get("k-77c1").status, get("k-4f9a").status, get("k-d03e").status, get("k-0000").status}; got != [5]int{200, 200, 429, 200, 429} {
		t.Fatalf("statuses %v", got)
	}
	if got := get("k-0000").body; !strings.Contains(got, "The limit api needs a known header.x-api-key.") {
		t.Errorf("a stranger is told %s", got)
	}
	if got := n.ask(t, "check", `{"ip": "2001:db8:bad::1", "headers": {"x-api-key": "k-d03e"}}`); got.Allowed {
		t.Error("a denied network is admitted")
	}
	shown := n.operate(t, "explain -H 'X-Api-Key: k-d03e'") + n.operate(t, "top")
	if !strings.Contains(shown, "The table customer has a row for the request's header.x-api-key") {
		t.Errorf("explain says\n%s", shown)
	}

	replaceBeside(t, policy, "customers.csv", strings.TrimSuffix(customers, ",pro\n"))
	logged := strings.TrimSuffix(strings.Split(testenv.Example(t, "docs/tables.md", "failed-load"), `error="`)[1], "\"\n")
	eventually(t, "the bad file is logged", func() bool { return strings.Contains(n.output(), logged) })
	if got := get("k-d03e"); got.header.Get("X-RateLimit-Limit") != "100" || !strings.Contains(metrics(), `headgate_table_last_load_successful{table="customer"} 0`) {
		t.Errorf("the last good table is not in force, or its metric is wrong: %v", got)
	}
	replaceBeside(t, policy, "customers.csv", strings.ReplaceAll(customers, "free", "pro"))
	eventually(t, "the upgrade is in force", func() bool { return get("k-77c1").header.Get("X-RateLimit-Limit") == "100" })
	wantStatus(t, fetch("POST", n.url("api", "/v1/refresh"), "any body"), http.StatusOK)

	for _, name := range regexp.MustCompile(`headgate_table_\w+`).FindAllString(metrics()+testenv.Read(t, "docs/tables.md"), -1) {
		if !strings.Contains(metrics(), name+"{") || !strings.Contains(testenv.Read(t, "docs/tables.md"), name) {
			t.Errorf("%s is not both served and listed", name)
		}
	}
	if cell := regexp.MustCompile(`k-4f9a|k-d03e|acme|globex`).FindString(metrics() + shown + n.finalOutput()); cell != "" {
		t.Errorf("the cell %s was shown", cell)
	}
}

func TestReplayRunsAPolicyWithATable(t *testing.T) {
	const page = "docs/recipes/replay-tables.md"
	testenv.Quotes(t, page, "yaml", "examples/tables/policy.yaml")
	testenv.Quotes(t, page, "csv", "examples/tables/partners.csv")
	command, want, _ := strings.Cut(testenv.Example(t, page, "replay"), "\n")
	t.Chdir("..")
	got, stderr, status := runHeadgate(t, strings.Fields(strings.TrimPrefix(command, "$ headgate "))...)
	for line := range strings.Lines(want) {
		if status != 0 || line != "...\n" && !strings.Contains(got, line) {
			t.Fatalf("status %d, and no line %q in\n%s%s", status, line, got, stderr)
		}
	}
}
