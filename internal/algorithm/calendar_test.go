package algorithm

import (
	"testing"
	"time"
	_ "time/tzdata"
)

// Zones that skip midnight, repeat it, go back across it, or skip a whole day.
func TestCalendarWindowsTileTime(t *testing.T) {
	for _, name := range []string{"America/Santiago", "America/Havana", "America/St_Johns", "Pacific/Apia", "Australia/Lord_Howe"} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, unit := range []CalendarUnit{Day, Week, Month} {
			calendar := Calendar{Unit: unit, Zone: zone}
			_, at := calendar.Window(time.Date(2009, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro())
			for time.UnixMicro(at).Year() < 2042 {
				start, end := calendar.Window(at)
				first, before := time.UnixMicro(start).In(zone), time.UnixMicro(start-1).In(zone)
				if start != at || first.Day() == before.Day() || (unit == Week && first.Weekday() != time.Monday) || (unit == Month && first.Day() != 1) {
					t.Fatalf("%s: window %d starts at %v, after one that ended at %v", name, unit, first, time.UnixMicro(at))
				}
				for _, inside := range []int64{start + 30*60e6, end - 1} {
					if from, to := calendar.Window(inside); from != start || to != end {
						t.Fatalf("%s: %v is not in window %d from %v", name, time.UnixMicro(inside), unit, first)
					}
				}
				at = end
			}
		}
	}
}
