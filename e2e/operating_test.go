package e2e

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
	"github.com/headgate/headgate/redisstore"
)

const (
	runbookPolicy = `
version: 1
rules:
  - {name: api, key: header.x-api-key, rate: 6/hour}
  - {name: monthly, key: header.x-api-key, algorithm: fixed_window, rate: 1000/month}
`
	customer   = "sk_live_4eC39HqLyjWDarjt"
	adminToken = "admin-canary"
)

var withAdmin = []string{"--admin=127.0.0.1:0", "--admin-token", adminToken}

// An operatedFleet is a node with --admin, one without, and a Go program.
type operatedFleet struct {
	*testing.T
	redis        *redistest.Server
	policy       string
	admin, plain *node
	program      *httptest.Server
}

func startOperatedFleet(t *testing.T) *operatedFleet {
	f := &operatedFleet{T: t, redis: redistest.Start(t), policy: tempFile(t, "policy.yaml", runbookPolicy)}
	f.admin, f.plain = f.startNode(withAdmin...), f.startNode()

	rules, err := policy.Load(f.policy)
	if err != nil {
		t.Fatal(err)
	}
	store, err := redisstore.Open(f.redis.URL(), redisstore.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	limiter := headgate.New(headgate.Config{Store: store, Timeout: 20 * time.Second})
	f.program = httptest.NewServer(httplimit.Policy(limiter, rules)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	t.Cleanup(func() {
		sharedClient.CloseIdleConnections()
		f.program.Close()
		limiter.Close()
		store.Close()
	})
	return f
}

func (f *operatedFleet) startNode(args ...string) *node {
	return startNode(f.T, append(append(onRedis(f.redis.URL()), "--policy", f.policy), args...)...)
}

func (f *operatedFleet) urls() []string {
	return []string{f.admin.url("listen", "/"), f.plain.url("listen", "/"), f.program.URL}
}

// allAdmit waits until each of the three has admitted one request of the customer.
func (f *operatedFleet) allAdmit() {
	f.Helper()
	for _, url := range f.urls() {
		eventually(f.T, url+" admits the customer", func() bool { return fetch("GET", url, "", "X-Api-Key", customer).status == http.StatusOK })
	}
}

var shellWord = regexp.MustCompile(`'[^']*'|\S+`)

// operate runs a command line, as the manual writes it, against a node.
func (n *node) operate(t *testing.T, line string) string {
	t.Helper()
	args := shellWord.FindAllString(strings.TrimPrefix(line, "headgate "), -1)
	for i := range args {
		args[i] = strings.Trim(args[i], "'")
	}
	stdout, stderr, status := runHeadgate(t, append(args, "--admin", n.addrs["admin"], "--admin-token", adminToken)...)
	if status != 0 || strings.Contains(stdout, customer) {
		t.Fatalf("%s: status %d\n%s%s", line, status, stdout, stderr)
	}
	return stdout
}

// timeless drops what depends on the moment at which a command ran.
func timeless(output string) string {
	return strings.Join(strings.Fields(regexp.MustCompile(`\b(\d+(\.\d)?(ms|[smhd]))+\b`).ReplaceAllString(output, "TIME")), " ")
}

func TestTheRunbookFindsExplainsAndUnblocksACustomer(t *testing.T) {
	f, manual := startOperatedFleet(t), testenv.Read(t, "docs/operating.md")
	if got := tally(15, 1, func(i int) reply { return fetch("GET", f.urls()[i%3], "", "X-Api-Key", customer) }); got[200] != 6 || got[429] != 9 {
		t.Fatalf("the customer got %v", got)
	}
	eventually(t, "all three have reported", func() bool { return strings.Contains(f.admin.operate(t, "top --json"), `"refusals": 9`) })

	session := strings.TrimPrefix(testenv.Example(t, "docs/operating.md", "runbook"), "$ ")
	steps := strings.Split(session, "\n$ ")
	if len(steps) != 3 {
		t.Fatalf("the runbook has %d commands", len(steps))
	}
	for _, step := range steps {
		command, want, _ := strings.Cut(step, "\n")
		if got := f.admin.operate(t, command); timeless(got) != timeless(want) {
			t.Fatalf("%s printed\n%s\nand the manual shows\n%s", command, got, want)
		}
	}
	f.allAdmit()
	if got := f.admin.operate(t, "explain --key "+customer); !strings.Contains(got, "3 of 6") || !strings.Contains(got, "991 of 1,000") {
		t.Errorf("after the reset and three requests:\n%s", got)
	}

	id := regexp.MustCompile(`--id (\w+)`).FindStringSubmatch(session)[1]
	further := regexp.MustCompile("(?m)^\\| [A-Z][^|`]*\\| `(headgate [^`]*)` \\|$").FindAllStringSubmatch(manual, -1)
	if len(further) < 10 {
		t.Fatalf("found %d further commands", len(further))
	}
	for _, command := range further {
		f.admin.operate(t, strings.ReplaceAll(command[1], "--id ID", "--id "+id))
	}
	if log := f.admin.finalOutput() + f.plain.finalOutput(); strings.Count(log, `"msg":"audit"`) != 9 || strings.Contains(log, customer) || strings.Contains(log, adminToken) {
		t.Error("want an audit line for each of 9 actions, and no secret in the logs")
	}
}

func TestAChangeSurvivesReloadsRestartsAndAnOutage(t *testing.T) {
	f := startOperatedFleet(t)
	f.admin.operate(t, "override --rule monthly --key "+customer+" --unlimited --reason r")
	f.admin.operate(t, "override --rule api --key "+customer+" --unlimited --reason r")
	f.admin.operate(t, "block --rule api --key "+customer+" --for 7d --reason r")
	blocks := func(url string) bool {
		got := fetch("GET", url, "", "X-Api-Key", customer)
		wait, _ := strconv.Atoi(got.header.Get("Retry-After"))
		return got.status == http.StatusTooManyRequests && wait > 6*24*60*60
	}
	for _, url := range f.urls() {
		eventually(t, url+" blocks the customer", func() bool { return blocks(url) })
	}
	stillBlocked := func(when string) {
		t.Helper()
		for _, url := range f.urls() {
			if !blocks(url) {
				t.Fatalf("%s, %s does not block the customer", when, url)
			}
		}
	}

	if err := f.plain.cmd.Process.Signal(syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the policy is reloaded", func() bool { return strings.Contains(f.plain.output(), "policy reloaded") })
	stillBlocked("after a reload")

	f.admin.stop(syscall.SIGKILL)
	f.admin = f.startNode(withAdmin...)
	stillBlocked("on a new node's first request")

	f.redis.Kill()
	stillBlocked("in an outage")
	f.redis.Restart()
	eventually(t, "the nodes have restored the changes", func() bool { return f.redis.Do("zcard", "headgate:1:{list:changes}:expiry") == int64(3) })
	f.plain.stop(syscall.SIGKILL)
	f.plain = f.startNode()
	stillBlocked("on a node that started after Redis was emptied")
	if !f.plain.hasMetric(`headgate_live_changes{kind="override"} 2`) {
		t.Error("the overrides are not in the metrics")
	}

	eventually(t, "three nodes are listed", func() bool {
		var status struct{ Nodes []struct{ Policies []string } }
		return json.Unmarshal([]byte(f.admin.operate(t, "rule --json")), &status) == nil && len(status.Nodes) >= 3 &&
			status.Nodes[0].Policies[0] == status.Nodes[2].Policies[0]
	})
	f.admin.operate(t, "block --rule api --key "+customer+" --undo")
	f.allAdmit()
}

func TestALoneNodeMakesATokenAndSaysThatChangesAreLocal(t *testing.T) {
	n := startNode(t, "--admin=127.0.0.1:0")
	token := regexp.MustCompile(`shown only now: (\w{26})\n`).FindStringSubmatch(n.output())
	if token == nil || strings.Count(n.output(), token[1]) != 1 {
		t.Fatal("the token must be shown once")
	}
	t.Setenv("HEADGATE_ADMIN", n.addrs["admin"])
	t.Setenv("HEADGATE_ADMIN_TOKEN", token[1])
	for line, want := range map[string]string{
		"block --key 192.0.2.1 --reason r":                   "This node has no store, so this is local to it",
		"block --ip 192.0.2.0/24 --reason r":                 "Blocked 192.0.2.0/24 everywhere",
		"block --key 192.0.2.0/24 --reason r":                "is a network, which has no one counter; to refuse all of it, use block --ip",
		"block --ip 192.0.2 --reason r":                      "headgate: --ip: must be an address or a network",
		"top":                                                "No key was refused",
		"block --key 192.0.2.1":                              "headgate: --reason: is required",
		"block --key 192.0.2.1 --reason r --for 1ms":         "headgate: --for: must be from 1 second",
		"block --key 192.0.2.1 --reason r --for soon":        "want a duration",
		"explain -H canary":                                  "--header must be written",
		"explain --ip 192.0.2.9 --attr a=b --cost 11":        "costs more than the limit ever allows",
		"rule all off --reason r":                            "write: rule --all off",
		"top --admin-token wrong":                            "did not accept the admin token",
		"block --key k --reason r --admin " + n.addrs["api"]: "not as an admin listener does",
	} {
		if stdout, stderr, status := runHeadgate(t, strings.Fields(line)...); !strings.Contains(stdout+stderr, want) || (status == 0) != (stderr == "") {
			t.Errorf("%s: status %d\n%s%s", line, status, stdout, stderr)
		}
	}
}
