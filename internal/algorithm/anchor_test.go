package algorithm

import (
	"testing"
	"time"
)

// firstReading looks, a quarter of an hour at a time, for when the zone's clocks first
// show a date and time, given as if in UTC, or a later one.
func firstReading(wall time.Time, zone *time.Location) int64 {
	for t := wall.Add(-15 * time.Hour); ; t = t.Add(15 * time.Minute) {
		if _, offset := t.In(zone).Zone(); !t.Add(time.Duration(offset) * time.Second).Before(wall) {
			return t.UnixMicro()
		}
	}
}

// The zones skip or repeat midnight, 02:30 or 23:30, or skip a whole day.
func TestAnchoredWindowsStartWhenTheClocksFirstReachTheAnchor(t *testing.T) {
	for _, name := range []string{"UTC", "America/New_York", "America/Santiago", "America/Havana", "America/Nuuk", "Pacific/Apia", "Australia/Lord_Howe", "Asia/Kathmandu"} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, clock := range []time.Duration{0, 150 * time.Minute, 1410 * time.Minute} {
			check := func(unit CalendarUnit, days, windows int, date func(n int) time.Time) {
				calendar := Calendar{unit, zone, Anchor{int32(days), int32(clock.Seconds())}}
				start := firstReading(date(0).Add(clock), zone)
				for n := 1; n <= windows; n++ {
					end := firstReading(date(n).Add(clock), zone)
					for _, inside := range []int64{start, start + 45*60e6, end - 1} {
						if from, to := calendar.Window(inside); from != start || to != end {
							t.Fatalf("%s, %+v: %v is in [%v, %v), want [%v, %v)", name, calendar.Anchor, time.UnixMicro(inside).In(zone),
								time.UnixMicro(from).In(zone), time.UnixMicro(to).In(zone), time.UnixMicro(start).In(zone), time.UnixMicro(end).In(zone))
						}
					}
					start = end
				}
			}
			for _, year := range []int{2011, 2027} {
				for day := 1; day <= 31; day++ {
					check(Month, day-1, 26, func(n int) time.Time {
						last := time.Date(year, time.Month(n+2), 0, 0, 0, 0, 0, time.UTC)
						return last.AddDate(0, 0, min(day, last.Day())-last.Day())
					})
				}
			}
			for days := range 7 {
				for _, monday := range []time.Time{time.Date(2011, 1, 3, 0, 0, 0, 0, time.UTC), time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)} {
					check(Week, days, 54, func(n int) time.Time { return monday.AddDate(0, 0, 7*n+days) })
				}
			}
		}
	}
}
