package admin

import (
	"fmt"
	"time"
)

// Span writes a duration in its two largest units, such as 1.5s, 3m20s or 6d23h.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	pair := func(large, small time.Duration, names string) string {
		d := d.Round(small)
		if d%large == 0 {
			return fmt.Sprintf("%d%c", d/large, names[0])
		}
		return fmt.Sprintf("%d%c%d%c", d/large, names[0], d%large/small, names[1])
	}
	switch {
	case d < time.Second:
		return (d + time.Millisecond - 1).Truncate(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d.Round(time.Second) < time.Minute:
		return d.Round(time.Second).String()
	case d.Round(time.Second) < time.Hour:
		return pair(time.Minute, time.Second, "ms")
	case d.Round(time.Minute) < day:
		return pair(time.Hour, time.Minute, "hm")
	}
	return pair(day, time.Hour, "dh")
}
