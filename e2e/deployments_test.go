package e2e

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/redistest"
)

func rewrite(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (n *node) awaitLog(t *testing.T, text string) {
	t.Helper()
	eventually(t, "the node logs "+text, func() bool { return strings.Contains(n.output(), text) })
}

func TestAFleetIsExactAndCanBeOperatedInEveryDeployment(t *testing.T) {
	for name, start := range map[string]func(*testing.T) string{
		"cluster mode at a plain URL": func(t *testing.T) string { return redistest.StartClusterOfOne(t).URL() },
		"twemproxy":                   func(t *testing.T) string { return redistest.StartProxy(t, 3, redistest.HashTag).URL() },
		"twemproxy at a plain URL":    func(t *testing.T) string { return "redis://" + redistest.StartProxy(t, 3).Addr },
	} {
		t.Run(name, func(t *testing.T) {
			fleet := startFleet(t, 2, `
version: 1
rules:
  - {name: address, key: ip, rate: 1000/hour}
  - {name: api, key: header.x-api-key, rate: 10/day}`, append(append(onRedis(start(t)), "--on-failure=allow"), withAdmin...)...)
			call := func(i int) reply { return fetch("GET", fleet[i%2].url("listen", "/"), "", "X-Api-Key", customer) }
			if got := tally(60, 6, call); got[200] != 10 || got[429] != 50 {
				t.Fatalf("statuses %v", got)
			}
			eventually(t, "both have reported", func() bool { return strings.Contains(fleet[0].operate(t, "top --json"), `"refusals": 50`) })
			eventually(t, "they count each other", func() bool { return fleet[1].hasMetric("headgate_nodes 2") })

			fleet[0].operate(t, "reset --rule api --reason test --key "+customer)
			eventually(t, "the other node admits", func() bool { return call(1).status == http.StatusOK })
			fleet[0].operate(t, "override --rule api --unlimited --for 1h --reason test --key "+customer)
			eventually(t, "the other node follows", func() bool { return fleet[1].hasMetric(`headgate_live_changes{kind="override"} 1`) })
			eventually(t, "the audit is shared", func() bool { return strings.Contains(fleet[1].operate(t, "changes"), "reset") })
		})
	}
}

func TestARotatedRedisPasswordIsFollowedAndANewSecretIsNot(t *testing.T) {
	server := redistest.Start(t, "user app on >canary-1 ~* +@all")
	url := func(password int) string { return fmt.Sprintf("redis://app:canary-%d@%s\r\n", password, server.Addr) }
	urlFile, secretFile := tempFile(t, "url", url(1)), tempFile(t, "secret", "canary-secret")
	n := startFleet(t, 1, "version: 1\nrules: [{name: a, key: ip, rate: 2/day}]",
		"--redis-file", urlFile, "--redis-secret-file", secretFile, "--store-timeout=20s", "--on-failure=deny")[0]
	status := func() int { return fetch("GET", n.url("listen", "/"), "").status }
	wantStatus(t, fetch("GET", n.url("listen", "/"), ""), 200)

	server.Do("acl", "setuser", "app", "resetpass", ">canary-2")
	server.Do("client", "kill", "user", "app")
	n.awaitLog(t, "password is wrong")
	rewrite(t, urlFile, "")
	n.awaitLog(t, "must hold one line")
	rewrite(t, urlFile, url(2))
	rewrite(t, secretFile, "canary-another")
	n.awaitLog(t, "restart every node")
	eventually(t, "the node is back on Redis", func() bool { return status() == 200 })
	if got := status(); got != 429 || strings.Contains(n.finalOutput(), "canary") {
		t.Errorf("the third request got %d", got)
	}
}

func TestTokensAndTheUpstreamsAuthorityAreFollowed(t *testing.T) {
	upstream := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer upstream.Close()
	stranger, _ := redistest.SelfSigned(t, "stranger")
	token := tempFile(t, "token", "old")
	n := startNode(t, "--api-token-file", token, "--admin=127.0.0.1:0", "--admin-token-file", token, "--upstream", upstream.URL, "--upstream-ca", stranger,
		"--policy", tempFile(t, "policy.yaml", "version: 1\nrules: []"))
	accepts := func(token string) (count int) {
		for _, got := range []reply{
			fetch("POST", n.url("api", "/v1/check"), "{}", "Authorization", "Bearer "+token),
			fetch("GET", n.url("admin", "/v1/status"), "", "Authorization", "Bearer "+token),
		} {
			if got.status != http.StatusUnauthorized {
				count++
			}
		}
		return count
	}
	wantStatus(t, fetch("GET", n.url("listen", "/"), ""), http.StatusBadGateway)

	rewrite(t, token, "\n")
	n.awaitLog(t, "last value stays")
	if accepts("old") != 2 || accepts("") != 0 {
		t.Error("an emptied file changed the token")
	}
	rewrite(t, token, "\ufeffnew\r\n")
	rewrite(t, stranger, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: upstream.Certificate().Raw})))
	eventually(t, "only the new token works", func() bool { return accepts("new") == 2 && accepts("old") == 0 })
	eventually(t, "the upstream is trusted", func() bool { return fetch("GET", n.url("listen", "/"), "").status == 200 })
}
