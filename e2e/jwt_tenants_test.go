package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/jwttest"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

func TestTenantsArriveWithJWTsFromAnIssuerThatRotatesItsKeys(t *testing.T) {
	database, issuer := startBillingDatabase(t), new(jwttest.Issuer)
	first, second, third := jwttest.NewKey("2030-01", "RS256"), jwttest.NewKey("2030-02", "ES256"), jwttest.NewKey("2030-03", "EdDSA")
	issuer.Publish(first)
	login := httptest.NewServer(issuer)
	defer login.Close()
	policy := strings.Replace(testenv.Example(t, "docs/recipes/jwt-tenants.md", "policy"), "https://login.example/jwks.json", login.URL, 1)
	fleet := startFleet(t, 3, policy, append(onRedis(redistest.Start(t).URL()), "--log-level=debug")...)
	get := func(n *node, token string) reply {
		return fetch("GET", n.url("listen", "/"), "", "Authorization", "Bearer "+token)
	}
	tokenOf := func(key jwttest.Key, tenant, user int) string {
		return key.Token(fmt.Sprintf(`"org_id": "tenant-%d", "sub": "user-%d"`, tenant, user))
	}
	wantNoClaims := func(got reply) {
		t.Helper()
		wantText(t, wantStatus(t, got, http.StatusTooManyRequests).body, "needs jwt.org_id")
	}
	for _, n := range fleet {
		n.awaitLog(t, "the keys for JWTs loaded")
		eventually(t, "the node is ready", func() bool { return fetch("GET", n.url("api", "/readyz"), "").status == http.StatusOK })
	}

	// The quota of 50 is spent across a rotation, and no request is lost to it.
	if got := tally(30, 4, func(i int) reply { return get(fleet[i%3], tokenOf(first, 7, i%5)) }); got[200] != 30 {
		t.Fatalf("under the first key: %v", got)
	}
	issuer.Publish(first, second)
	if got := tally(30, 4, func(i int) reply { return get(fleet[i%3], tokenOf([]jwttest.Key{first, second}[i%2], 7, i)) }); got[200] != 20 || got[429] != 10 {
		t.Fatalf("under both keys: %v", got)
	}
	if got := tally(300, 4, func(i int) reply { return get(fleet[i%3], tokenOf(second, 20_000-61*i, 1)) }); got[200] != 300 {
		t.Fatalf("other tenants: %v", got)
	}

	database.Exec(testenv.Example(t, tenantsPage, "upgrade"))
	wantStatus(t, fetch("POST", fleet[0].url("api", "/v1/refresh"), ""), http.StatusOK)
	old := tokenOf(first, 7, 1)
	for _, n := range fleet {
		eventually(t, "the upgrade applies to a token from before it", func() bool { return get(n, old).status == http.StatusOK })
	}

	issuer.Publish(second, third)
	for _, n := range fleet {
		wantStatus(t, get(n, tokenOf(third, 7, 1)), http.StatusOK)
	}
	left := fetch("POST", fleet[2].url("api", "/v1/check"), `{"rule": "month", "key": "tenant-7"}`).header.Get("X-RateLimit-Remaining")
	if want := fmt.Sprint(100_000 - 50 - 2*len(fleet) - 1); left != want {
		t.Errorf("%s are left, want %s", left, want)
	}

	issuer.Publish()
	calls, forger := issuer.Calls(), jwttest.NewKey("", "EdDSA")
	for i := range 300 {
		forger.ID = fmt.Sprint("invented-", i)
		wantNoClaims(get(fleet[i%3], tokenOf(forger, 8, 1)))
	}
	if more := issuer.Calls() - calls; more > 30 {
		t.Errorf("300 invented keys made %d calls to the issuer", more)
	}
	for _, n := range fleet {
		wantNoClaims(get(n, old))
		n.awaitLog(t, "the keys for JWTs did not load")
		wantStatus(t, get(n, tokenOf(third, 8, 2)), http.StatusOK)
		if !n.hasMetric("headgate_jwt_last_key_load_successful 0") {
			t.Error("the outage is not measured")
		}
		for _, secret := range append(strings.Split(old, "."), "tenant-7") {
			if strings.Contains(n.finalOutput(), secret) {
				t.Errorf("the log has %s", secret)
			}
		}
	}
}
