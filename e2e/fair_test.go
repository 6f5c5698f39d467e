package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

// The limits regain nothing while the test runs, so a busy machine changes no figure.
func TestAFloodLeavesRoomForOtherTenantsOnEveryStore(t *testing.T) {
	const policy = `
rules:
  - {name: bucket, match: {path: /bucket}, rate: 100/366d, fair_by: attr.tenant}
  - {name: slots, match: {path: /slots}, algorithm: concurrency, max: 100, fair_by: attr.tenant}
`
	for name, args := range map[string]func(*testing.T) []string{
		"Redis":      func(t *testing.T) []string { return onRedis(redistest.Start(t).URL()) },
		"a Cluster":  func(t *testing.T) []string { return onRedis(redistest.StartCluster(t).URL()) },
		"PostgreSQL": func(t *testing.T) []string { return onPostgres(pgtest.Start(t).URL()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fleet := startFleet(t, 2, policy, args(t)...)
			for _, path := range []string{"/bucket", "/slots"} {
				admitted := func(n *node, requests int, tenant func(int) string) int {
					return tally(requests, 1, func(i int) reply {
						return fetch("POST", n.url("api", "/v1/check"), fmt.Sprintf(`{"path": %q, "attrs": {"tenant": %q}, "reserve": true, "ttl_ms": 600000}`, path, tenant(i)))
					})[200]
				}
				large := admitted(fleet[0], 120, func(int) string { return "large" })
				if small := admitted(fleet[1], 8, func(i int) string { return fmt.Sprint("small", i) }); large != 95 || small != 5 {
					t.Errorf("%s: the large tenant got %d, and the small ones %d", path, large, small)
				}
			}
		})
	}
}

func TestTheFairRecipesReplay(t *testing.T) {
	const page = "docs/recipes/fair.md"
	if !strings.HasSuffix(testenv.Read(t, "examples/policies/fair.yaml"), testenv.Example(t, page, "policy")) {
		t.Error("the recipe and its example differ")
	}
	log := []byte("time,tenant\n")
	for ms := range 10_000 {
		log = fmt.Appendf(log, "2025-03-04T10:00:%06.3fZ,large\n", float64(ms)/1000)
		if ms%200 < 9*21 && ms%200%21 == 0 {
			log = fmt.Appendf(log, "2025-03-04T10:00:%06.3fZ,small%d\n", float64(ms)/1000, ms%200/21)
		}
	}
	command := strings.NewReplacer("go run ./cmd/headgate ", "", "examples/", "../examples/", "calls.csv", tempFile(t, "calls.csv", string(log))).Replace(testenv.Example(t, page, "replay"))
	stdout, stderr, _ := runHeadgate(t, strings.Fields(command)...)
	if t.Log(stdout); !strings.Contains(strings.Join(strings.Fields(stdout), " "), "With fair_by in vendor, of 10 tenants, 9 would gain and 1 would lose.") {
		t.Errorf("got:\n%s%s", stdout, stderr)
	}
}
