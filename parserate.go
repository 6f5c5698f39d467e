package headgate

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	ratePattern   = regexp.MustCompile(`^(.*?) ?(?:r|reqs?|requests?)? ?(?:/| per ) ?(.*)$`)
	wholePattern  = regexp.MustCompile(`^\d+(?:_\d+)*$`)
	periodPattern = regexp.MustCompile(`^(\d*) ?([a-z]+)$`)

	periodUnits = map[string]time.Duration{
		"ms": time.Millisecond, "millisecond": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": day, "day": day,
		"w": 7 * day, "week": 7 * day,
		"y": 365 * day, "year": 365 * day,
	}
	calendarNames = map[string]CalendarUnit{"day": Day, "week": Week, "month": Month}
)

const maxRateText = 100

// ParseRate reads a rate such as "100/min", "100 per minute", "5/15m", "10r/s"
// or "1_000_000/month", in any letter case. "m" is a minute.
//
// In a [FixedWindow], "day", "week" and "month" follow the UTC calendar; see
// [Rate.In]. In other limits "day" and "week" are durations, and "month" is
// invalid. "1d" and "7d" are always durations.
func ParseRate(text string) (Rate, error) {
	if len(text) > maxRateText {
		return Rate{}, invalid("rate", "must be at most %d bytes long, not %d", maxRateText, len(text))
	}
	parts := ratePattern.FindStringSubmatch(strings.Join(strings.Fields(strings.ToLower(text)), " "))
	if parts == nil {
		return Rate{}, invalid("rate", "must be a number and a period, as in 100/min, not %q", text)
	}
	units, err := parseUnits(parts[1])
	if err != nil {
		return Rate{}, err
	}
	rate, err := parsePeriod(units, parts[2])
	if err == nil {
		err = rate.validate()
	}
	if err != nil {
		return Rate{}, err
	}
	return rate, nil
}

func parseUnits(text string) (int64, error) {
	switch {
	case strings.ContainsAny(text, ".,"):
		return 0, invalid("rate", "must be a whole number, not %q: write 1.7/s as 17/10s, and 1,000 as 1000 or 1_000", text)
	case !wholePattern.MatchString(text):
		return 0, invalid("rate", "must be a whole number of at least 0, not %q", text)
	}
	units, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil {
		return 0, invalid("rate", "must be from 0 to %d, not %s", int64(maxUnits), text)
	}
	return units, nil
}

func parsePeriod(units int64, text string) (Rate, error) {
	if parts := periodPattern.FindStringSubmatch(text); parts != nil {
		count, name := int64(1), parts[2]
		if parts[1] != "" {
			count, _ = strconv.ParseInt(parts[1], 10, 64) // too many digits give the largest value
		}
		if len(name) > 2 {
			name = strings.TrimSuffix(name, "s")
		}
		if unit, ok := calendarNames[name]; ok && count == 1 {
			rate := PerCalendar(units, unit, time.UTC)
			rate.orDuration = unit != Month
			return rate, nil
		}
		if length, ok := periodUnits[name]; ok {
			if count > int64(maxPeriod/length) {
				return Rate{}, invalid("period", "must be at most 366 days, not %q", text)
			}
			return Per(units, time.Duration(count)*length), nil
		}
	}
	period, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		return Rate{}, invalid("period", "must be s, min, hour, day, week, month or a length such as 15m or 90d, not %q", text)
	}
	return Per(units, period), nil
}
