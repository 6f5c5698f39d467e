package algorithm

import "time"

// CalendarUnit is the length of a calendar window.
type CalendarUnit uint8

// The calendar units. A week starts on Monday.
const (
	Day CalendarUnit = iota + 1
	Week
	Month
)

// Calendar cuts time into the days, weeks or months of a time zone.
type Calendar struct {
	Unit CalendarUnit
	Zone *time.Location
}

func (c *Calendar) window(t int64) (start, end int64) {
	local := time.UnixMicro(t).In(c.Zone)
	year, month, day := local.Date()
	months, days := 0, 1
	switch c.Unit {
	case Week:
		day, days = day-(int(local.Weekday())+6)%7, 7
	case Month:
		day, months, days = 1, 1, 0
	}
	date := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	// Where clocks go back across midnight, the next day began before t's date ends.
	for end = c.firstInstant(date); end <= t; end = c.firstInstant(date) {
		start, date = end, date.AddDate(0, months, days)
	}
	return start, end
}

// firstInstant is when the zone's clocks first reach a date, given as midnight
// UTC. time.Date cannot say: it picks either side of a midnight that is skipped
// or repeated.
func (c *Calendar) firstInstant(date time.Time) int64 {
	t := date.Add(-24 * time.Hour).In(c.Zone)
	for {
		_, offset := t.Zone()
		midnight := date.Add(-time.Duration(offset) * time.Second)
		_, change := t.ZoneBounds()
		if !change.IsZero() && !change.After(t) {
			// ZoneBounds ends a leap year a day early.
			change = t.Add(time.Hour)
		}
		if change.IsZero() || midnight.Before(change) {
			return max(midnight.UnixMicro(), t.UnixMicro())
		}
		t = change
	}
}
