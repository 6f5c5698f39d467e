// Package report writes the results of replay, compare and advise for people:
// as text for a terminal, and as a self-contained HTML page.
package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/headgate/headgate/internal/replay"
)

// A table is shown alike in the terminal and on the page.
type table struct {
	Title   string
	Columns []column
	Rows    [][]string
	// More says what was left out, if anything.
	More string
}

type column struct {
	Name   string
	Number bool // aligned right
}

// newTable takes the columns' names; a leading # marks a column of numbers.
func newTable(title string, names ...string) *table {
	t := &table{Title: title}
	for _, name := range names {
		name, number := strings.CutPrefix(name, "#")
		t.Columns = append(t.Columns, column{name, number})
	}
	return t
}

func (t *table) add(cells ...string) { t.Rows = append(t.Rows, cells) }

func (t *table) noteRest(total int) {
	if rest := total - len(t.Rows); rest > 0 {
		t.More = fmt.Sprintf("and %s more; --top 0 lists all", number(rest))
	}
}

const none = "-"

func number[N int | int64](n N) string { return humanize.Comma(int64(n)) }

func size(bytes int64) string { return humanize.Bytes(uint64(bytes)) }

// percent never rounds something to nothing, nor nearly all to all.
func percent(part, whole int64) string {
	switch share := 100 * float64(part) / float64(max(whole, 1)); {
	case part == 0 || part == whole:
		return fmt.Sprintf("%.0f%%", share)
	case share < 0.01:
		return "<0.01%"
	case share < 0.1:
		return fmt.Sprintf("%.2f%%", share)
	case share > 99.9:
		return ">99.9%"
	default:
		return fmt.Sprintf("%.1f%%", share)
	}
}

// duration keeps the two largest units: 1.5 s, 3 min 20 s, 16 h 51 min.
func duration(d time.Duration) string {
	const day = 24 * time.Hour
	pair := func(large, small time.Duration, largeName, smallName string) string {
		d := d.Round(small)
		text := fmt.Sprintf("%d %s", d/large, largeName)
		if rest := d % large / small; rest > 0 {
			text += fmt.Sprintf(" %d %s", rest, smallName)
		}
		return text
	}
	tenths := func(value float64) string { return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") }
	switch {
	case d < time.Second:
		return tenths(d.Seconds()*1000) + " ms"
	case d < time.Minute:
		return tenths(d.Seconds()) + " s"
	case d < time.Hour:
		return pair(time.Minute, time.Second, "min", "s")
	case d < day:
		return pair(time.Hour, time.Minute, "h", "min")
	}
	return pair(day, time.Hour, "d", "h")
}

func delay(ms float64) string {
	if ms == 0 {
		return none
	}
	return duration(time.Duration(ms * float64(time.Millisecond)))
}

// title turns token_bucket into "Token bucket".
func title(algorithm string) string {
	return strings.ToUpper(algorithm[:1]) + strings.ReplaceAll(algorithm[1:], "_", " ")
}

func span(first, last time.Time) string {
	layout := time.DateTime
	if first.Format(time.DateOnly) == last.Format(time.DateOnly) {
		layout = time.TimeOnly
	}
	return first.Format(time.DateTime) + " to " + last.Format(layout) + " UTC"
}

// source says what was read: "4,775 requests in access.log (common), 2025-01-29 00:00:13 to 16:51:53 UTC".
func source(in *replay.Input) string {
	var formats []string
	for _, file := range in.Files {
		if !slices.Contains(formats, file.Format) {
			formats = append(formats, file.Format)
		}
	}
	name := replay.Count(int64(len(in.Files)), "file")
	if len(in.Files) == 1 {
		name = in.Files[0].Name
	}
	return fmt.Sprintf("%s in %s (%s), %s", replay.Count(in.Requests, "request"), name, strings.Join(formats, ", "), span(in.First, in.Last))
}

func skippedTable(in *replay.Input) *table {
	if in.Skipped == 0 {
		return nil
	}
	t := newTable("Skipped: "+replay.Count(in.Skipped, "line"), "Line", "Why", "Text")
	for _, line := range in.SkippedLines {
		t.add(fmt.Sprintf("%s:%d", line.File, line.Number), line.Reason, line.Text)
	}
	if rest := in.Skipped - int64(len(t.Rows)); rest > 0 {
		t.More = "and " + number(rest) + " more"
	}
	return t
}
