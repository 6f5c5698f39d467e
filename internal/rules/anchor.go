package rules

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
)

// AnchorProblem says why an anchor cannot be read. It is 0 if it can.
type AnchorProblem uint8

const (
	notADate AnchorProblem = iota + 1
	dayOrMonth
	unknownZone
	spreadsheetSerial
	dayOfWeekAsNumber
)

func (p AnchorProblem) String() string {
	return [...]string{
		notADate:          "must be a date, a time or a day of the month, such as 2026-03-15, 2026-03-15T09:30:00Z or 15",
		dayOrMonth:        "does not show which number is the day and which the month; write it as YYYY-MM-DD",
		unknownZone:       "ends in a zone's abbreviation, which may mean several zones; write Z, UTC or an offset such as +01:00",
		spreadsheetSerial: "looks like a spreadsheet's number for a date; format the column as a date, such as YYYY-MM-DD, and save it again",
		dayOfWeekAsNumber: "must be a date, a time or the name of a day, as the rule counts weeks",
	}[p]
}

// longestAnchor keeps a long value from being searched.
const longestAnchor = 100

var (
	// noValue lists what databases, spreadsheets and programs write for an empty cell.
	noValue = []string{"", "null", `\n`, "none", "nil", "nan", "nat", "n/a", "na", "-", "0001-01-01t00:00:00z"}

	numberOnly = regexp.MustCompile(`^(?:(\d+)(?:st|nd|rd|th|\.0*)?|(\d{5,})[.,]\d+)$`)
	clockTime  = regexp.MustCompile(`(?:^|t|,? +(?:at +)?)(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? *([ap]m)? *(.*)$`)
	zoneOffset = regexp.MustCompile(`^(?:utc|gmt)?([+-])(\d\d?):?(\d\d)?(?:[ (\[].*)?$`)
)

// parseAnchor reads a date, a time or a day. A time with an offset is moved to the
// calendar's zone, and anything else is taken to be in it. An empty cell is no anchor.
func parseAnchor(text string, calendar *algorithm.Calendar, order dateOrder) (algorithm.Anchor, AnchorProblem) {
	if len(text) > longestAnchor {
		return algorithm.Anchor{}, notADate
	}
	if t, ok := parseUsualSpelling(text, calendar.Zone); ok {
		return calendar.AnchorAt(t), 0
	}
	text = strings.Join(strings.Fields(strings.ToLower(text)), " ")
	var (
		t       time.Time
		problem AnchorProblem
	)
	switch weekday := weekdayNamed(text); {
	case slices.Contains(noValue, text):
		return algorithm.Anchor{}, 0
	case weekday >= 0 && calendar.Unit == algorithm.Week:
		t = firstMonday.AddDate(0, 0, weekday)
	case numberOnly.MatchString(text):
		digits := numberOnly.FindStringSubmatch(text)
		t, problem = timeOfNumber(digits[1]+digits[2], calendar)
	default:
		t, problem = parseDateAndTime(text, calendar.Zone, order)
	}
	if problem != 0 {
		return algorithm.Anchor{}, problem
	}
	return calendar.AnchorAt(t), 0
}

// parseUsualSpelling is a fast path that reads most anchors without regular expressions.
func parseUsualSpelling(text string, zone *time.Location) (t time.Time, ok bool) {
	var err error
	switch {
	case len(text) == len(time.DateOnly) && text[4] == '-':
		t, err = time.Parse(time.DateOnly, text)
	case len(text) > len(time.DateTime) && text[10] == 'T':
		t, err = time.Parse(time.RFC3339, text)
		t = t.In(zone)
	}
	return t, err == nil && t.Year() >= firstYear
}

const firstYear = 1900

// firstMonday is also the first day of a month of 31 days.
var firstMonday = time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC)

// timeOfNumber tells a day, a date and a Unix time apart by their digits.
func timeOfNumber(digits string, calendar *algorithm.Calendar) (time.Time, AnchorProblem) {
	n, _ := strconv.ParseInt(digits, 10, 64)
	switch len(digits) {
	case 1, 2:
		if calendar.Unit == algorithm.Week {
			return time.Time{}, dayOfWeekAsNumber
		}
		return dateOf(firstMonday.Year(), 1, int(n))
	case 5:
		return time.Time{}, spreadsheetSerial
	case 8:
		return dateOf(int(n/10000), int(n/100%100), int(n%100))
	case 10, 13, 16, 19: // seconds, with milliseconds, microseconds or nanoseconds
		return time.Unix(int64(atoi(digits[:10])), 0).In(calendar.Zone), 0
	}
	return time.Time{}, notADate
}

func parseDateAndTime(text string, zone *time.Location, order dateOrder) (time.Time, AnchorProblem) {
	clock := clockTime.FindStringSubmatch(text)
	if clock == nil {
		return parseDate(text, order)
	}
	date, problem := firstMonday, AnchorProblem(0)
	if text = strings.TrimSuffix(text, clock[0]); text != "" {
		date, problem = parseDate(text, order)
	}
	hour, minute, second := atoi(clock[1]), atoi(clock[2]), atoi(clock[3])
	if problem != 0 || hour > 23 || minute > 59 || second > 59 || clock[4] != "" && (hour < 1 || hour > 12) {
		return date, max(problem, notADate)
	}
	if clock[4] != "" {
		hour = hour%12 + 12*strings.Count(clock[4], "p")
	}
	t := date.Add(time.Duration(hour*3600+minute*60+second) * time.Second)
	switch offset := zoneOffset.FindStringSubmatch(clock[5]); {
	case clock[5] == "":
		return t, 0
	case text == "": // without a date, the zone's offset is unknown
		return t, notADate
	case offset != nil && atoi(offset[2]) <= 15 && atoi(offset[3]) < 60:
		ahead := time.Duration(atoi(offset[2])*60+atoi(offset[3])) * time.Minute
		return t.Add(-ahead * time.Duration(atoi(offset[1]+"1"))).In(zone), 0
	case clock[5] == "z", clock[5] == "utc", clock[5] == "gmt":
		return t.In(zone), 0
	case strings.ContainsAny(clock[5], "0123456789"):
		return t, notADate
	}
	return t, unknownZone
}

var dateNumber = regexp.MustCompile(`^(\d{1,4})(?:st|nd|rd|th)?$`)

// parseDate returns midnight UTC.
func parseDate(text string, order dateOrder) (time.Time, AnchorProblem) {
	parts := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("-/., ", r) })
	if len(parts) == 4 && weekdayNamed(parts[0]) >= 0 {
		parts = parts[1:]
	}
	if len(parts) != 3 {
		return time.Time{}, notADate
	}
	var n [3]int
	named := -1
	for i, part := range parts {
		if digits := dateNumber.FindStringSubmatch(part); digits != nil {
			parts[i], n[i] = digits[1], atoi(digits[1])
		} else if n[i] = 1 + indexOfName(part, 12, func(i int) string { return time.Month(i + 1).String() }); n[i] == 0 || named >= 0 || i == 2 {
			return time.Time{}, notADate
		} else {
			named = i
		}
	}
	year := n[2]
	if len(parts[2]) == 2 {
		year += 2000
	}
	switch {
	case len(parts[0]) == 4 && named != 0:
		return dateOf(n[0], n[1], n[2])
	case named == 0:
		return dateOf(year, n[0], n[1])
	case named == 1, strings.Contains(text, "."):
		return dateOf(year, n[1], n[0])
	case len(parts[2]) == 2 && strings.Contains(text, "-"): // the year may be first
		return time.Time{}, notADate
	case n[0] > 12, n[0] == n[1], order == dayFirst:
		return dateOf(year, n[1], n[0])
	case n[1] > 12, order == monthFirst:
		return dateOf(year, n[0], n[1])
	}
	return time.Time{}, dayOrMonth
}

func dateOf(year, month, day int) (time.Time, AnchorProblem) {
	t := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	if year < firstYear || int(t.Month()) != month || t.Day() != day {
		return t, notADate
	}
	return t, 0
}

// weekdayNamed counts from 0 for Monday, and is -1 for any other text.
func weekdayNamed(text string) int {
	return indexOfName(text, 7, func(i int) string { return time.Weekday((i + 1) % 7).String() })
}

// indexOfName finds the English name that text spells at least three letters of, or returns -1.
func indexOfName(text string, names int, name func(int) string) int {
	for i := 0; i < names && len(text) >= 3; i++ {
		if whole := name(i); len(text) <= len(whole) && strings.EqualFold(text, whole[:len(text)]) {
			return i
		}
	}
	return -1
}

// atoi is for digits that a pattern has matched. Empty text is 0.
func atoi(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}
