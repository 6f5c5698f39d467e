package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// A tab shows the console.
type tab struct {
	*testing.T
	ctx context.Context
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func (b tab) click(selector string) {
	b.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q)?.checkVisibility()", selector))
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

func (b tab) press(keys string) { b.do(chromedp.KeyEvent(keys)) }

func (b tab) await(condition string) {
	b.Helper()
	eventually(b.T, condition, func() bool {
		holds, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		return err == nil && holds
	})
}

func (b tab) sees(selector, text string) {
	b.Helper()
	b.await(fmt.Sprintf("(e => e.checkVisibility() && e.innerText.includes(%q))(document.querySelector(%q))", text, selector))
}

// photograph saves the page in the folder $HEADGATE_SCREENSHOTS, if that is set.
func (b tab) photograph(name string) {
	if dir := os.Getenv("HEADGATE_SCREENSHOTS"); dir != "" {
		image, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		if err != nil || os.WriteFile(filepath.Join(dir, name+".png"), image, 0o600) != nil {
			b.Errorf("no screenshot %s: %v", name, err)
		}
	}
}

// openConsole fails the test if the page throws, or asks anything of another host.
func openConsole(t *testing.T, url string) tab {
	b := tab{t, openBrowser(t)}
	var mu sync.Mutex
	var faults []string
	err := chromedp.Listen(b.ctx, func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch event := event.(type) {
		case *network.EventRequestWillBeSent:
			if asked := event.Request.URL; !strings.HasPrefix(asked, url) && !strings.HasPrefix(asked, "data:") {
				faults = append(faults, "asked for "+asked)
			}
		case *runtime.EventExceptionThrown:
			faults = append(faults, event.ExceptionDetails.Exception.Description)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		if len(faults) > 0 {
			t.Errorf("the page: %q", faults)
		}
	})
	b.do(chromedp.EmulateViewport(1280, 900), chromedp.Navigate(url))
	return b
}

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
	b.press("<script>alert(1)</script>" + kb.Enter)
	b.sees("#toast", "local to it")
	b.sees("#explanation", "6 of 6 left")
	b.sees("#audit", "<script>alert(1)</script>")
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
