package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// callers are the example clients of the decision API. Each script takes a URL, a
// token, a timeout in milliseconds and a failure mode, and prints what one reservation came to.
var callers = []struct {
	program, folder, main, language string
	script                          []string
}{
	{"node", "node", "main.mjs", "js", []string{"--input-type=module", "-e", `
import { Headgate } from "./headgate.mjs";
const [url, token, timeoutMs, onFailure] = process.argv.slice(1);
const headgate = new Headgate(url, { token, timeoutMs: Number(timeoutMs), onFailure });
const answer = await headgate.check({ attrs: { team: "t", estimate: 60 }, reserve: true });
console.log(answer.allowed, answer.degraded, await headgate.settle(answer, { tokens: 1 }));`}},
	{"python3", "python", "main.py", "python", []string{"-c", `
import sys
from headgate import Headgate
url, token, timeout, on_failure = sys.argv[1:]
headgate = Headgate(url, token, int(timeout) / 1000, on_failure)
answer = headgate.check(attrs={"team": "t", "estimate": 60}, reserve=True)
print(f"{answer.allowed} {answer.degraded} {headgate.settle(answer, {'tokens': 1})}".lower())`}},
}

func TestTheNodeAndPythonCallers(t *testing.T) {
	const recipe = "docs/recipes/reservations.md"
	policy := tempFile(t, "policy.yaml", testenv.Example(t, recipe, "policy"))
	open, guarded := startNode(t, "--policy", policy), startNode(t, "--policy", policy, "--api-token=t0ken")
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	defer silent.Close()
	var settlements atomic.Int64
	toGuarded := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: guarded.addrs["api"]})
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/settle" && settlements.Add(1)%2 == 1 {
			http.Error(w, "<html>", http.StatusBadGateway)
			return
		}
		toGuarded.ServeHTTP(w, r)
	}))
	defer flaky.Close()

	for _, caller := range callers {
		t.Run(caller.folder, func(t *testing.T) {
			testenv.Quotes(t, recipe, caller.language, "examples/"+caller.folder+"/"+caller.main)
			run := func(args ...string) (stdout, stderr string) {
				var out, errOut strings.Builder
				cmd := exec.CommandContext(t.Context(), testenv.Program(t, caller.program), args...)
				cmd.Dir, cmd.Env = filepath.Join("..", "examples", caller.folder), append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1", "no_proxy=127.0.0.1")
				cmd.Stdout, cmd.Stderr = &out, &errOut
				_ = cmd.Run() // the output tells
				return out.String(), errOut.String()
			}
			// The second estimate of 60 fits in 100 only if the first was settled for 25.
			if got, stderr := run(caller.main, open.url("api", "")); got != "used 25\nused 25\nrefused: over_limit\n" {
				t.Errorf("the example printed:\n%s%s", got, stderr)
			}
			for _, test := range []struct{ name, url, token, timeout, onFailure, want, complaint string }{
				{"a settlement is repeated", flaky.URL, "t0ken", "30000", "deny", "true false true\n", "did not answer"},
				{"a timeout that admits", silent.URL, "", "50", "allow", "true true false\n", "did not answer"},
				{"no server, which refuses", "http://" + testenv.FreeAddr(t), "", "30000", "deny", "false true false\n", "did not answer"},
				{"a wrong token is no outage", guarded.url("api", ""), "wrong", "30000", "allow", "", "headgate: 401"},
			} {
				got, stderr := run(append(caller.script, test.url, test.token, test.timeout, test.onFailure)...)
				if got != test.want || !strings.Contains(stderr, test.complaint) {
					t.Errorf("%s: got %q, want %q\n%s", test.name, got, test.want, stderr)
				}
			}
		})
	}
}
