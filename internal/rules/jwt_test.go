package rules

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/jwttest"
	"github.com/headgate/headgate/internal/testenv"
)

const jwtSecret = "a secret of more than thirty-two bytes"

// openWithSecret opens a policy that has jwtSecret in a file beside it.
func openWithSecret(t *testing.T, jwtFields, rules string) *Set {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{"secret": jwtSecret, "policy.yaml": "jwt: {secret_file: secret, " + jwtFields + "}\nrules: " + rules} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	live, err := Open(filepath.Join(dir, "policy.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return live.Current()
}

func withToken(members string) *Request {
	return request("GET /", "Authorization:Bearer "+jwttest.Secret(jwtSecret).Token(members))
}

func TestClaimsAsKeys(t *testing.T) {
	for _, c := range []struct{ claim, members, want string }{
		{"sub", `"sub": "\u0061nn", "SUB": "bob"`, "ann"},
		{"sub", `"sub": 9007199254740993`, "9007199254740993"},
		{"sub", `"sub": 1e3`, "1000"},
		{"org.id", `"org": {"id": 7}, "or": {"id": 8}`, "7"},
		{"https://a.example/org.id", `"https://a.example/org": {"id": "o1"}`, "o1"},
		{"orgs.id", `"orgs": [{"id": "o1"}, {}]`, "o1"},
		{"admin", `"admin": true`, "true"},
		{"sub", `"sub": null`, "missing"},
		{"sub.id", `"sub": "ann"`, "missing"},
		{"roles", `"roles": ["a", "b"]`, "malformed"},
	} {
		s := openWithSecret(t, "audience: api", fmt.Sprintf("[{name: a, key: %q, rate: 1/s}]", "jwt."+c.claim))
		for range 2 {
			if got := keyOrStanding(matchOne(t, s, withToken(c.members))); got != c.want {
				t.Errorf("%s of %s is %q, want %q", c.claim, c.members, got, c.want)
			}
		}
	}
}

func TestOneValueOfAClaimEarnsAnOverride(t *testing.T) {
	for _, others := range []int{0, 2 * shortList} {
		var overrides string
		for i := range others {
			overrides += fmt.Sprintf("{match: {jwt.roles: r%d}, burst: 2}, ", i)
		}
		s := openWithSecret(t, "", "[{name: a, rate: 1/s, except: {jwt.roles: 'staff-*'}, overrides: ["+overrides+"{match: {jwt.roles: admin}, unlimited: true}]}]")
		if m := matchOne(t, s, withToken(`"roles": ["user", "admin"]`)); m.Standing != Unlimited {
			t.Errorf("an admin is %v", m.Standing)
		}
		if m := matchOne(t, s, withToken(`"roles": ["user", "guest"]`)); m.Override != 0 {
			t.Errorf("a guest has override %d", m.Override)
		}
		if s.Match(withToken(`"roles": ["user", "staff-eu"]`), nil) != nil {
			t.Error("staff is not excepted")
		}
		twoTokens := withToken(`"roles": "user"`)
		if twoTokens.Header.Add("Authorization", "Bearer x"); matchOne(t, s, twoTokens).Standing != Malformed {
			t.Error("a second token is not refused")
		}
	}
}

func TestATokenMayComeFromAnotherAttribute(t *testing.T) {
	token := jwttest.Secret(jwtSecret).Token(`"sub": "ann"`)
	for from, r := range map[string]*Request{
		"cookie.session":       request("GET /", "Cookie:a=b; session="+token),
		"header.authorization": request("GET /", "Authorization:bearer "+token),
		"form.token":           posted("token=" + token),
	} {
		s := openWithSecret(t, "from: "+from, "[{name: a, key: jwt.sub, rate: 1/s}]")
		if m := matchOne(t, s, r); m.Key != "ann" {
			t.Errorf("from %s: %+v", from, m)
		}
	}
	s := openWithSecret(t, "from: form.token", "[{name: a, except: {jwt.sub: '*'}, rate: 1/s}]")
	if m := matchOne(t, s, posted("token=a&token=b")); m.Standing != Malformed {
		t.Errorf("an unreadable form is %v", m.Standing)
	}
}

func TestABadTokenHasNoClaimsAndAReason(t *testing.T) {
	v := openWithSecret(t, "audience: web", "[{name: a, key: jwt.sub, on_missing_key: refuse, rate: 1/s}]").Attributes(withToken(`"sub": "ann"`))
	if m := v.Match(nil)[0]; m.Standing != Keyless || v.TokenProblem() != "The token in bearer is for another audience, so the request has no claims." {
		t.Errorf("%v: %s", m.Standing, v.TokenProblem())
	}
}

func TestAReloadKeepsTheKeysThroughAnOutage(t *testing.T) {
	issuer, key := new(jwttest.Issuer), jwttest.NewKey("k", "EdDSA")
	server := httptest.NewServer(issuer)
	defer server.Close()
	path, r := filepath.Join(t.TempDir(), "policy.yaml"), request("GET /", "Authorization:Bearer "+key.Token(`"sub": "ann", "org": "o1"`))
	write := func(jwt, claim string) {
		if err := os.WriteFile(path, []byte("jwt: {"+jwt+"}\nrules: [{name: a, rate: 1/s, key: jwt."+claim+"}]"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("audience: api, jwks_url: "+server.URL, "sub")
	live, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	live.Current().JWTKeys().Start(slog.New(slog.DiscardHandler))
	if m := matchOne(t, live.Current(), r); StatusOf(m.Err) != http.StatusServiceUnavailable {
		t.Errorf("before any keys have loaded: %+v", m)
	}
	issuer.Publish(key)
	testenv.Await(t, "the keys", func() bool { return matchOne(t, live.Current(), r).Key == "ann" })

	issuer.Publish()
	for jwt, want := range map[string]string{"audience: api": "o1", "audience: web": "missing"} {
		write(jwt+", jwks_url: "+server.URL, "org")
		if err := live.Reload(); err != nil || keyOrStanding(matchOne(t, live.Current(), r)) != want {
			t.Errorf("with %s: %+v, %v", jwt, matchOne(t, live.Current(), r), err)
		}
	}
	issuer.Publish(jwttest.NewKey("another", "EdDSA"))
	write("audience: api, jwks_url: "+server.URL, "sub")
	testenv.Await(t, "a reload to drop the withdrawn key", func() bool { return live.Reload() == nil && matchOne(t, live.Current(), r).KeyMissing })

	write("jwks_file: absent.json", "sub")
	if err := live.Reload(); err == nil || !strings.Contains(err.Error(), "policy.yaml:1: jwt.jwks_file: open "+filepath.Dir(path)) {
		t.Errorf("with a missing file: %v", err)
	}
}

func TestMistakesAboutJWTs(t *testing.T) {
	const rule = "\nrules: [{name: a, rate: 1/s, key: jwt.sub}]"
	for policy, want := range map[string]string{
		"jwt: {jwks_url: 'http://[::1]:80/k', audience: []}" + rule: "",
		rule:                      `2: rules[0].key: "jwt.sub" needs the top-level field jwt`,
		"jwt: {issuer: a}" + rule: "1: jwt: must have exactly one of",
		"jwt: {jwks_file: a, secret_file: b}" + rule:  "1: jwt: must have exactly one of",
		"jwt: {secret_file: a, from: jwt.sub}" + rule: "1: jwt.from: must be an attribute that holds a token",
		"jwt: a" + rule:                                           "1: jwt: must be a map",
		"jwt: {secret_file: a, from: ip}" + rule:                  "1: jwt.from: must be an attribute that holds a token",
		"jwt: {secret_file: a, audience: ''}" + rule:              "1: jwt.audience: must be text",
		"jwt: {jwks_url: 'https://u:p@a/k', audience: a}" + rule:  "1: jwt.jwks_url: must be a URL such as",
		"jwt: {jwks_url: 'http://a.example', audience: a}" + rule: "warning: 1: jwt.jwks_url: is not https",
		"jwt: {jwks_url: 'https://a.example'}" + rule:             "warning: 1: jwt: has no audience",
		"jwt: {secret_file: a, issuer: 'https://*'}" + rule:       `warning: 1: jwt.issuer: "https://*" is compared as it stands`,
		"jwt: {secret_file: a}\nrules: []":                        "warning: 1: jwt: does nothing",
	} {
		wantProblem(t, policy, want)
	}
}
