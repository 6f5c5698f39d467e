package accesslog

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func berlin(t *testing.T) *time.Location {
	t.Helper()
	zone, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	return zone
}

func TestEveryMonthInOtherLanguages(t *testing.T) {
	for _, names := range []string{
		"Jan Feb Mär Apr Mai Jun Jul Aug Sep Okt Nov Dez", "janv. févr. mars avril mai juin juil. août sept. oct. nov. déc.",
		"ene feb mar abr may jun jul ago sep oct nov dic", "gen feb mar apr mag giu lug ago set ott nov dic",
		"jan fev mar abr mai jun jul ago set out nov dez", "jan feb mrt apr mei jun jul aug sep okt nov dec",
	} {
		for i, name := range strings.Fields(names) {
			got, _, err := readText(t, `192.0.2.1 - - [01/`+name+`/2025:10:00:00 +0000] "GET / HTTP/1.1" 200 5`, Options{})
			if err != nil || !strings.HasPrefix(got[0], fmt.Sprintf("2025-%02d-01 10:00:00", i+1)) {
				t.Errorf("%s: got %q, %v", name, got, err)
			}
		}
	}
}

func TestLocalTimesAroundAChangeOfTheClocks(t *testing.T) {
	for _, c := range []struct {
		name, day, local, utc, warning string
		window                         time.Duration
	}{
		{"the hour twice", "2025-10-26", "01:50 02:00 02:30 02:50 02:00 02:30 02:50 03:00", "23:50 00:00 00:30 00:50 01:00 01:30 01:50 02:00", "came twice", 0},
		{"few lines", "2025-10-26", "02:00 02:20 02:00", "00:00 00:20 01:00", "came twice", 0},
		{"under a wide window", "2025-10-26", "02:00 02:50 02:00 02:50", "00:00 00:50 01:00 01:50", "came twice", 3 * time.Hour},
		{"stragglers", "2025-10-26", "02:58 02:57 02:00 02:59 02:01 02:30 03:00 02:59", "00:57 00:58 00:59 01:00 01:01 01:30 01:59 02:00", "came twice", 0},
		{"newest first", "2025-10-26", "03:20 03:10 03:00 02:40 02:10 02:40 02:10", "00:10 00:40 01:10 01:40 02:00 02:10 02:20", "came twice", 3 * time.Hour},
		{"abbreviations", "2025-10-26", "02:10CEST 02:20CET", "00:10 01:20", "", 0},
		{"spring", "2025-03-30", "01:59 03:00", "00:59 01:00", "", 0},
		{"an hour that never was", "2025-03-30", "01:59 02:30", "00:59 01:30", "did not exist", 0},
	} {
		text := "time\n" + c.day + " " + strings.ReplaceAll(c.local, " ", "\n"+c.day+" ")
		got, summary, err := readText(t, text, Options{Zone: berlin(t), Window: max(c.window, DefaultWindow)})
		for i := range got {
			got[i] = got[i][11:16]
		}
		if err != nil || strings.Join(got, " ") != c.utc || summary.Late.Count > 0 || warned(summary, c.warning) != (c.warning != "") {
			t.Errorf("%s: got %q, %+v, %v", c.name, got, summary, err)
		}
	}
	_, summary, err := readText(t, "time\n2025-10-26 02:00\n2025-10-26 02:50\n2025-10-26 02:00\n2025-10-26 02:50", Options{Window: DefaultWindow})
	if err != nil || !warned(summary, "pass --timezone") {
		t.Errorf("with no zone: %+v, %v", summary, err)
	}
}

// Every change of these zones' clocks in a year, with a line every ten minutes.
func TestALocalLogReadsBackAsItWasWritten(t *testing.T) {
	for _, name := range []string{"America/New_York", "Australia/Lord_Howe", "America/Santiago", "Europe/Dublin", "Pacific/Auckland"} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		r := timeReader{zone: zone}
		for at := time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC); at.Year() == 2025; at = at.Add(10 * time.Minute) {
			if got, err := r.read(at.In(zone).Format(time.DateTime)); err != nil || got != at.UnixMicro() {
				t.Fatalf("%s: %v was read as %v, %v", name, at, time.UnixMicro(got).UTC(), err)
			}
		}
	}
}

const (
	start = 1741082400
	year  = 365 * 86400
)

// steadyLog has a line every ten seconds, and moves those that shift picks.
func steadyLog(lines int, shift func(i int) int) string {
	var text strings.Builder
	text.WriteString("time\n")
	for i := range lines {
		fmt.Fprintln(&text, start+10*i+shift(i))
	}
	return text.String()
}

func TestLinesDatedFarFromTheRestAreSetAside(t *testing.T) {
	const lines = 3000
	for _, c := range []struct {
		name               string
		from, to, step, by int
		setAside           bool
	}{
		{"one a year ahead", 40, 41, 1, year, true},
		{"half an hour ahead", 40, 41, 1, 1800, true},
		{"the first", 0, 1, 1, year, true},
		{"the second", 1, 2, 1, year, true},
		{"the last but one", lines - 2, lines - 1, 1, year, true},
		{"the last", lines - 1, lines, 1, year, true},
		{"the first, a year behind", 0, 1, 1, -year, true},
		{"a run", 40, 340, 1, year, true},
		{"one server in three", 1, lines - 3, 3, year, true},
		{"a real gap", 40, lines, 1, year, false},
		{"a last line the next day", lines - 1, lines, 1, 86400, false},
	} {
		moved := func(i int) bool { return i >= c.from && i < c.to && (i-c.from)%c.step == 0 }
		var want []string
		text := steadyLog(lines, func(i int) (by int) {
			if moved(i) {
				by = c.by
			}
			if by == 0 || !c.setAside {
				want = append(want, time.Unix(int64(start+10*i+by), 0).UTC().Format(time.DateTime)+"|||||0")
			}
			return by
		})
		got, s, err := readText(t, text, Options{Window: DefaultWindow})
		if err != nil || !slices.Equal(got, want) || s.Late.Count > 0 || s.Files[0].Requests != s.Requests || s.Skipped.Count != lines-s.Requests {
			t.Errorf("%s: got %d requests, want %d; %+v, %v", c.name, len(got), len(want), s, err)
		} else if c.setAside && (s.Warnings[0].Count != s.Skipped.Count || s.Warnings[0].First.Number != c.from+2 || !strings.HasPrefix(s.Skipped.First[0].Reason, "dated 202")) {
			t.Errorf("%s: %+v", c.name, s)
		}
	}
}

func TestAnOutlierDoesNotHoldBackItsFileInAMerge(t *testing.T) {
	for _, files := range []int{2, maxEager + 1} {
		var paths []string
		for file := range files {
			paths = append(paths, filepath.Join(t.TempDir(), "log"))
			text := steadyLog(100, func(i int) int { return map[int]int{file: year}[i] })
			if err := os.WriteFile(paths[file], []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		got, s, err := readPaths(t, Options{Window: DefaultWindow}, paths...)
		if err != nil || len(got) != 99*files || s.Late.Count > 0 || s.Warnings[0].Count != int64(files) || s.Last.Unix() != start+990 {
			t.Errorf("%d files: %+v, %v", files, s, err)
		}
	}
}

func TestANewestFirstLogIsNotTakenForOutliers(t *testing.T) {
	for _, step := range []int{20, 3600, 40 * 86400} {
		text := steadyLog(50, func(i int) int { return -i * step })
		if _, _, err := readText(t, text, Options{Window: DefaultWindow}); err == nil || !strings.Contains(err.Error(), "newest line to the oldest") {
			t.Errorf("%d s apart: %v", step, err)
		}
	}
}

func TestLateLinesDoNotPileUpInMemory(t *testing.T) {
	order := reorderer{window: DefaultWindow.Microseconds()}
	var previous int64
	push := func(seconds int64) {
		order.push(&Record{Micros: seconds * 1e6})
		for record := order.pop(false); record != nil; record = order.pop(false) {
			if record.Micros < previous {
				t.Fatalf("%d follows %d", record.Micros, previous)
			}
			previous = record.Micros
		}
	}
	push(start + year)
	for i := range int64(3 * maxLateHeld) {
		push(start + i)
	}
	push(start + year - 1)
	if !order.empty() {
		t.Errorf("%d records are held", len(order.inOrder)+len(order.stragglers))
	}
}
