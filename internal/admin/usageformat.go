package admin

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// usageWriter writes a [UsageReport] a total at a time, as JSON or as CSV. It sends
// nothing until the first total or the end, so an early error can still have its status.
type usageWriter struct {
	response http.ResponseWriter
	heading  UsageHeading
	csv      bool

	body      *bufio.Writer
	separator string
}

func (u *usageWriter) started() bool { return u.body != nil }

func (u *usageWriter) start() {
	if u.started() {
		return
	}
	u.body = bufio.NewWriterSize(u.response, 32<<10)
	h := u.response.Header()
	h[noteHeader] = u.heading.Notes
	if u.csv {
		h.Set("Content-Type", "text/csv; charset=utf-8")
		fmt.Fprintln(u.body, "key,sha256,window_start,window_end,used,limit,overage")
	} else {
		h.Set("Content-Type", "application/json")
		fmt.Fprintf(u.body, `{%s,"totals":[`, membersOf(u.heading))
	}
}

// write reports whether the client is still there.
func (u *usageWriter) write(t *KeyTotal) bool {
	u.start()
	var err error
	if u.csv {
		limit := ""
		if t.Limit != nil {
			limit = strconv.FormatInt(*t.Limit, 10)
		}
		_, err = fmt.Fprintf(u.body, "%s,%s,%s,%s,%d,%s,%d\n",
			textCell(t.Key), textCell(t.SHA256), t.Start.Format(time.RFC3339), t.End.Format(time.RFC3339), t.Used, limit, t.Overage)
	} else {
		_, err = u.body.WriteString(u.separator + "\n{" + membersOf(t) + "}")
		u.separator = ","
	}
	return err == nil
}

func (u *usageWriter) finish(summary UsageSummary) {
	if u.start(); !u.csv {
		fmt.Fprintf(u.body, "\n],%s}\n", membersOf(summary))
	}
	u.body.Flush()
}

// membersOf is a struct's JSON without its braces.
func membersOf(value any) string {
	text, _ := json.Marshal(value) // these types hold nothing that can fail
	return string(text[1 : len(text)-1])
}

var (
	// notText matches what a spreadsheet would run as a formula, or read as a number, a
	// date, a time or a truth value. The apostrophe is there so that the mark can be undone.
	notText = regexp.MustCompile(`(?i)^(?:\s*[-=+@'＝＋－＠]|[\s$€£(]*[.,]?\d[\d\s.,:/%eE+)-]*(?:[ap]m)?$|(?:true|false)$|` +
		`(?:\d+[-/ ]?)?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[-/ ]?\d+$|\d+[-/ ]?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}$)`)
	// unchanged matches those of them that it shows and saves as they are written.
	unchanged = regexp.MustCompile(`^(?:0|[1-9]\d{0,10}|\d{1,3}(?:\.\d{1,3}){3})$`)
)

// textCell quotes text, with an apostrophe in front if a spreadsheet would change it or
// run it. It is always quoted, since some spreadsheets split a line at each semicolon.
func textCell(text string) string {
	if text == "" {
		return ""
	}
	if notText.MatchString(text) && !unchanged.MatchString(text) {
		text = "'" + text
	}
	return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
}

// WriteUsage puts the largest totals first.
func WriteUsage(w io.Writer, r *UsageReport) {
	defer writeNotes(w, "", "", r.Notes...)
	if len(r.Totals) == 0 {
		which := map[string]string{"current": "its current window", "previous": "its previous window"}[r.Window]
		if which == "" {
			which = "any window that is kept"
		}
		fmt.Fprintf(w, "No key has used %s in %s.\n", r.Rule, which)
		return
	}
	const minute = "2006-01-02 15:04"
	slices.SortFunc(r.Totals, byUse)
	rows := []string{row("KEY", "FROM", "UNTIL", "USED", "LIMIT", "OVERAGE")}
	for _, t := range r.Totals {
		limit := "unlimited"
		if t.Limit != nil {
			limit = humanize.Comma(*t.Limit)
		}
		rows = append(rows, row(t.Key, t.Start.Format(minute), t.End.Format(minute), humanize.Comma(t.Used), limit, humanize.Comma(t.Overage)))
	}
	writeTable(w, append(rows, row("(in all)", "", "", humanize.Comma(r.Used), "", humanize.Comma(r.Overage))))
}
