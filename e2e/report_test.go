package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
)

// reportFacts is what a browser makes of a report.
type reportFacts struct {
	Figures              []int
	Lanes                []string
	RefusedBars, Foreign int
	RefusedFill, Client  string
	Overflows            bool
}

const readReport = `({
	Figures: [...document.querySelectorAll(".figure .value")].map(e => parseInt(e.textContent)),
	Lanes: [...document.querySelectorAll(".lane .name")].map(e => e.textContent),
	RefusedBars: [...document.querySelectorAll("svg .bar .refused")].filter(e => e.getBoundingClientRect().height >= 1).length,
	RefusedFill: getComputedStyle(document.querySelector("svg .refused")).fill,
	Client: document.querySelector(".detail td").textContent,
	Foreign: document.querySelectorAll("script, img, link, iframe").length,
	Overflows: document.documentElement.scrollWidth > innerWidth,
})`

func TestReportsInABrowser(t *testing.T) {
	ctx := openBrowser(t)
	var fetched atomic.Int64
	err := chromedp.Listen(ctx, func(event any) {
		if request, ok := event.(*network.EventRequestWillBeSent); ok && !strings.HasSuffix(request.Request.URL, "/report.html") {
			fetched.Add(1)
		}
	})
	if err != nil {
		t.Fatal(err)
	}

	const markup = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"
	log := tempFile(t, "log.csv", "time,key\n"+strings.Repeat("2025-03-04 10:00:59,"+markup+"\n", 30)+strings.Repeat("2025-03-04 10:01:00,"+markup+"\n", 30))
	for _, c := range []struct {
		args    []string
		figures []int
		lanes   []string
	}{
		{[]string{"compare", "--rate", "20/min"}, []int{40, 40, 20, 40, 40}, []string{"Token bucket", "Leaky bucket", "Fixed window", "Sliding log", "Sliding counter"}},
		{[]string{"replay"}, []int{60, 11, 49}, []string{"Whole policy"}},
	} {
		page := filepath.Join(t.TempDir(), "report.html")
		if _, stderr, status := runHeadgate(t, append(c.args, "--show-keys", "--html", page, log)...); status != 0 {
			t.Fatal(stderr)
		}
		for _, width := range []int64{1200, 400} {
			if err := chromedp.Do(ctx, chromedp.EmulateViewport(width, 900), chromedp.Navigate("file://"+page)); err != nil {
				t.Fatal(err)
			}
			got, err := chromedp.Run(ctx, chromedp.Evaluate[reportFacts](readReport))
			if err != nil {
				t.Fatal(err)
			}
			if !slices.Equal(got.Figures, c.figures) || !slices.Equal(got.Lanes, c.lanes) || got.RefusedBars != 2*len(c.lanes) ||
				got.RefusedFill == "rgb(0, 0, 0)" || got.Client != markup || got.Foreign > 0 || got.Overflows {
				t.Errorf("%s at %d pixels: %+v", c.args[0], width, got)
			}
		}
	}
	if n := fetched.Load(); n > 0 {
		t.Errorf("the pages asked for %d other resources", n)
	}
}
