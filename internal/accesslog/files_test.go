package accesslog

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text) // a buffer does not fail
	w.Close()
	return out.String()
}

var keyAndCost = Options{Extra: []Extra{{Name: "key"}, {Name: "cost", Number: true}}}

func TestSavedFilesGiveTheCleanFilesResult(t *testing.T) {
	const clean = "time,key,cost\n2025-03-14 10:00:00,a,1200\n2025-03-14 10:00:01,b,3\n"
	want := []string{"2025-03-14 10:00:00|||||0|a|1200", "2025-03-14 10:00:01|||||0|b|3"}
	swap := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(swap(",", "\t", "\n", "\r\n"))
	for name, text := range map[string]string{
		"clean":             clean,
		"BOM":               "\ufeff" + clean,
		"UTF-16":            utf16,
		"gzip":              gzipped("\ufeff" + clean),
		"CRLF":              swap("\n", "\r\n"),
		"CR":                swap("\n", "\r"),
		"no last line end":  strings.TrimSpace(clean),
		"semicolons":        "sep=;\n" + swap(",", ";", "1200", "1200,0"),
		"spaces":            swap(",", " , "),
		"capitals":          swap("time,key,cost", "Time Stamp,KEY,Cost"),
		"quotes":            swap("time", `"time"`, "1200", ` "1,200"`, ",a,", `,"a",`),
		"exponent":          swap("1200", "1.2E+03"),
		"title":             "Requests in March\n\nDate,2025-03-15\n" + clean,
		"blank rows":        swap("\n", "\n\n  \n,,\n"),
		"index column":      "\ttime\tkey\tcost\n0\t2025-03-14 10:00:00\ta\t1200\n1\t2025-03-14 10:00:01\tb\t3",
		"joined files":      swap("1200\n", "1200\n\ufefftime,key,cost\n"),
		"line end in cell":  swap("cost\n", "cost,note\n", "1200\n", "1200,\"two\n\"\"lines\"\"\"\n"),
		"quote within cell": swap("cost\n", "cost,note\n", "1200\n", "1200,a 5\" disk\n"),
		"container prefix":  "web-1  | " + swap("cost\n", "cost\nweb-1  | ", "1200\n", "1200\nweb-1  | "),
		"code fence":        "```csv\n" + clean + "```\n",
	} {
		got, summary, err := readText(t, text, keyAndCost)
		if err != nil || !slices.Equal(got, want) || summary.Skipped.Count+summary.BadNumbers.Count != 0 {
			t.Errorf("%s: got %q, %+v, %v", name, got, summary, err)
		}
	}
}

func TestWhatCannotBeReadNamesItsCause(t *testing.T) {
	const row = "2025-03-14 10:00:00,a,1\n"
	zipped := gzipped(strings.Repeat(combined+"\n", 50))
	for _, c := range []struct{ text, field, want string }{
		{"", "", "the log is empty"},
		{strings.Repeat("y\n", maxPreambleLines) + combined, "", "in its first 100,000 lines"},
		{"time,key\n", "", "a header and no rows"},
		{"hello\nworld\n", "", `no readable line; line 1: no readable time: "hello"`},
		{`[{"time":1741083630}]`, "", "a JSON array"},
		{"#Version: 1.0\n#Fields: date time c-ip\n", "", "a header and no rows"},
		{"#Fields: c-ip cs-method\n192.0.2.1 GET", "", "the #Fields line names no time"},
		{"#Fields: date time s-ip c-ip\n2025-03-04 10:00:00 10.0.0.5", "", "3 fields, where the #Fields line names 4"},
		{"2025-03-04 10:00:00 10.0.0.5 GET /a - 80 - 192.0.2.1 200", "", "a layout that is not recognised; describe it with --log-format"},
		{"2025/03/04 10:20:29 [notice] 1#1: start worker", "", "a message of the server"},
		{"starting\n" + strings.Replace(combined, "Mar", "maalis", 1), "", `line 2: the month "maalis" is not known`},
		{strings.Replace(combined, "Mar", "jui", 1), "", `the month "jui" is not known`},
		{strings.Replace(combined, "04/Mar", "30/Feb", 1), "", `there is no date "30/Feb/2025"`},
		{`192.0.2.1:1 [04/Mar/2025:10:20:30.592] db db/one 0/0/5 0 -- 1/1/0/0/0 0/0`, "", "a TCP connection"},
		{`2025-03-04T10:20:30.400000Z db 192.0.2.1:1 10.1.0.5:80 0.001 0.001 0.001 - - 82 305 "- - - " "-" - -`, "", "a TCP connection"},
		{`{"EdgeStartTimestamp":1741083630,"ClientIP":"192.0.2.1","WorkerSubrequest":true}`, "", "a Worker made"},
		{`{"EdgeStartTimestamp":1741083630,"ClientIP":"192.0.2.1","ClientRequestSource":"healthcheck"}`, "", "a Worker made"},
		{`{"at":1741083630,"ip":"192.0.2.1","request_time":"0.003"}`, "", "no readable time"},
		{`{"ip":"192.0.2.1","ti`, "", "not valid JSON, or cut short"},
		{"time\n2025-03-14\n", "", "no time of day"},
		{"time\n01/02/2025 10:00:00\n", "", `:2: the date "01/02/2025" may be 1 February or 2 January: pass --time-format`},
		{"time\n31/01/2025 10:00:00\n01/31/2025 10:00:00", "", ":3: the date \"01/31/2025\" is not written day-first"},
		{"time\n45730.5\n", "", "--time-format seconds or spreadsheet"},
		{"time\n2025-03-14 10:00:00 IST\n", "", "pass --timezone"},
		{"time;cost\n2025-03-14 10:00:00;1.200\n", "", `:2: cost: "1.200" may be a fraction or 1200`},
		{"time,key,cost\n" + row, "key=user", `there is no column "user"; the header has "time, key, cost"`},
		{combined, "key=tenant", `no line has a value for "tenant"`},
		{"time,key,cost\n" + row + "2025-03-14 10:00:00,\"a,1\n" + row, "", ":3: a quote opens a cell here"},
		{zipped[:len(zipped)-10], "", "gzip data is cut short"},
		{"time\n2025-03-14 13:00\n2025-03-14 12:00\n2025-03-14 11:00\n2025-03-14 10:00", "", "from the newest line to the oldest: reverse it, or pass --window 181m"},
	} {
		options := keyAndCost
		options.Fields = fields(t, strings.Fields(c.field)...)
		if _, _, err := readText(t, c.text, options); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestSkippedLinesAreCountedAndShownWithoutTheirKeys(t *testing.T) {
	text := "time,key,cost\n2025-03-14 10:00:00,a,n/a\n\n" + strings.Repeat("never,canary-123,1,/a?token=canary\n", 6) + "8,rows,\n"
	got, summary, err := readText(t, text, keyAndCost)
	if err != nil || len(got) != 1 {
		t.Fatal(got, err)
	}
	skipped := summary.Skipped
	if want := (Line{"standard input", 4, "no readable time", "never,…,1,/a?…"}); skipped.Count != 7 || len(skipped.First) != 5 || skipped.First[0] != want {
		t.Errorf("skipped: %+v", skipped)
	}
	if bad := summary.BadNumbers; bad.Count != 1 || bad.First[0].Number != 2 || bad.First[0].Text != "n/a" {
		t.Errorf("bad numbers: %+v", bad)
	}
}

func TestASkippedLineShowsNoSecret(t *testing.T) {
	for line, want := range map[string]string{
		`{"time":"soon","Authorization":"canary"}`:                   `{"time":"soon","Authorization":…`,
		`{"request":{"headers":{"Cookie":["a=canary; b=canary"]}}}`:  `{"request":{"headers":{"Cookie":…`,
		`{"log":"{\"x-api-key\": \"canary\"}\n"}`:                    `{"log":"{\"x-api-key\":…`,
		`{"who":"sk-canary4eC39HqLyj"}`:                              `{"who":"…"}`,
		`Authorization: Digest username="canary", response="canary"`: `Authorization:…`,
		`192.0.2.1 bearer canary GET /a`:                             `192.0.2.1 bearer …`,
		`192.0.2.1 "GET /a?sig=canary HTTP/1.1" 200 "canary"`:        `192.0.2.1 "GET /a?… HTTP/1.1" 200 "…"`,
		`192.0.2.1 sid=canary; id="a canary" done`:                   `192.0.2.1 sid=… id=… done`,
		`fetching https://ann:canary@shop.example/reset/canary1234`:  `fetching https://…@shop.example/reset/…`,
		`2025-03-04T10:20:30.123456789Z worker 1741083630 restarted`: `2025-03-04T10:20:30.123456789Z worker 1741083630 restarted`,
		"time,Authorization,path\n1741083630,a,/\nsoon,canary,/a":    `soon,…,/a`,
		"#Fields: date time cs(Cookie)\nsoon late canary":            `soon late …`,
	} {
		text := line + "\n" + combined
		if strings.Contains(line, "\n") {
			text = line + "\n2025-03-04 10:20:30 a"
		}
		_, summary, err := readText(t, text, Options{})
		if err != nil || summary.Skipped.Count == 0 || summary.Skipped.First[0].Text != want {
			t.Errorf("%s: got %+v, %v\nwant %s", line, summary, err, want)
		}
		if _, _, err := readText(t, line, Options{}); err != nil && strings.Contains(err.Error(), "canary") {
			t.Error(err)
		}
	}
}

func TestTheLineLimit(t *testing.T) {
	padded := func(size int) string { return combined + strings.Repeat(" ", size-len(combined)) + "\r\n" }
	got, summary, err := readText(t, padded(MaxLine)+padded(MaxLine+1)+padded(3*MaxLine)+"junk\n"+combined, Options{})
	if err != nil || len(got) != 2 || summary.Skipped.Count != 3 {
		t.Fatalf("got %d requests, %+v, %v", len(got), summary, err)
	}
	for i, line := range summary.Skipped.First {
		if line.Number != i+2 || strings.Contains(line.Reason, "1 MiB") != (i < 2) {
			t.Errorf("skipped line %d: %+v", i, line)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAnEndlessLineIsRefused(t *testing.T) {
	if _, _, err := readPaths(t, Options{Stdin: endless{}}, Stdin); err == nil || !strings.Contains(err.Error(), "longer than 1 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestCancellingEndsAReadThatWaitsForInput(t *testing.T) {
	in, out := io.Pipe()
	defer out.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Read(ctx, []string{Stdin}, Options{Stdin: in}, func(*Record) error { return nil }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestALateLineIsJudgedAtTheNewestTime(t *testing.T) {
	options := keyAndCost
	options.Window = time.Minute
	got, summary, err := readText(t, "time,key\n100,a\n200,b\n140,c\n139,d\n201,e", options)
	var order []string
	for _, line := range got {
		order = append(order, line[14:19]+line[len(line)-2:])
	}
	if want := []string{"01:40a|", "02:20c|", "03:20b|", "03:20d|", "03:21e|"}; err != nil || !slices.Equal(order, want) {
		t.Fatalf("got %q, %v", order, err)
	}
	if summary.Late.Count != 1 || summary.Late.First[0].Number != 5 || summary.Lateness != 61*time.Second {
		t.Errorf("%+v", summary)
	}
}

func TestMergingEqualsAStableSort(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(rt *rapid.T) {
		type line struct {
			at int64
			id string
		}
		var all []line
		var paths []string
		var size int64
		for file := range rapid.SampledFrom([]int{1, 3, maxEager + 2}).Draw(rt, "files") {
			text, newest := "time,key\n", int64(100)
			for i := range rapid.IntRange(1, 20).Draw(rt, "lines") {
				at := newest + rapid.Int64Range(-10, 10).Draw(rt, "step")
				newest = max(newest, at)
				all = append(all, line{at * 1e6, fmt.Sprint(file, ".", i)})
				text += fmt.Sprint(at, ",", file, ".", i, "\n")
			}
			paths = append(paths, filepath.Join(dir, fmt.Sprint(file)))
			size += int64(len(text))
			if err := os.WriteFile(paths[file], []byte(text), 0o600); err != nil {
				rt.Fatal(err)
			}
		}
		slices.SortStableFunc(all, func(a, b line) int { return int(a.at - b.at) })

		var got []line
		var read, total int64
		// One second more than the disorder, so that ties at the window's edge keep their order too.
		options := Options{Extra: []Extra{{Name: "key"}}, Window: 11 * time.Second, Progress: func(r, t int64) { read, total = r, t }}
		summary, err := Read(t.Context(), paths, options, func(r *Record) error {
			got = append(got, line{r.Micros, r.Extra[0]})
			return nil
		})
		if err != nil || !slices.Equal(got, all) || summary.Late.Count != 0 || len(summary.Files) != len(paths) {
			rt.Fatalf("got %v, %+v, %v\nwant %v", got, summary, err, all)
		}
		if read != size || total != size {
			rt.Fatalf("progress ended at %d of %d, want %d", read, total, size)
		}
	})
}
