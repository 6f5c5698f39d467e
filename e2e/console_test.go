package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/headgate/headgate/internal/testenv"
)

func TestTheConsoleInABrowser(t *testing.T) {
	const markup = `<script>document.title="run"</script><img src=x>`
	n := startNode(t, append(withAdmin, "--policy", tempFile(t, "policy.yaml", runbookPolicy))...)
	admitted := func(key string, of int) int {
		return tally(of, 1, func(int) reply { return fetch("GET", n.url("listen", "/"), "", "X-Api-Key", key) })[http.StatusOK]
	}
	b := openConsole(t, n.url("admin", "/"))

	b.sees("#gate", "Admin token")
	b.press("wrong" + kb.Enter)
	b.sees("#sign-in-error", "not accepted")
	b.photograph("sign-in")
	b.press(adminToken + kb.Enter)
	b.sees("#top", "Nobody is being refused")
	b.sees("#traffic", "No traffic yet")
	b.sees("#health", "In memory")
	b.photograph("empty")

	admitted(markup, 10)
	admitted("<script>", 7)
	b.sees("#top tbody tr", "<scr…")
	b.sees("#top tbody tr:nth-child(2)", "<s…")
	b.sees("#totals .refused", "5")
	b.await(`document.querySelector("#traffic rect.refused") && document.querySelector("[data-key=api] .mini rect.admitted")`)

	// By keyboard alone: explain a key, and reset it with a reason.
	// chromedp sends the slash's character apart from its key, so the page cannot hold it back.
	b.press("/" + kb.Backspace + markup + kb.Enter)
	b.sees("#explanation", "Refused by api.")
	b.press(strings.Repeat(kb.Tab, 3) + kb.Enter)
	b.sees("#dialog h2", "Reset <scr…")
	b.press("<img src=x onerror=alert(1)>" + kb.Enter)
	b.sees("#toast", "local to it")
	b.sees("#explanation", "6 of 6 left")
	b.sees("#audit", "<img src=x onerror=alert(1)>")
	b.await(`document.activeElement.textContent === "Reset"`)
	if got, other := admitted(markup, 7), admitted("<script>", 1); got != 6 || other != 0 {
		t.Errorf("after the reset, the key had %d requests and another had %d", got, other)
	}

	b.click(`#explanation [aria-label^="Override"]`)
	b.press("1/s" + kb.Tab + kb.Tab + kb.Tab + "launch" + kb.Enter)
	b.sees("#dialog .error", "the same rate is 3600/hour")
	b.photograph("dialog")
	b.press(strings.Repeat(kb.Backspace, 3) + "8/hour" + kb.Enter)
	b.sees("#changes", "8/hour, burst 8")
	b.click(`#explanation [aria-label^="Block"]`)
	b.press("abuse" + kb.Enter)
	b.sees("#explanation", "blocked by an operator")
	b.click(`#changes [aria-label^="Undo the block"]`)
	b.press(kb.Enter)
	b.sees("#explanation", "2 of 8 left")

	b.click(`#rules [data-key=api] [value=shadow]`)
	b.press("too tight" + kb.Enter)
	b.sees("#rules [data-key=api]", "switched from enforce")
	if got := admitted("<script>", 5); got != 5 {
		t.Errorf("in shadow, %d of 5 were admitted", got)
	}
	b.sees("#top", "shadow")

	b.click(`#explain-kind [value=request]`)
	b.do(chromedp.SendKeys(chromedp.CSS("#explain-request [name=headers]"), "X-Api-Key: <script>"))
	b.click("#explain-request button")
	b.sees("#explanation", "would refuse")

	b.click("#switch-all")
	b.press(kb.Tab + "incident" + kb.Enter)
	b.sees("#banners", "Every rule and shedder is off.")
	b.await(`document.title === "Headgate" && document.scripts.length === 1 && document.images.length === 0`)

	const isDark = `getComputedStyle(document.body).backgroundColor === "rgb(12, 17, 23)"`
	b.click("#theme")
	b.await("!(" + isDark + ")")
	b.click("#theme")
	b.await(isDark)
	b.photograph("dark")
	b.do(chromedp.EmulateViewport(390, 1600), chromedp.Reload())
	b.sees("#changes", "incident")
	b.await(isDark + " && document.documentElement.scrollWidth <= innerWidth")
	b.photograph("phone")

	b.do(chromedp.EmulateViewport(1280, 900))
	n.stop(syscall.SIGKILL)
	b.sees("#banners", "The node does not answer.")
	b.photograph("disconnected")
	b.click("#sign-out")
	b.await(`!sessionStorage.token && document.activeElement.id === "token"`)
}

const plansPolicy = `
version: 1
rules:
  - {name: api, key: header.x-api-key, rate: 6/hour, overrides: [{match: {header.x-plan: pro}, rate: 10/hour, burst: 50}]}
  - {name: daily, match: {path: /daily}, key: header.x-api-key, rate: 6/day}
`

func TestTheConsoleSaysWhatIsTrueOfAddressesAndPlans(t *testing.T) {
	n := startNode(t, append(withAdmin, "--policy", tempFile(t, "policy.yaml", plansPolicy))...)
	send := func(times int, path string, headers ...string) int {
		return tally(times, 1, func(int) reply { return fetch("GET", n.url("listen", path), "", headers...) })[http.StatusOK]
	}
	b := signIn(t, n)

	send(7, "/")
	b.explain("127.0.0.1")
	b.sees("#explanation", "Refused by api as 127.0.0.1 (no key).")
	b.await(`document.querySelectorAll('#explanation [aria-label^="Block"]').length === 1`)
	b.photograph("address")
	b.click(`#explanation [aria-label^="Block"]`)
	b.press("abuse" + kb.Enter)
	b.sees("#explanation", "Refused by the block of 127.0.0.1")
	if send(1, "/", "X-Api-Key", "fresh") != 0 {
		t.Error("the address was admitted with a key")
	}
	b.click(`#changes [aria-label^="Undo the block"]`)
	b.press(kb.Enter)
	b.sees("#changes", "No change")
	b.explain("203.0.113")
	b.sees("#explanation", "looks like an address, but is not a whole one")
	b.click("#block-address")
	b.press("203.0.113.9/24" + kb.Tab + "a network" + kb.Enter)
	b.sees("#changes", "203.0.113.0/24")
	b.await(`!document.querySelector("#banners").innerText`)

	send(20, "/", "X-Api-Key", customer, "X-Plan", "pro")
	b.explain(customer)
	b.sees("#explanation", "if 10/hour, burst 50: 30 left")
	b.await(`!/Refused|0 of 6/.test(document.querySelector("#explanation").innerText)`)
	b.photograph("plan")
	b.click(`#explanation [aria-label^="Override"]`)
	b.sees("#dialog", "its plan, which is unknown")
	b.press("12/hour" + kb.Tab + kb.Tab + kb.Tab + "launch" + kb.Enter)
	b.sees("#toast", "12/hour, burst 60")

	send(7, "/daily", "X-Api-Key", "another customer")
	b.click(`#top [aria-label^="Reset anot"][aria-label$="under api"]`)
	b.press("for another customer" + kb.Enter)
	b.sees("#toast", "The rule daily still refuses")
	b.sees("#audit", "for anot…")

	b.click(`#explain-kind [value=request]`)
	b.fill("#explain-request [name=headers]", "X-Api-Key: one\nX-Api-Key: two")
	b.click("#explain-request button")
	b.sees("#explanation", "is repeated with different values")
}

func TestTheConsoleKeepsOperatorsApart(t *testing.T) {
	const token, name = "ключ-鍵-é", "مریم\u200cجان 👩\u200d💻"
	n := startNode(t, "--admin=127.0.0.1:0", "--admin-token", token)
	first := openConsole(t, n.url("admin", "/"))
	first.enter(token, name)
	second := first.another(n.url("admin", "/"))
	second.enter(token, "Bo")
	block := func(b tab, reason string) {
		b.toFront()
		b.click("#block-address")
		b.press("192.0.2.1" + kb.Tab + reason + kb.Enter)
		b.sees("#changes", reason)
	}

	block(first, "older")
	first.await(`latest.audit[0].by === "` + name + `"`)
	first.click(`#changes [aria-label^="Undo"]`)
	block(second, "newer")
	first.toFront()
	first.sees("#changes", "newer")
	first.click("#dialog .primary")
	first.sees("#dialog .error", "Bo made it: newer")
	if got := n.ask(t, "check", `{"ip": "192.0.2.1"}`); got.Reason != "blocked" {
		t.Errorf("the newer block was lifted: %+v", got)
	}
}

func TestTheConsoleShowsWhichNodesHaveAChange(t *testing.T) {
	f := startPartedFleet(t)
	b := signIn(t, f.admin)
	b.sees("#health", "3 nodes")
	f.cutOff("second")
	b.click("#block-address")
	b.press("192.0.2.1" + kb.Tab + "abuse" + kb.Enter)
	b.sees("#toast", "Confirmed by 2 of 3 nodes.")
	b.sees("#changes", "unconfirmed")
	b.sees("#health", "1 silent")
	b.sees("#nodes", "silent")
	b.photograph("silent")
	f.reconnect("second")
	b.sees("#changes", "3 of 3")

	f.cutOff("admin")
	b.click("#switch-all")
	b.press(kb.Tab + "incident" + kb.Enter)
	b.sees("#banners", "is off on this node only.")
	b.sees("#banners", "Redis is failing some or all calls from this node.")
	b.do(chromedp.Reload())
	b.sees("#changes", "pending")
	b.photograph("pending")
	f.reconnect("admin")
	b.sees("#banners", "Every rule and shedder is off.")

	// The page has to notice before its own requests time out.
	b.click(`#changes [aria-label^="Undo the block"]`)
	check(t, testenv.Pause(f.admin.cmd.Process))
	t.Cleanup(func() { _ = testenv.Resume(f.admin.cmd.Process) })
	b.press(kb.Enter)
	b.await(`document.querySelector("#health").innerText === "Disconnected" && document.querySelector("#dialog .primary").disabled`)
	b.sees("#dialog .error", "The outcome is unknown")
	check(t, testenv.Resume(f.admin.cmd.Process))
	b.do(chromedp.Reload())
	b.sees("#health", "node")
	b.sees("#banners", "Outcome unknown: Lift the block of 192.0.2.1.")
}

// inSight holds if nothing is cut off at a side, or needs scrolling sideways.
const inSight = `document.documentElement.scrollWidth <= innerWidth &&
	[...document.querySelectorAll(".scroll, .card, #banners, dialog[open]")].every((e) => e.scrollWidth <= e.clientWidth)`

func TestTheConsoleFitsManyRulesAndLongNames(t *testing.T) {
	long := strings.Repeat("checkout_service_", 6)
	policy := "version: 1\nrules:\n  - {name: " + long + ", key: [ip, header.x-api-key], algorithm: sliding_log, rate: 1/hour}\n"
	for i := range 60 {
		policy += fmt.Sprintf("  - {name: rule-%d, match: {path: /%[1]d}, key: ip, rate: 1/s}\n", i)
	}
	n := startNode(t, append(withAdmin, "--policy", tempFile(t, "policy.yaml", policy))...)
	const address = "2001:db8:1234:5678:9abc:def0:1234:5678"
	tally(1200, 4, func(int) reply {
		return fetch("POST", n.url("api", "/v1/check"), `{"ip": "`+address+`", "headers": {"x-api-key": "`+customer+`"}}`)
	})
	signature := " --reason " + strings.Repeat("a_long_reason_", 14) + " --by " + strings.Repeat("name", 16)
	n.operate(t, "override --rule "+long+" --key "+address+" --key "+customer+" --rate 5000/hour"+signature)
	n.operate(t, "block --ip "+address+signature)
	n.operate(t, "rule --all shadow --for 7d --reason incident")

	b := signIn(t, n)
	b.await(`document.querySelectorAll("#rules .rule").length === 61`)
	b.sees("#banners", time.Now().AddDate(0, 0, 7).Format("2 Jan"))
	b.explain(address)
	b.sees("#explanation", long)
	b.sees("#top", "1,199")
	for _, width := range []int64{1280, 700, 390} {
		b.do(chromedp.EmulateViewport(width, 3000))
		b.photograph(fmt.Sprint("long-", width))
		b.await(inSight)
		b.do(chromedp.EmulateViewport(width, 800))
		b.await(`(scrollTo(0, document.body.scrollHeight), scrollY > 0) &&
			((r) => r.top >= 0 && r.bottom < innerHeight / 3)(document.querySelector("#banners .banner").getBoundingClientRect())`)
		b.photograph(fmt.Sprint("scrolled-", width))
		b.click(`#explanation [aria-label^="Override"]`)
		b.await(inSight)
		b.press(kb.Escape)
	}
}
