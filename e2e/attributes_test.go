package e2e

import (
	"bytes"
	"mime/multipart"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/jwttest"
	"github.com/headgate/headgate/internal/testenv"
)

var withConsole = []string{"--admin=127.0.0.1:0", "--admin-token", adminToken}

func TestTheManualsBodyRules(t *testing.T) {
	app := echoApplication(t)
	n := startFleet(t, 1, testenv.Example(t, "docs/bodies.md", "policy"), append([]string{"--upstream", app.URL}, withConsole...)...)[0]
	traefik := frontProxies[1].start(t, n, app, "trustForwardHeader: false", "trustForwardHeader: false\n        forwardBody: true")

	var upload bytes.Buffer
	form := multipart.NewWriter(&upload)
	_ = form.WriteField("username", "ann")
	_ = form.Close()
	for _, front := range []string{n.url("listen", ""), traefik} {
		wantText(t, wantStatus(t, fetch("POST", front+"/login", "username=%61nn&password=x"), 200).body, "username=%61nn&password=x")
		wantText(t, wantStatus(t, fetch("POST", front+"/login", upload.String(), "Content-Type", form.FormDataContentType()), 200).body, upload.String())
		wantStatus(t, fetch("POST", front+"/login", "username=bob&username=ann"), 400)
		wantStatus(t, fetch("POST", front+"/login", "username=ann&x="+strings.Repeat("x", 64<<10)), 413)
	}
	wantText(t, n.operate(t, "explain --path /login --body username=ann"), "Admitted.", "1 of 5")
	wantText(t, n.operate(t, `explain --path /chat --body '{"model": "large", "max_tokens": 10001}'`), "costs more than the limit ever allows")
	wantStatus(t, fetch("POST", traefik+"/login", "username=ann"), 200)
	wantStatus(t, fetch("POST", n.url("listen", "/login"), "username=ann"), 429)

	large := wantStatus(t, fetch("POST", n.url("listen", "/upload"), strings.Repeat("x", 1_000_000)), 200)
	if left := large.header.Get("X-RateLimit-Remaining"); left != "99000000" {
		t.Errorf("an upload beyond max_body leaves %s", left)
	}
	wantText(t, fetch("GET", n.url("api", "/metrics"), "").body, `bodies_total{status="400"} 2`, `bodies_total{status="413"} 2`)
	eventually(t, "no body is held", func() bool { return n.hasMetric("headgate_body_memory_bytes 0") })
}

func TestTheManualsJWTRule(t *testing.T) {
	issuer, key := new(jwttest.Issuer), jwttest.NewKey("k", "RS256")
	issuer.Publish(key)
	login := httptest.NewServer(issuer)
	defer login.Close()
	policy := strings.Replace(testenv.Example(t, "docs/jwt.md", "policy"), "https://login.example/jwks.json", login.URL, 1)
	n := startFleet(t, 1, policy, append([]string{"--log-level=debug"}, withConsole...)...)[0]
	n.awaitLog(t, "the keys for JWTs loaded") // before any request
	nginx := frontProxies[0].start(t, n, echoApplication(t))

	partner, forged := key.Token(`"org": {"id": 7}, "roles": ["user", "partner"]`), jwttest.NewKey("k", "RS256").Token(`"roles": "partner"`)
	for _, front := range []string{n.url("listen", "/"), nginx} {
		for token, limit := range map[string]string{partner: "100", forged: "10"} {
			if got := fetch("GET", front, "", "Authorization", "Bearer "+token); got.header.Get("X-RateLimit-Limit") != limit {
				t.Errorf("want a limit of %s, got %+v", limit, got)
			}
		}
	}
	wantText(t, n.operate(t, "explain --path /orders -H 'Authorization: Bearer "+forged+"'"), "lacks jwt.org.id", "The token in bearer has a signature that does not verify")
	served := fetch("GET", n.url("api", "/metrics"), "").body
	wantText(t, served, "headgate_jwt_keys 1\n", "headgate_jwt_last_key_load_successful 1\n", `headgate_jwt_rejected_total{reason="signature"} 3`)
	for _, series := range regexp.MustCompile(`(?m)^(headgate_jwt_\w+)(?:\{\w+="(\w+)")?`).FindAllStringSubmatch(served, -1) {
		wantText(t, testenv.Read(t, "docs/jwt.md"), "`"+series[1]+"`", series[2])
	}
	log := n.finalOutput()
	for part := range strings.SplitSeq(partner+"."+forged, ".") {
		if strings.Contains(log, part[:20]) {
			t.Errorf("the log has the header, claims or signature of a token: %s", part)
		}
	}
}
