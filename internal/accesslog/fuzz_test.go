package accesslog

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func FuzzRead(f *testing.F) {
	for _, format := range formats {
		f.Add(format.line + "\n2025-03-04T10:20:30Z stdout P " + format.line)
	}
	f.Add("title\ntime;key;cost\r\n14.03.2025 10:00;\"a\nb\";1 200\n")
	f.Add(`{"log":"web | x\n","time":"2025-03-04T10:20:30Z"}`)
	f.Add(gzipped(combined))
	f.Add(iisLog)
	f.Add(cloudFrontLog)
	f.Add("<190>1 - h a - - - a, 10.0.0.5:80 192.0.2.1 - - [01/Mai/2025:10:00:00] 200 \"GET /\"")
	f.Fuzz(func(t *testing.T, text string) {
		options := Options{Stdin: strings.NewReader(text), Window: time.Minute, Extra: []Extra{
			{Name: "header.user-agent"}, {Name: "attr.key"}, {Name: "cost", Number: true},
		}}
		var requests, previous int64
		summary, err := Read(t.Context(), []string{Stdin}, options, func(r *Record) error {
			if r.Micros < previous || r.Micros > latest {
				t.Errorf("time %d follows %d", r.Micros, previous)
			}
			if cost, err := strconv.ParseUint(r.Extra[2], 10, 63); r.Extra[2] != "" && (err != nil || cost > maxUnits) {
				t.Errorf("cost %q", r.Extra[2])
			}
			requests, previous = requests+1, r.Micros
			return nil
		})
		if err == nil && (requests == 0 || summary.Requests != requests || summary.Files[0].Requests != requests) {
			t.Errorf("%d requests, yet %+v", requests, summary)
		}
	})
}

func FuzzLogFormat(f *testing.F) {
	for _, c := range logFormats {
		f.Add(c.format, c.line)
	}
	f.Fuzz(func(t *testing.T, format, text string) {
		parsed, err := ParseLogFormat(format)
		if err != nil {
			return
		}
		if got, summary, err := readText(t, text, Options{LogFormat: parsed}); err == nil && (len(got) == 0 || summary.Requests != int64(len(got))) {
			t.Errorf("%d requests, yet %+v", len(got), summary)
		}
	})
}

func FuzzLines(f *testing.F) {
	f.Add("a\r\nb\rc\n\nd", 0)
	f.Add("\r\n\r", blockSize-1)
	lineEnd := regexp.MustCompile("\r\n|\r|\n")
	f.Fuzz(func(t *testing.T, text string, padding int) {
		text = strings.Repeat("x", min(max(padding, 0), 2*blockSize)) + text
		want := lineEnd.Split(text, -1)
		if want[len(want)-1] == "" {
			want = want[:len(want)-1]
		}
		var got []string
		r := lineReader{from: strings.NewReader(text)}
		for line, err := r.next(); !errors.Is(err, io.EOF); line, err = r.next() {
			got = append(got, line)
		}
		if len(text) <= MaxLine && !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

// FuzzTime holds the hand-written reader to the standard library's.
func FuzzTime(f *testing.F) {
	f.Add("2025-03-04T10:20:30.123456789+05:30")
	f.Add("04/Mar/2025:10:20:30 -0800")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := new(timeReader).read(text)
		for _, layout := range []string{time.RFC3339, "02/Jan/2006:15:04:05 -0700"} {
			if want, wantErr := time.Parse(layout, text); wantErr == nil && want.Year() > 1971 && want.Year() < 2199 &&
				(err != nil || got != want.UnixMicro()) {
				t.Errorf("got %v, %v; want %v", time.UnixMicro(got), err, want)
			}
		}
	})
}
