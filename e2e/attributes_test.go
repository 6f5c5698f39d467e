package e2e

import (
	"bytes"
	"mime/multipart"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/jwttest"
	"github.com/headgate/headgate/internal/testenv"
)

// explain runs the command against a node that was started with withConsole.
func (n *node) explain(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, _ := runHeadgate(t, append([]string{"explain", "--admin", n.addrs["admin"], "--admin-token", "the token"}, args...)...)
	return strings.Join(strings.Fields(stdout+stderr), " ")
}

var withConsole = []string{"--admin=127.0.0.1:0", "--admin-token=the token"}

func wantParts(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
}

func TestTheManualsBodyRules(t *testing.T) {
	app := echoApplication(t)
	n := startFleet(t, 1, testenv.Blocks(t, "docs/bodies.md", "yaml")[0], append([]string{"--upstream", app.URL}, withConsole...)...)[0]
	traefik := frontProxies[1].start(t, n, app, "trustForwardHeader: false", "trustForwardHeader: false\n        forwardBody: true")

	var upload bytes.Buffer
	form := multipart.NewWriter(&upload)
	_ = form.WriteField("username", "ann")
	_ = form.Close()
	for _, front := range []string{n.url("listen", ""), traefik} {
		wantParts(t, wantStatus(t, fetch("POST", front+"/login", "username=%61nn&password=x"), 200).body, "username=%61nn&password=x")
		wantParts(t, wantStatus(t, fetch("POST", front+"/login", upload.String(), "Content-Type", form.FormDataContentType()), 200).body, upload.String())
		wantStatus(t, fetch("POST", front+"/login", "username=bob&username=ann"), 400)
		wantStatus(t, fetch("POST", front+"/login", "username=ann&x="+strings.Repeat("x", 64<<10)), 413)
	}
	wantParts(t, n.explain(t, "--path", "/login", "--body", "username=ann"), "Admitted.", "left 1 of 5")
	wantParts(t, n.explain(t, "--path", "/chat", "--body", `{"model": "large", "max_tokens": 10001}`), "costs more than the limit ever allows")
	wantStatus(t, fetch("POST", traefik+"/login", "username=ann"), 200)
	wantStatus(t, fetch("POST", n.url("listen", "/login"), "username=ann"), 429)

	large := wantStatus(t, fetch("POST", n.url("listen", "/upload"), strings.Repeat("x", 1_000_000)), 200)
	if left := large.header.Get("X-RateLimit-Remaining"); left != "99000000" {
		t.Errorf("an upload beyond max_body leaves %s", left)
	}
}

func TestTheManualsJWTRule(t *testing.T) {
	issuer, key := new(jwttest.Issuer), jwttest.NewKey("k", "RS256")
	issuer.Publish(key)
	login := httptest.NewServer(issuer)
	defer login.Close()
	policy := strings.Replace(testenv.Blocks(t, "docs/jwt.md", "yaml")[0], "https://login.example/jwks.json", login.URL, 1)
	n := startFleet(t, 1, policy, withConsole...)[0]
	eventually(t, "the keys are loaded before any request", func() bool { return strings.Contains(n.output(), "the keys for JWTs loaded") })
	nginx := frontProxies[0].start(t, n, echoApplication(t))

	partner, forged := key.Token(`"org": {"id": 7}, "roles": ["user", "partner"]`), jwttest.NewKey("k", "RS256").Token(`"roles": "partner"`)
	for _, front := range []string{n.url("listen", "/"), nginx} {
		for token, limit := range map[string]string{partner: "100", forged: "10"} {
			if got := fetch("GET", front, "", "Authorization", "Bearer "+token); got.header.Get("X-RateLimit-Limit") != limit {
				t.Errorf("want a limit of %s, got %+v", limit, got)
			}
		}
	}
	wantParts(t, n.explain(t, "--path", "/orders", "-H", "Authorization: Bearer "+forged), "lacks jwt.org.id", "The token in bearer has a signature that does not verify")
	if log := n.output(); strings.Contains(log, partner[:40]) {
		t.Errorf("the log has a token: %s", log)
	}
}
