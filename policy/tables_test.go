package policy_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

const denyList = "tables: {denied: {%s, by: ip}}\nrules: [{name: denied, match: {table.denied: '*'}, rate: 0/s}]"

// statusUnder is that of a request from 192.0.2.1.
func statusUnder(p *policy.Policy) int {
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()
	w := httptest.NewRecorder()
	httplimit.Policy(limiter, p)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w.Code
}

func TestWatchFollowsATablesFile(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		dir := t.TempDir()
		parse := func() (*policy.Policy, error) {
			return policy.Parse(filepath.Join(dir, "policy.yaml"), fmt.Appendf(nil, denyList, "file: deny.txt"))
		}
		save := func(text string) {
			if err := os.WriteFile(filepath.Join(dir, "deny.txt"), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := parse(); err == nil || !strings.Contains(err.Error(), "deny.txt") {
			t.Errorf("without the file: %v", err)
		}
		save("10.0.0.0/8")
		p, err := parse()
		if err != nil || statusUnder(p) != http.StatusOK {
			t.Fatal(err)
		}
		go p.Watch(t.Context(), nil)
		save("192.0.2.0/24")
		if time.Sleep(2 * time.Second); statusUnder(p) != http.StatusTooManyRequests {
			t.Error("the new list is not in force")
		}
	})
}

func TestReloadReadsAURLThatWasDownAtTheStart(t *testing.T) {
	var up atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !up.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprintln(w, "192.0.2.1")
	}))
	defer server.Close()
	text := fmt.Appendf(nil, denyList, "url: '"+server.URL+"'")
	p, err := policy.Parse("policy.yaml", text)
	if err != nil || p.Ready() == nil || p.Reload() == nil || statusUnder(p) != http.StatusServiceUnavailable {
		t.Fatalf("with the source down: %v", err)
	}
	if up.Store(true); p.Reload() != nil || p.Ready() != nil || statusUnder(p) != http.StatusTooManyRequests {
		t.Error("Reload did not load the table")
	}
	if p, err = policy.Parse("policy.yaml", text); err != nil || p.Ready() != nil {
		t.Errorf("with the source up, Parse did not wait for it: %v", err)
	}
}

func TestAPolicyLinksNoDatabaseDriver(t *testing.T) {
	if imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "../httplimit", "../grpclimit").Output(); err != nil || strings.Contains(string(imports), "pgx") {
		t.Errorf("%v: %s", err, imports)
	}
}
