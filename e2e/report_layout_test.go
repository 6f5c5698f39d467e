package e2e

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

// findHidden lists whatever sticks out of the window or its section, is cut short, is too small to read, or overlaps on a time axis.
const findHidden = `[...document.querySelectorAll("main *")].filter(e => {
	const box = e.getBoundingClientRect(), style = getComputedStyle(e)
	if (box.width == 0) return false
	const frame = (e.parentElement.closest("section, .figure") ?? document.body).getBoundingClientRect()
	const labels = e.matches("text[x]") ? [...e.parentElement.querySelectorAll("text[x]")] : []
	return box.left < frame.left - 1 || box.right > Math.min(frame.right, innerWidth) + 1 ||
		e instanceof HTMLElement && e.clientWidth > 0 && e.scrollWidth > e.clientWidth + 1 ||
		parseFloat(style.fontSize) < 10 || e.matches("text") && box.height < 10 ||
		labels.some(other => other != e && other.getBoundingClientRect().left > box.left && other.getBoundingClientRect().left < box.right)
}).map(e => e.tagName + " " + e.textContent.slice(0, 30))`

var longRuleName = strings.Repeat("payments-europe-", 7)

// crowdedReplay returns a policy of 12 long-named rules, of which the last refuses most, and a log of long keys and high costs.
func crowdedReplay(t *testing.T) (policy, log string) {
	policy, log = "rules:\n", "time,path,key,cost\n"
	for i := range 12 {
		policy += fmt.Sprintf("  - {name: %s%d, match: {path: /r%[2]d}, key: attr.key, rate: 1000000000/hour}\n", longRuleName, i)
		for j := range 2*i + 4 {
			log += fmt.Sprintf("%d,/r%d,%[4]s%[3]d%[4]s,900000000\n", 1741083600+10*i, i, j%2, strings.Repeat("k", 200))
		}
	}
	policy += "  - {name: paced, algorithm: leaky_bucket, rate: 2/s, queue: 20, cost: 1}\n  - {name: trial, rate: 3/min, cost: 1, mode: shadow}\n"
	return tempFile(t, "policy.yaml", policy), tempFile(t, strings.Repeat("журнал", 15)+".csv", log+strings.Repeat("x", 300)+"\n")
}

func writeReport(t *testing.T, args ...string) (url string) {
	page := filepath.Join(t.TempDir(), "report.html")
	if _, stderr, status := runHeadgate(t, append(args, "--html", page)...); status != 0 {
		t.Fatal(stderr)
	}
	return "file://" + page
}

func textsOf(ctx context.Context, t *testing.T, selector string) []string {
	t.Helper()
	texts, err := chromedp.Run(ctx, chromedp.Evaluate[[]string](fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.textContent)`, selector)))
	if err != nil {
		t.Fatal(err)
	}
	return texts
}

func TestReportsFitEveryScreenAndSheet(t *testing.T) {
	ctx := openBrowser(t)
	policy, log := crowdedReplay(t)
	for _, args := range [][]string{
		{"replay", "--show-keys", "--policy", policy, "--against", policy, log},
		{"compare", "--show-keys", "--rate", "10000000/s", log},
		{"compare", "--scenario", "boundary"},
		{"advise", "--show-keys", "--rate", "1000000000/day", log},
	} {
		if err := chromedp.Do(ctx, chromedp.Navigate(writeReport(t, args...))); err != nil {
			t.Fatal(err)
		}
		// 680 pixels is an A4 sheet within margins of 15 mm.
		for width, media := range map[int64]string{390: "screen", 660: "screen", 1024: "screen", 1280: "screen", 680: "print"} {
			if _, err := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Media: media}); err != nil {
				t.Fatal(err)
			}
			if err := chromedp.Do(ctx, chromedp.EmulateViewport(width, 900)); err != nil {
				t.Fatal(err)
			}
			if hidden, err := chromedp.Run(ctx, chromedp.Evaluate[[]string](findHidden)); err != nil || len(hidden) > 0 {
				t.Errorf("%s on %s at %d pixels: %v, %q", args[0], media, width, err, hidden[:min(len(hidden), 5)])
			}
		}
	}
}

func TestAReportDrawsEveryRuleAndKeepsNamesApart(t *testing.T) {
	ctx := openBrowser(t)
	policy, log := crowdedReplay(t)
	if err := chromedp.Do(ctx, chromedp.Navigate(writeReport(t, "replay", "--show-keys", "--policy", policy, log))); err != nil {
		t.Fatal(err)
	}
	lanes := slices.DeleteFunc(textsOf(ctx, t, ".lane .name"), func(name string) bool { return !strings.HasPrefix(name, longRuleName) })
	if len(lanes) != 12 || lanes[0] != longRuleName+"11" || lanes[11] != longRuleName+"0" {
		t.Errorf("lanes: %q", lanes)
	}
	if keys := textsOf(ctx, t, ".detail td:first-child"); keys[0] == keys[1] || len(keys[0]) > 200 {
		t.Errorf("keys: %q", keys[:2])
	}
	legend := textsOf(ctx, t, ".legend span")
	if !slices.Contains(legend, "refused by another rule") || !slices.Contains(legend, "would be refused (shadow)") || len(textsOf(ctx, t, ".bar .others")) == 0 {
		t.Errorf("legend: %q", legend)
	}

	if err := chromedp.Do(ctx, chromedp.Navigate(writeReport(t, "compare", "--scenario", "boundary"))); err != nil {
		t.Fatal(err)
	}
	if card := textsOf(ctx, t, ".figure:nth-child(3) dd"); card[0] != "200 passed in 1 min" || card[1] != "twice the rate" {
		t.Errorf("the fixed window's card: %q", card)
	}
}
