package headgate

import (
	"cmp"
	"strconv"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
)

// CalendarUnit is the length of a window that follows the calendar.
type CalendarUnit uint8

// The calendar units. A week starts on Monday.
const (
	Day   = CalendarUnit(algorithm.Day)
	Week  = CalendarUnit(algorithm.Week)
	Month = CalendarUnit(algorithm.Month)
)

const day = 24 * time.Hour

var calendarUnits = map[CalendarUnit]struct {
	name    string
	nominal time.Duration
}{Day: {"day", day}, Week: {"week", 7 * day}, Month: {"month", 30 * day}}

// Rate is a number of units in each period.
type Rate struct {
	units  int64
	period time.Duration
	unit   CalendarUnit
	zone   *time.Location // set for every calendar rate
	// orDuration lets a parsed "day" or "week" be a plain duration outside a fixed window.
	orDuration bool
}

// Per is n units in each period: from 1 ms to 366 days, in whole microseconds.
func Per(n int64, period time.Duration) Rate { return Rate{units: n, period: period} }

// PerCalendar is n units in each day, week or month of a time zone, UTC if
// zone is nil. Only a [FixedWindow] takes it. Nodes agree on a zone by its
// name, so do not use [time.Local] with a shared store.
func PerCalendar(n int64, unit CalendarUnit, zone *time.Location) Rate {
	return Rate{units: n, period: calendarUnits[unit].nominal, unit: unit, zone: cmp.Or(zone, time.UTC)}
}

// Units is the number of units in each period.
func (r Rate) Units() int64 { return r.units }

// Period is the length of a period. A calendar's day, week and month count as
// 1, 7 and 30 times 24 hours.
func (r Rate) Period() time.Duration { return r.period }

// Calendar gives the unit and zone of a calendar rate, and otherwise 0 and nil.
func (r Rate) Calendar() (CalendarUnit, *time.Location) { return r.unit, r.zone }

// In moves a calendar rate to another time zone. It leaves other rates as they are.
func (r Rate) In(zone *time.Location) Rate {
	if r.zone != nil {
		r.zone = cmp.Or(zone, time.UTC)
	}
	return r
}

// String writes the rate as [ParseRate] reads it, without a calendar's zone.
func (r Rate) String() string {
	text := strconv.FormatInt(r.units, 10) + "/"
	if r.zone != nil {
		return text + calendarUnits[r.unit].name
	}
	for _, unit := range []struct {
		length        time.Duration
		alone, suffix string
	}{{day, "1d", "d"}, {time.Hour, "hour", "h"}, {time.Minute, "min", "m"}, {time.Second, "s", "s"}, {time.Millisecond, "ms", "ms"}} {
		if r.period == unit.length {
			return text + unit.alone
		}
		if r.period > 0 && r.period%unit.length == 0 {
			return text + strconv.FormatInt(int64(r.period/unit.length), 10) + unit.suffix
		}
	}
	return text + r.period.String()
}

func (r Rate) validate() error {
	if err := checkRange("rate", r.units, 0, maxUnits); err != nil {
		return err
	}
	if _, known := calendarUnits[r.unit]; r.zone != nil && !known {
		return invalid("period", "the calendar unit must be Day, Week or Month, not %d", r.unit)
	}
	return checkPeriod("period", r.period)
}

func checkPeriod(field string, period time.Duration) error {
	if period < time.Millisecond || period > maxPeriod || period%time.Microsecond != 0 {
		return invalid(field, "must be whole microseconds from 1ms to 366 days, not %v", period)
	}
	return nil
}
