package report

import (
	"encoding/xml"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
)

var update = flag.Bool("update", false, "redraw the pictures in docs/images")

func TestThePicturesAndPeaksInTheDocsAreCurrent(t *testing.T) {
	docs := filepath.Join(testenv.Root(), "docs")
	page, err := os.ReadFile(filepath.Join(docs, "choosing.md"))
	if err != nil {
		t.Fatal(err)
	}
	for _, scenario := range replay.Scenarios {
		c, err := scenario.Compare(t.Context(), headgate.Per(100, time.Minute), 0, replay.Options{Charts: true})
		if err != nil {
			t.Fatal(err)
		}
		path, drawn := filepath.Join(docs, "images", "scenario-"+scenario.Name+".svg"), Compare(c).SVG()
		if err := xml.Unmarshal([]byte(drawn), new(struct{})); err != nil {
			t.Errorf("%s is not well formed: %v", path, err)
		}
		if *update {
			if err := os.WriteFile(path, []byte(drawn), 0o666); err != nil {
				t.Fatal(err)
			}
		}
		if kept, _ := os.ReadFile(path); string(kept) != drawn {
			t.Errorf("%s is out of date: run go test ./internal/report -update", path)
		}
		row := "| `" + scenario.Name + "` |"
		for _, a := range c.Algorithms {
			row += fmt.Sprintf(" %d |", a.Peak)
		}
		if !strings.Contains(string(page), row) {
			t.Errorf("choosing.md lacks the row %s", row)
		}
	}
}

func TestTextFromALogStaysText(t *testing.T) {
	const key = "canary-123</td><script>x</script>\x1b[2J\u202e\xff"
	path := filepath.Join(t.TempDir(), "<img src=x>.csv")
	log := "time,key\n" + strings.Repeat("1741083630,"+key+"\n", 20) + "<script>y</script>\x1b]0;z\a\u009b\n"
	if err := os.WriteFile(path, []byte(log), 0o600); err != nil {
		t.Fatal(err)
	}
	logs := replay.Logs{Paths: []string{path}, Options: accesslog.Options{}}
	for _, show := range []bool{false, true} {
		options := replay.Options{ShowKeys: show, Charts: true, Policy: "<img src=y>\x1b.yaml"}
		result, err := replay.Run(t.Context(), logs, rules.Default(), nil, options)
		if err != nil {
			t.Fatal(err)
		}
		comparison, err := replay.Compare(t.Context(), logs, replay.Selection{Key: []string{"key"}}, headgate.Per(1, time.Hour), 0, options)
		if err != nil {
			t.Fatal(err)
		}
		for _, d := range []*Document{Replay(result), Compare(comparison)} {
			var page strings.Builder
			if err := d.WriteHTML(&page); err != nil {
				t.Fatal(err)
			}
			if html := page.String(); strings.Contains(html, "<script") || strings.Contains(html, "<img") || !strings.Contains(html, "&lt;script&gt;y") {
				t.Errorf("markup reached the page of %s", d.command)
			}
			for _, out := range []string{d.Text(), page.String()} {
				if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) || strings.Contains(out, "canary-123") != show {
					t.Errorf("with keys shown %v: %q", show, out)
				}
			}
		}
	}
}

func TestNumbersForPeople(t *testing.T) {
	for _, c := range [][2]string{
		{percent(0, 0), "0%"}, {percent(1, 1e6), "<0.01%"}, {percent(1, 2000), "0.05%"}, {percent(9999, 10000), ">99.9%"}, {percent(5, 5), "100%"},
		{delay(0), "-"}, {delay(1.5), "1.5 ms"}, {delay(59_000), "59 s"}, {delay(200_000), "3 min 20 s"}, {duration(49 * time.Hour), "2 d 1 h"},
		{fmt.Sprint(roundUp(0), roundUp(100), roundUp(1075)), "2 100 1200"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}
