package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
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

// signIn opens the console of a node.
func signIn(t *testing.T, n *node) tab {
	b := openConsole(t, n.url("admin", "/"))
	b.enter(adminToken, "")
	return b
}

func (b tab) enter(token, name string) {
	b.Helper()
	b.sees("#gate", "Admin token")
	b.fill("#token", token)
	b.fill("#name", name)
	b.click("#sign-in button")
	b.sees("#health", "node")
}

// another opens a second tab of the same browser.
func (b tab) another(url string) tab {
	ctx, closeTab := chromedp.NewContext(b.ctx)
	b.Cleanup(closeTab)
	other := tab{b.T, ctx}
	other.do(chromedp.Navigate(url))
	return other
}

func (b tab) toFront() {
	_, err := chromedp.Call(b.ctx, page.BringToFront, cdp.Empty{})
	check(b.T, err)
}

func (b tab) fill(selector, text string) {
	b.Helper()
	quoted, _ := json.Marshal(text)
	b.await(fmt.Sprintf("(document.querySelector(%q).value = %s, true)", selector, quoted))
}

func (b tab) explain(key string) {
	b.Helper()
	b.fill("#explain-key [name=key]", key)
	b.click("#explain-key button")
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
