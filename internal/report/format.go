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

// sum writes a total of units.
func sum(n int64) string { return number(n) + when(n >= replay.MaxUnits, "+") }

func outOf(part, whole int) string { return number(part) + " of " + number(whole) }

// rateIn turns "5000/min" into "5,000 units/min" if requests have costs.
func rateIn(rate string, costs *replay.Units) string {
	digits, period, _ := strings.Cut(rate, "/")
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil && costs != nil {
		return replay.Count(n, "unit") + "/" + period
	}
	return rate
}

// when returns text if the condition holds, and otherwise nothing.
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func nonEmpty(texts ...string) []string {
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}
