package accesslog

import (
	"cmp"
	"time"
)

const dayMicros = int64(24 * time.Hour / time.Microsecond)

// A localClock turns one file's local times into instants. When the clocks go
// back, an hour's times come twice, and the order of the lines tells them apart.
type localClock struct {
	disorder time.Duration // how far a line may step back without the clock having done so

	day           int64 // whose offsets are cached, counted from 1
	before, after int64 // the zone's offsets around that day

	recent [2]int64 // the last two instants, the newer first
	trend  int      // negative if the file runs from the newest line to the oldest
}

// instant reads wall, a clock's reading as if it were UTC. The log may have given the zone's abbreviation.
func (c *localClock) instant(wall int64, zone *time.Location, abbreviation string, warnings *warningSet) int64 {
	offsetAt := func(instant int64) (name string, offset int64) {
		name, seconds := time.UnixMicro(instant).In(zone).Zone()
		return name, int64(seconds) * 1e6
	}
	if day := wall/dayMicros + 1; day != c.day {
		c.day = day
		_, c.before = offsetAt((day - 2) * dayMicros)
		_, c.after = offsetAt((day + 1) * dayMicros)
	}
	instant := wall - c.before
	if second := wall - c.after; second != instant {
		firstName, firstOffset := offsetAt(instant)
		secondName, secondOffset := offsetAt(second)
		switch firstFits, secondFits := firstOffset == c.before, secondOffset == c.after; {
		case !firstFits && !secondFits:
			*warnings |= missingHour
		case !secondFits:
		case !firstFits:
			instant = second
		case firstName != secondName && abbreviation == firstName:
		case firstName != secondName && abbreviation == secondName:
			instant = second
		default:
			*warnings |= repeatedHour
			instant = c.choose(instant, second)
		}
	}
	if c.recent[0] != 0 {
		c.trend += cmp.Compare(instant, c.recent[0])
	}
	c.recent = [2]int64{instant, c.recent[0]}
	return instant
}

// choose returns the first of a time's two meanings, unless the file has passed it.
func (c *localClock) choose(first, second int64) int64 {
	previous := c.recent[0]
	if max(previous-first, first-previous) > dayMicros { // that line may be an outlier
		previous = c.recent[1]
	}
	if max(previous-first, first-previous) > dayMicros {
		return first
	}
	// A --window wide enough to sort a file must not hide the clock's step.
	slack := min(max(c.disorder, time.Minute), DefaultWindow).Microseconds()
	if c.trend < -1 {
		if second > previous+slack {
			return first
		}
		return second
	}
	if first < previous-slack {
		return second
	}
	return first
}
