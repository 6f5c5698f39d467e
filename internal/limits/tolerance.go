package limits

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/tolerance"
)

// ToleranceForm is what [ParseTolerance] takes, for a message.
const ToleranceForm = "a share of the capacity from 0% to 100%, such as 5%"

// ParseTolerance reads a percentage. It refuses a bare 5 or 0.05, which could mean units.
func ParseTolerance(text string) (share float64, ok bool) {
	number, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	return percent / 100, err == nil && percent >= 0 && percent <= 100 && (isPercent || percent == 0)
}

// FormatTolerance writes a share as a percentage.
func FormatTolerance(share float64) string {
	return strconv.FormatFloat(math.Round(share*1e6)/1e4, 'f', -1, 64) + "%"
}

// WhyExact says why the tolerance of a valid spec lets no request of that cost go
// ahead of the store. It is empty if one can, on a fleet of one node at least.
func (s Spec) WhyExact(cost int64) string {
	switch {
	case s.Tolerance == 0:
		return ""
	case s.PerNode:
		return "has no effect with scope: node, which never asks the store"
	case s.Algorithm == Concurrency:
		return "has no effect on concurrency, whose slots are always taken in the store"
	case s.Algorithm == LeakyBucket:
		return "has no effect on leaky_bucket, whose turns are always given out by the store"
	}
	numbers := algorithm.Limit{Kind: algorithm.FixedWindow, Rate: s.Rate.Units(), Period: s.Rate.Period().Microseconds(), Capacity: s.Rate.Units()}
	switch s.Algorithm {
	case TokenBucket:
		numbers.Kind, numbers.Capacity = algorithm.TokenBucket, s.Burst
	case SlidingLog:
		numbers.Kind = algorithm.SlidingLog
	}
	if allowance := tolerance.NewSplit(&store.Limit{Limit: numbers}, s.Tolerance, 1).Allowance; allowance < max(cost, 1) {
		return fmt.Sprintf("has no effect, as %s of %d leaves the whole fleet an allowance of %d, and a request costs %d; raise it, or leave it out",
			FormatTolerance(s.Tolerance), numbers.Capacity, allowance, max(cost, 1))
	}
	return ""
}
