package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

const meteredPolicy = `
version: 1
rules:
  - {name: monthly, key: attr.tenant, on_missing_key: skip, algorithm: fixed_window, rate: 1000/month, anchor: attr.since, soft: true, meter: true}
  - {name: by-key, key: header.x-api-key, on_missing_key: skip, algorithm: fixed_window, rate: 5/month, meter: true}
`

func (n *node) charge(t *testing.T, tenant string, cost int) {
	t.Helper()
	if got := n.ask(t, "check", `{"attrs": {"tenant": %q, "since": "2026-01-31"}, "cost": %d}`, tenant, cost); !got.Allowed {
		t.Fatalf("%s was refused: %+v", tenant, got)
	}
}

func TestUsageCoversEveryNodeAndOutlastsAStop(t *testing.T) {
	redis := redistest.Start(t)
	fleet := startFleet(t, 2, meteredPolicy, append(onRedis(redis.URL()), withAdmin...)...)
	fleet[0].charge(t, "acme", 700)
	fleet[1].charge(t, "acme", 500)
	fetch("GET", fleet[1].url("listen", "/"), "", "X-Api-Key", customer)
	fleet[1].stop(syscall.SIGTERM)

	for line, want := range map[string]string{
		"usage --rule monthly":            "1,200  1,000  200",
		"usage --rule monthly --csv":      "Z,1200,1000,200\n",
		"usage --rule monthly --json":     `"used":1200,"limit":1000,"overage":200}`,
		"usage --rule monthly --previous": "No key has used monthly in its previous window.",
		"usage --rule by-key --all --csv": `"sk_l…`,
	} {
		if got := fleet[0].operate(t, line); !strings.Contains(got, want) {
			t.Errorf("%s: want %q in\n%s", line, want, got)
		}
	}
	for _, key := range redis.Client.Keys(t.Context(), "*totals*").Val() {
		if stored := fmt.Sprint(redis.Client.HGetAll(t.Context(), key).Val()); strings.Contains(stored, customer) {
			t.Errorf("%s holds an API key: %s", key, stored)
		}
	}
	redis.Kill()
	stdout, stderr, status := runHeadgate(t, "usage", "--rule=monthly", "--csv", "--admin", fleet[0].addrs["admin"], "--admin-token", adminToken)
	if status != 1 || stdout != "" || !strings.Contains(stderr, "Redis did not give the totals") {
		t.Errorf("without Redis: status %d\n%s%s", status, stdout, stderr)
	}
}

func TestAKillKeepsTheTotalsThatWereSaved(t *testing.T) {
	dir := t.TempDir()
	args := append([]string{"--state", dir}, withAdmin...)
	n := startFleet(t, 1, meteredPolicy, args...)[0]
	n.charge(t, "saved-tenant", 7)
	eventually(t, "the total is in the file", func() bool {
		file, _ := os.ReadFile(filepath.Join(dir, "state.db"))
		return strings.Contains(string(file), "saved-tenant")
	})
	n.operate(t, "rule by-key shadow --reason test") // it is answered once everything before it is on the disk
	n.stop(syscall.SIGKILL)
	if got := startFleet(t, 1, meteredPolicy, args...)[0].operate(t, "usage --rule monthly --csv"); !strings.HasSuffix(got, ",7,1000,0\n") {
		t.Errorf("after the kill:\n%s", got)
	}
}

func TestTheConsoleShowsUsage(t *testing.T) {
	const markup = `<img src=x onerror="document.title='run'">`
	redis := redistest.Start(t)
	n := startFleet(t, 1, meteredPolicy, append(onRedis(redis.URL()), withAdmin...)...)[0]
	for tenant, cost := range map[string]int{"acme": 1250, "Müller GmbH": 640, markup: 90, "=1+1": 3} {
		n.charge(t, tenant, cost)
	}
	wantStatus(t, fetch("GET", n.url("listen", "/"), "", "X-Api-Key", customer), http.StatusOK)

	b := signIn(t, n)
	b.sees("#usage", "1,983 used by 4 keys")
	b.sees("#usage tbody tr", "acme")
	b.sees("#usage tbody tr .pill", "250")
	b.sees("#usage", markup)
	b.sees("#rules [data-key=monthly]", "1 overage")
	b.await(`document.title === "Headgate" && document.images.length === 0`)
	for _, width := range []int64{390, 1280} {
		b.do(chromedp.EmulateViewport(width, 2000))
		b.await(inSight)
		b.photograph(fmt.Sprint("usage-", width))
	}

	downloads := t.TempDir()
	_, err := chromedp.Call(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: downloads})
	check(t, err)
	b.click("#usage-download")
	eventually(t, "the file is downloaded", func() bool {
		file, _ := os.ReadFile(filepath.Join(downloads, "monthly-current.csv"))
		return strings.HasPrefix(string(file), "\ufeffkey,") && strings.Contains(string(file), `"'=1+1",`) && strings.Count(string(file), "\n") == 5
	})

	b.do(chromedp.SendKeys(chromedp.CSS("#usage-filter"), "gmbh"))
	b.sees("#usage", "640 used by 1 key")
	b.fill("#usage-filter", "")
	b.do(chromedp.SendKeys(chromedp.CSS("#usage-rule"), "b"))
	b.sees("#usage", "sk_l…")
	b.click("#usage-window [value=previous]")
	b.sees("#usage", "No use in this window")

	redis.Kill()
	b.click("#usage-window [value=current]")
	b.sees("#usage .error", "Redis did not give the totals")
}

func TestTheBillingRecipe(t *testing.T) {
	const page = "docs/recipes/billing.md"
	testenv.Quotes(t, page, "yaml", "examples/billing/policy.yaml")
	testenv.Quotes(t, page, "csv", "examples/billing/customers.csv")
	testenv.Program(t, "curl")
	n := startNode(t, append([]string{"--policy", "../examples/billing/policy.yaml", "--state", t.TempDir()}, withAdmin...)...)
	script, want := sessionOn(t, page)
	shell := exec.CommandContext(t.Context(), "sh", "-ec", strings.NewReplacer("127.0.0.1:8080", n.addrs["listen"], "127.0.0.1:8081", n.addrs["api"]).Replace(script))
	shell.Dir, shell.Env = t.TempDir(), []string{
		"HEADGATE_ADMIN=" + n.addrs["admin"], "HEADGATE_ADMIN_TOKEN=" + adminToken,
		"PATH=" + strings.Join([]string{filepath.Dir(n.cmd.Path), filepath.Dir(testenv.Program(t, "jq")), os.Getenv("PATH")}, string(os.PathListSeparator)),
	}
	if got, err := shell.CombinedOutput(); err != nil || string(got) != want {
		t.Errorf("%v; got\n%s\nwant\n%s", err, got, want)
	}
}

func TestASettlementThroughAStallIsBilledOnce(t *testing.T) {
	redis := redistest.Start(t)
	n := startFleet(t, 1, meteredPolicy, append([]string{"--redis", redis.URL(), "--store-timeout=2s", "--on-failure=deny"}, withAdmin...)...)[0]
	var reserved apiAnswer
	eventually(t, "a reservation", func() bool {
		reserved = n.ask(t, "check", `{"attrs": {"tenant": "acme"}, "cost": 900, "reserve": true, "ttl_ms": 600000}`)
		return reserved.Allowed
	})
	settle := func() int {
		return n.ask(t, "settle", `{"reservation": %q, "costs": {"monthly": 25}}`, reserved.Reservation).Status
	}
	redis.Pause()
	status := settle()
	redis.Resume()
	if status != http.StatusServiceUnavailable {
		t.Fatalf("during the stall: %d", status)
	}
	eventually(t, "the settlement is answered", func() bool { return settle() == http.StatusOK })
	eventually(t, "the total is the true cost", func() bool {
		return strings.Contains(fetch("GET", n.url("admin", "/v1/usage?rule=monthly"), "", "Authorization", "Bearer "+adminToken).body, `"used":25,`)
	})
}
