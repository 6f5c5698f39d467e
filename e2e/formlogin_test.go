package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

const formLoginRecipe = "docs/recipes/form-login.md"

// A loginSite is two nodes on one Redis, in front of a login form.
type loginSite struct {
	*testing.T
	nodes []*node
	app   *application
	sent  int
}

// startLoginSite runs the recipe's policy, with edits given as old, new, ... and a
// deny list of 100,000 networks, from 100.0.0.0/24 on.
func startLoginSite(t *testing.T, login http.HandlerFunc, edits ...string) *loginSite {
	recipe := testenv.Example(t, formLoginRecipe, "policy")
	if !strings.HasSuffix(testenv.Read(t, "examples/form-login/policy.yaml"), recipe) {
		t.Error("the recipe and its example differ")
	}
	policy := tempFile(t, "policy.yaml", strings.NewReplacer(edits...).Replace(recipe)+"trusted_proxies: [127.0.0.1]\n")
	denied := []byte(testenv.Read(t, "examples/form-login/deny.txt"))
	for i := range 100_000 {
		denied = fmt.Appendf(denied, "%d.%d.%d.0/24\n", 100+i>>16, i>>8&255, i&255)
	}
	if err := os.WriteFile(filepath.Join(filepath.Dir(policy), "deny.txt"), denied, 0o600); err != nil {
		t.Fatal(err)
	}
	s, store := &loginSite{T: t, app: startApplication(t, login)}, onRedis(redistest.Start(t).URL())
	for range 2 {
		s.nodes = append(s.nodes, startNode(t, slices.Concat(store, withAdmin, []string{"--policy", policy, "--upstream", s.app.URL})...))
	}
	t.Cleanup(sharedClient.CloseIdleConnections)
	return s
}

// redirectingForm sends a correct login on to a page that says "welcome".
func redirectingForm(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path == "/home":
		fmt.Fprint(w, "welcome")
	case r.PostFormValue("password") == "right":
		http.Redirect(w, r, "/home", http.StatusSeeOther)
	default:
		fmt.Fprint(w, "wrong password for ", r.PostFormValue("username"))
	}
}

// post sends a form to each node in turn.
func (s *loginSite) post(from, form string) reply {
	s.sent++
	return fetch("POST", s.nodes[s.sent%2].url("listen", "/login"), form, "Content-Type", "application/x-www-form-urlencoded", "X-Forwarded-For", from)
}

func (s *loginSite) login(from, user, password string) reply {
	return s.post(from, url.Values{"username": {user}, "password": {password}}.Encode())
}

// awaitLockout allows for a lockout being written after the answer that earned it.
func (s *loginSite) awaitLockout(rule, key string) {
	s.Helper()
	eventually(s.T, key+" is locked out", func() bool {
		return s.nodes[0].ask(s.T, "check", `{"rule": %q, "key": %q, "peek": true}`, rule, key).Reason == "blocked"
	})
}

func (s *loginSite) wantRefused(got reply, rule string, wait time.Duration) {
	s.Helper()
	seconds, _ := strconv.Atoi(wantStatus(s.T, got, 429).header.Get("Retry-After"))
	if told := time.Duration(seconds) * time.Second; told > wait || told < wait-2*time.Minute || !strings.Contains(got.body, `["`+rule+`"]`) {
		s.Errorf("want %s to refuse for %v, got %+v", rule, wait, got)
	}
}

func TestAFormLoginIsLimitedByNameAndNetwork(t *testing.T) {
	t.Parallel()
	s := startLoginSite(t, redirectingForm)
	for i := range 30 {
		if got := s.login("192.0.2.1", fmt.Sprint("staff", i%10), "right"); got.body != "welcome" {
			t.Fatalf("correct login %d: %+v", i, got)
		}
	}

	for i, name := range []string{"ann", "Ann", " ANN ", "ａｎｎ", "an\u200bn"} {
		if got := s.login(fmt.Sprintf("10.0.%d.1", i), name, "guess"); got.body != "wrong password for "+name {
			t.Fatalf("guess %d: %+v", i, got)
		}
	}
	s.awaitLockout("user", "ann")
	s.wantRefused(s.login("10.0.9.1", "aNN", "right"), "user", 15*time.Minute)
	_, stderr, status := runHeadgate(t, "reset", "--rule", "user", "--key", "ann", "--reason", "asked by phone",
		"--admin", s.nodes[0].addrs["admin"], "--admin-token", adminToken)
	if status != 0 {
		t.Fatal(stderr)
	}
	eventually(t, "ann can log in", func() bool { return s.login("10.0.9.1", "ann", "right").body == "welcome" })

	for i := range 20 {
		wantStatus(t, s.login(fmt.Sprint("203.0.113.", i), fmt.Sprint("user", i), "guess"), 200)
	}
	s.awaitLockout("network", "203.0.113.0/24")
	s.wantRefused(s.login("203.0.113.200", "bob", "right"), "network", 15*time.Minute)
	wantStatus(t, s.login("203.0.114.1", "bob", "right"), 200)

	reached := len(s.app.arrived("/login"))
	for _, address := range []string{"198.51.100.7", "100.0.0.1", "101.134.159.255", "2001:db8:bad:1::1"} {
		if got := wantStatus(t, s.login(address, "bob", "right"), 403); got.body != "This network is not allowed." {
			t.Errorf("from %s: %+v", address, got)
		}
	}
	wantStatus(t, s.post("10.1.0.1", "password=guess"), 429)
	wantStatus(t, s.post("10.1.0.1", `{"username": "ann", "password": "guess"}`), 429)
	wantStatus(t, s.post("10.1.0.1", "username=other&username=ann&password=guess"), 400)
	wantStatus(t, s.post("10.1.0.1", "pad="+strings.Repeat("a", 16<<10)+"&username=ann&password=guess"), 413)
	if now := len(s.app.arrived("/login")); now != reached {
		t.Errorf("%d refused requests reached the application", now-reached)
	}
	wantStatus(t, s.login("101.134.160.1", "bob", "right"), 200) // just past the list
}

func TestAFormLoginsLockoutsRise(t *testing.T) {
	t.Parallel()
	s := startLoginSite(t, redirectingForm, "20/15m", "1/2s", "[15m, 1h, 1d]", "[3s, 4s, 1d]")
	for i := range 3 {
		eventually(t, "the last lockout ends", func() bool { return s.login(fmt.Sprint("203.0.113.", i), fmt.Sprint("user", i), "guess").status == 200 })
		s.awaitLockout("network", "203.0.113.0/24")
	}
	s.wantRefused(s.login("203.0.113.9", "bob", "right"), "network", 24*time.Hour)
}

func TestAFormThatAnswers200EitherWay(t *testing.T) {
	t.Parallel()
	s := startLoginSite(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Login-Failed", map[bool]string{true: "0", false: "1"}[r.PostFormValue("password") == "right"])
	}, "    count_status: 200\n", testenv.Example(t, formLoginRecipe, "cost-from-header"))
	for range 10 {
		wantStatus(t, s.login("192.0.2.1", "ann", "right"), 200)
	}
	for range 5 {
		wantStatus(t, s.login("192.0.2.1", "ann", "guess"), 200)
	}
	s.awaitLockout("user", "ann")
	s.wantRefused(s.login("192.0.2.1", "ann", "right"), "user", 15*time.Minute)
}
