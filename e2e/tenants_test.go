package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

const tenantsPage = "docs/recipes/tenants.md"

// startBillingDatabase has the recipe's schema, and 20,000 tenants on the free plan.
// The keys of tenant-7 are sk-7-1, sk-7-2 and sk-7-3.
func startBillingDatabase(t *testing.T) *pgtest.Server {
	database := pgtest.Start(t)
	database.Exec(testenv.Example(t, tenantsPage, "schema"))
	database.Exec(`
		INSERT INTO tenants SELECT 'tenant-' || n, 'free' FROM generate_series(1, 20000) n;
		INSERT INTO api_keys SELECT sha256(convert_to('sk-' || n || '-' || k, 'UTF8')), 'tenant-' || n FROM generate_series(1, 20000) n, generate_series(1, 3) k`)
	t.Setenv("BILLING_DATABASE", strings.Replace(database.URL(), "postgres@", "headgate:change-me@", 1))
	return database
}

func TestATenantIsUpgradedInTheDatabaseAndAdmittedOnEveryNode(t *testing.T) {
	database := startBillingDatabase(t)
	// Only the call can explain a change, if no table is due for an hour.
	policy := strings.ReplaceAll(testenv.Example(t, tenantsPage, "policy"), "    by:", "    refresh: 1h\n    by:")
	if out, stderr, _ := runHeadgate(t, "validate", "--strict", "--fetch-tables", tempFile(t, "policy.yaml", policy)); !strings.Contains(out, "key: 60,000 rows") || !strings.Contains(out, "tenant: 20,000 rows") {
		t.Fatalf("validate says %s%s", out, stderr)
	}
	database.Stop()
	fleet := startFleet(t, 3, policy, append(onRedis(redistest.Start(t).URL()), "--api-token=api-token", "--log-level=debug")...)
	get := func(n *node, key string) reply {
		return fetch("GET", n.url("listen", "/"), "", "Authorization", "Bearer "+key)
	}
	onEveryNode := func(what string, holds func(*node) bool) {
		t.Helper()
		for _, n := range fleet {
			eventually(t, what, func() bool { return holds(n) })
		}
	}
	refresh := func(n *node) {
		wantStatus(t, fetch("POST", n.url("api", "/v1/refresh"), "", "Authorization", "Bearer api-token"), http.StatusOK)
	}

	wantStatus(t, fetch("GET", fleet[0].url("api", "/readyz"), ""), http.StatusServiceUnavailable)
	wantStatus(t, get(fleet[0], "sk-7-1"), http.StatusServiceUnavailable)
	database.Restart()
	onEveryNode("the node is ready", func(n *node) bool { return fetch("GET", n.url("api", "/readyz"), "").status == http.StatusOK })

	if got := tally(72, 4, func(i int) reply { return get(fleet[i%3], fmt.Sprint("sk-7-", 1+i/3%3)) }); got[200] != 50 || got[429] != 22 {
		t.Fatalf("the tenant's three keys got %v", got)
	}
	wantStatus(t, get(fleet[1], "sk-20000-3"), http.StatusOK)
	wantStatus(t, get(fleet[1], "sk-20001-1"), http.StatusTooManyRequests)

	database.Exec(testenv.Example(t, tenantsPage, "upgrade"))
	wantStatus(t, fetch("POST", fleet[0].url("api", "/v1/refresh"), ""), http.StatusUnauthorized)
	wantStatus(t, get(fleet[0], "sk-7-1"), http.StatusTooManyRequests)
	refresh(fleet[0])
	onEveryNode("the tenant is admitted", func(n *node) bool { return get(n, "sk-7-2").status == http.StatusOK })
	byKey := fetch("POST", fleet[2].url("api", "/v1/check"), `{"rule": "month", "key": "tenant-7"}`, "Authorization", "Bearer api-token")
	if got, want := byKey.header.Get("X-RateLimit-Remaining"), fmt.Sprint(100_000-50-len(fleet)-1); got != want {
		t.Errorf("%s are left, want %s", got, want)
	}

	database.Exec("UPDATE api_keys SET revoked_at = now() WHERE key_hash = sha256('sk-7-3')")
	refresh(fleet[1])
	onEveryNode("the revoked key is refused", func(n *node) bool { return get(n, "sk-7-3").status == http.StatusTooManyRequests })

	database.Kill()
	refresh(fleet[2])
	onEveryNode("the failure is measured", func(n *node) bool {
		return strings.Contains(fetch("GET", n.url("api", "/metrics"), "").body, `headgate_table_last_load_successful{table="key"} 0`)
	})
	for _, n := range fleet {
		wantStatus(t, get(n, "sk-7-1"), http.StatusOK)
		wantStatus(t, fetch("GET", n.url("api", "/readyz"), ""), http.StatusOK)
		if log := n.finalOutput(); strings.Contains(log, "change-me") || strings.Contains(log, "sk-7-") || strings.Contains(log, "tenant-7") {
			t.Error("the log has a password, a key or a cell")
		}
	}
}
