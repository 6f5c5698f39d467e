package ops

import (
	"math"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
)

// StoredLimit is a [limits.Spec] in its stored JSON form, so that a node can reach
// the counters of a rule that only other nodes have.
type StoredLimit struct {
	Name      string `json:"name"`
	Algorithm string `json:"algorithm"`
	Numbers
	Calendar string `json:"calendar,omitempty"`
	Zone     string `json:"zone,omitempty"`
	PerNode  bool   `json:"per_node,omitempty"`
	Soft     bool   `json:"soft,omitempty"`
}

// Numbers are the part of a limit that an override replaces.
type Numbers struct {
	// Units in each Period, of microseconds, are the rate; under concurrency,
	// the slots and their lease.
	Units    int64 `json:"units"`
	Period   int64 `json:"period_us"`
	Capacity int64 `json:"capacity"`
}

var calendarNames = map[headgate.CalendarUnit]string{headgate.Day: "day", headgate.Week: "week", headgate.Month: "month"}

// LimitOf returns the zero StoredLimit for the zero headgate.Limit.
func LimitOf(limit headgate.Limit) StoredLimit {
	if limit.Validate() != nil {
		return StoredLimit{}
	}
	rate := limit.Rate()
	l := StoredLimit{Name: limit.Name(), Algorithm: limit.Algorithm(), Numbers: Numbers{rate.Units(), rate.Period().Microseconds(), limit.Capacity()}, PerNode: limit.IsPerNode()}
	l.Soft = limit.IsSoft()
	if unit, zone := rate.Calendar(); unit != 0 {
		l.Calendar, l.Zone = calendarNames[unit], zone.String()
	}
	return l
}

// Build makes the limit again, without its failure mode.
func (l StoredLimit) Build() (headgate.Limit, error) {
	spec := limits.Spec{Name: l.Name, Algorithm: l.Algorithm, Rate: headgate.Per(l.Units, time.Duration(l.Period)*time.Microsecond), PerNode: l.PerNode, Soft: l.Soft}
	for unit, name := range calendarNames {
		if name == l.Calendar {
			zone, err := time.LoadLocation(l.Zone)
			if err != nil {
				return headgate.Limit{}, err
			}
			spec.Rate = headgate.PerCalendar(l.Units, unit, zone)
		}
	}
	return spec.WithCapacity(l.Capacity).Build()
}

// SharesCounters reports whether two limits differ in their numbers at most.
func (l StoredLimit) SharesCounters(other StoredLimit) bool {
	other.Units, other.Capacity, other.Soft = l.Units, l.Capacity, l.Soft
	return l == other
}

// With returns the limit with other numbers and the same counters. A rate for
// another period, as after an edit of the rule, is converted and rounded up.
func (l StoredLimit) With(n Numbers) StoredLimit {
	if l.Algorithm != limits.Concurrency && n.Period != l.Period && n.Period > 0 {
		n.Units = Scale(n.Units, l.Period, n.Period)
	}
	l.Units, l.Capacity = n.Units, n.Units
	if n.Units > 0 && (l.Algorithm == limits.TokenBucket || l.Algorithm == limits.LeakyBucket) {
		l.Capacity = n.Capacity
	}
	return l
}

// Scale returns n times to over from, rounded up, and at most the largest number of a limit.
func Scale(n, to, from int64) int64 {
	return int64(min(math.Ceil(float64(n)*float64(to)/float64(from)), 1e15))
}

// String gives the numbers as a policy writes them, such as "10/s, burst 100".
func (l StoredLimit) String() string {
	limit, err := l.Build()
	if err != nil {
		return ""
	}
	return limits.SpecOf(limit).String()
}
