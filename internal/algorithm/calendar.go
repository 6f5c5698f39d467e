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
	Unit   CalendarUnit
	Zone   *time.Location
	Anchor Anchor
}

// Anchor is how far a week or month starts after midnight on Monday or the 1st,
// by the zone's clocks. A month that is too short starts on its last day.
type Anchor struct {
	Days    int32
	Seconds int32
}

// Window gives the first instant of the window that holds t, and of the next.
func (c *Calendar) Window(t int64) (start, end int64) {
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
	for start = c.startFrom(date); start > t; start = c.startFrom(date) {
		date = date.AddDate(0, -months, -days)
	}
	// Where clocks go back across the start, the next window began before t's date ends.
	for end = start; end <= t; end = c.startFrom(date) {
		start, date = end, date.AddDate(0, months, days)
	}
	return start, end
}

// startFrom is the start of the window that without an anchor would start on a date.
func (c *Calendar) startFrom(date time.Time) int64 {
	days := int(c.Anchor.Days)
	if c.Unit == Month && days > 0 {
		days = min(days, date.AddDate(0, 1, -1).Day()-1)
	}
	return c.firstInstant(date.Add(time.Duration(days)*24*time.Hour + time.Duration(c.Anchor.Seconds)*time.Second))
}

// AnchorAt is the anchor of the windows that start on t's day, at its time of day.
func (c *Calendar) AnchorAt(t time.Time) Anchor {
	hour, minute, second := t.Clock()
	anchor := Anchor{Seconds: int32(hour*3600 + minute*60 + second)}
	switch c.Unit {
	case Week:
		anchor.Days = int32(t.Weekday()+6) % 7
	case Month:
		anchor.Days = int32(t.Day() - 1)
	}
	return anchor
}

// firstInstant is when the zone's clocks first reach a date and time, given as if
// in UTC. time.Date cannot say: it picks either side of a time that is skipped or
// repeated.
func (c *Calendar) firstInstant(date time.Time) int64 {
	t := date.Add(-24 * time.Hour).In(c.Zone)
	for {
		_, offset := t.Zone()
		reached := date.Add(-time.Duration(offset) * time.Second)
		_, change := t.ZoneBounds()
		if !change.IsZero() && !change.After(t) {
			// ZoneBounds ends a leap year a day early.
			change = t.Add(time.Hour)
		}
		if change.IsZero() || reached.Before(change) {
			return max(reached.UnixMicro(), t.UnixMicro())
		}
		t = change
	}
}
