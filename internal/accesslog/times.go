package accesslog

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// A TimeFormat settles how to read a time that has more than one meaning.
type TimeFormat string

// The zero TimeFormat reads what is unambiguous and stops at what is not.
const (
	DayFirst     TimeFormat = "day-first"    // 01/02/2025 is in February
	MonthFirst   TimeFormat = "month-first"  // 01/02/2025 is in January
	Seconds      TimeFormat = "seconds"      // a number counts seconds
	Milliseconds TimeFormat = "milliseconds" // a number counts milliseconds
	Spreadsheet  TimeFormat = "spreadsheet"  // a number counts days from 30 December 1899
)

// A fatalError stops the run, where going on would give a wrong result without a sign.
type fatalError struct{ error }

func fatalf(format string, args ...any) error { return fatalError{fmt.Errorf(format, args...)} }

var (
	errNoTime      = errors.New("no readable time")
	errNoTimeOfDay = errors.New("a date with no time of day")
)

// Times, in microseconds since the epoch.
const (
	earliestDate = 100_000_000 * 1e6   // 1973; less is an offset from some start
	latest       = 7_258_118_400 * 1e6 // 2200; more is a misread number
)

var (
	plainDates = []string{
		"2006-1-2", "2/Jan/2006", "2006/1/2", "2006.1.2", "2.1.2006", "2.1.06", "20060102",
		"2 Jan 2006", "2. Jan 2006", "2 January 2006", "2-Jan-2006", "2-Jan-06", "Mon, 2 Jan 2006",
		"Jan 2, 2006", "January 2, 2006", "Jan 2 2006", "Mon Jan 2 2006",
	}
	dayFirstDates   = []string{"2/1/2006", "2-1-2006", "2/1/06"}
	monthFirstDates = []string{"1/2/2006", "1-2-2006", "1/2/06"}
)

// A timeReader reads one file's timestamps. It remembers the last time and date,
// which often repeat, and the order of day and month once a date has shown it.
type timeReader struct {
	format     TimeFormat
	zone       *time.Location
	resolution time.Duration // of the finest time so far; 0 before the first
	dated      bool          // a time of this century was seen

	local    localClock
	utc      bool       // the current line's format is defined to be in UTC
	zoneless bool       // a time was taken for UTC for want of a zone
	warnings warningSet // of the time last read

	dateText string
	date     time.Time
	lastText string
	lastUTC  bool
	last     int64
}

func (r *timeReader) read(text string) (int64, error) {
	if text == r.lastText && text != "" && r.utc == r.lastUTC {
		return r.last, nil
	}
	r.warnings, r.lastText = 0, ""
	read := r.readCalendar
	if !strings.Contains(text, ":") {
		read = r.readNumber
	}
	micros, step, err := read(text)
	if err != nil {
		return 0, err
	}
	// Once the log has shown real dates, a small number is not a time in 1970. It is something else,
	// such as a count of rows.
	if micros < 0 || micros > latest || r.dated && micros < earliestDate {
		return 0, errNoTime
	}
	r.dated = r.dated || micros >= 10*earliestDate
	if r.resolution == 0 || step < r.resolution {
		r.resolution = step
	}
	r.lastText, r.lastUTC, r.last = text, r.utc, micros
	return micros, nil
}

// readCalendar reads a date, a time of day and an optional zone.
func (r *timeReader) readCalendar(text string) (int64, time.Duration, error) {
	colon := strings.IndexByte(text, ':')
	start := colon
	for start > 0 && isDigit(text[start-1]) {
		start--
	}
	if colon-start == 4 { // 29/Jan/2025:00:00:13
		start = colon + 1
	}
	sinceMidnight, step, zone, ok := cutClock(text[start:])
	if !ok {
		return 0, 0, errNoTime
	}
	if dateText := text[:start]; dateText != r.dateText || dateText == "" {
		date, err := r.readDate(strings.TrimRight(dateText, " Tt:,@_-"))
		if err != nil {
			return 0, 0, err
		}
		r.dateText, r.date = strings.Clone(dateText), date
	}
	micros, err := r.inZone(r.date.UnixMicro()+sinceMidnight, zone)
	return micros, step, err
}

func (r *timeReader) readDate(text string) (time.Time, error) {
	if date, ok := parseAny(plainDates, text); ok {
		return date, nil
	}
	dayFirst, isDayFirst := parseAny(dayFirstDates, text)
	monthFirst, isMonthFirst := parseAny(monthFirstDates, text)
	switch {
	case !isDayFirst && !isMonthFirst:
		return readForeignDate(text)
	case dayFirst.Equal(monthFirst):
		return dayFirst, nil
	case isDayFirst && (r.format == DayFirst || !isMonthFirst && r.format != MonthFirst):
		r.format = DayFirst
		return dayFirst, nil
	case isMonthFirst && (r.format == MonthFirst || !isDayFirst && r.format != DayFirst):
		r.format = MonthFirst
		return monthFirst, nil
	case isDayFirst && isMonthFirst:
		return time.Time{}, fatalf("the date %q may be %s or %s: pass --time-format day-first or month-first",
			text, dayFirst.Format("2 January"), monthFirst.Format("2 January"))
	}
	return time.Time{}, fatalf("the date %q is not written %s like the others", text, r.format)
}

func parseAny(layouts []string, text string) (time.Time, bool) {
	if len(text) < len("1/2/06") || len(text) > len("30 September 2006 ") {
		return time.Time{}, false
	}
	for _, layout := range layouts {
		if date, err := time.Parse(layout, text); err == nil {
			return date, true
		}
	}
	return time.Time{}, false
}

// cutClock reads H:MM[:SS[.fraction]] [AM|PM] and returns what follows.
func cutClock(text string) (micros int64, step time.Duration, rest string, ok bool) {
	hour, rest := cutDigits(text)
	if hour == "" || len(hour) > 2 || !strings.HasPrefix(rest, ":") {
		return 0, 0, "", false
	}
	minute, rest := cutDigits(rest[1:])
	second, fraction, step := "00", "", time.Minute
	if strings.HasPrefix(rest, ":") {
		second, rest = cutDigits(rest[1:])
		step = time.Second
		if rest != "" && (rest[0] == '.' || rest[0] == ',') {
			fraction, rest = cutDigits(rest[1:])
			step = time.Millisecond
		}
	}
	h, m, s := digitsValue(hour), digitsValue(minute), digitsValue(second)
	rest = strings.TrimSpace(rest)
	if len(rest) >= 2 && rest[1]|0x20 == 'm' && (rest[0]|0x20 == 'a' || rest[0]|0x20 == 'p') && h <= 12 {
		if h %= 12; rest[0]|0x20 == 'p' {
			h += 12
		}
		rest = strings.TrimSpace(rest[2:])
	}
	ok = len(minute) == 2 && len(second) == 2 && h < 24 && m < 60 && s <= 60
	return (h*3600+m*60+s)*1e6 + fractionOf(fraction, 1e6), step, rest, ok
}

// inZone turns a wall clock's reading into an instant.
func (r *timeReader) inZone(wall int64, zone string) (int64, error) {
	offset := strings.TrimPrefix(strings.TrimPrefix(zone, "UTC"), "GMT")
	switch {
	case offset == "Z" || offset == "z" || offset == "" && (zone != "" || r.utc):
		return wall, nil
	case offset == "" && r.zone == nil:
		r.zoneless = true
		return wall, nil
	case offset != "" && (offset[0] == '+' || offset[0] == '-'):
		hours, rest := cutDigits(offset[1:])
		minutes, rest := cutDigits(strings.TrimPrefix(rest, ":"))
		if len(hours) == 4 {
			hours, minutes = hours[:2], hours[2:]
		}
		if hours == "" || len(hours) > 2 || len(minutes) > 2 || rest != "" && rest[0] != ' ' {
			return 0, errNoTime
		}
		shift := (digitsValue(hours)*60 + digitsValue(minutes)) * 60e6
		if offset[0] == '-' {
			shift = -shift
		}
		return wall - shift, nil
	case len(zone) > 5 || strings.Trim(zone, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "":
		return 0, errNoTime
	case r.zone == nil:
		return 0, fatalf("the zone %q means different things in different countries: pass --timezone, such as Europe/Berlin", zone)
	}
	return r.local.instant(wall, r.zone, zone, &r.warnings), nil
}

// readNumber reads a count from the epoch, whose size tells its unit.
func (r *timeReader) readNumber(text string) (int64, time.Duration, error) {
	if strings.ContainsAny(text, "eE") {
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			text = strconv.FormatFloat(value, 'f', -1, 64)
		}
	}
	whole, rest := cutDigits(text)
	fraction := ""
	if rest != "" && (rest[0] == '.' || rest[0] == ',') {
		fraction, rest = cutDigits(rest[1:])
	}
	value, err := strconv.ParseInt(whole, 10, 64)
	if err != nil || rest != "" {
		if _, isDate := parseAny(plainDates, text); isDate {
			return 0, 0, errNoTimeOfDay
		}
		return 0, 0, errNoTime
	}

	unit, step := int64(1e6), time.Millisecond
	switch {
	case r.format == Spreadsheet:
		const epochDay = 25_569
		days, _ := strconv.ParseFloat(whole+"."+fraction, 64)
		micros, err := r.inZone(int64(math.Round((min(days, 1e6)-epochDay)*86_400e3))*1e3, "")
		return micros, step, err
	case r.format == Seconds:
	case r.format == Milliseconds:
		unit = 1e3
	case value >= 1e17:
		return value / 1e3, step, nil
	case value >= 1e14:
		unit = 1
	case value >= 1e11:
		unit = 1e3
	case r.resolution == 0 && value >= 36_526 && value < 73_051: // as days, this century
		return 0, 0, fatalf("the time %q may count seconds or a spreadsheet's days: pass --time-format seconds or spreadsheet", text)
	}
	if value > latest/unit {
		return 0, 0, errNoTime
	}
	if unit == 1e6 && fraction == "" {
		step = time.Second
	}
	return value*unit + fractionOf(fraction, unit), step, nil
}

func isDigit(c byte) bool { return c-'0' <= 9 }

func cutDigits(text string) (digits, rest string) {
	i := 0
	for i < len(text) && isDigit(text[i]) {
		i++
	}
	return text[:i], text[i:]
}

func digitsValue(digits string) (value int64) {
	for i := range len(digits) {
		value = value*10 + int64(digits[i]-'0')
	}
	return value
}

// fractionOf returns 0.digits times unit, a power of ten, rounded down.
func fractionOf(digits string, unit int64) (value int64) {
	for i := 0; i < len(digits) && unit > 1; i++ {
		unit /= 10
		value += int64(digits[i]-'0') * unit
	}
	return value
}
