package rules

import (
	"math/big"
	"regexp"
	"strconv"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
)

// Numbers in users' data are written by spreadsheets, databases and JSON encoders,
// so they take more forms than those in a policy.
var (
	groupedDigits = regexp.MustCompile(`^\d+(?:_\d+)+$|^[1-9]\d{0,2}(?:[,' \x{a0}\x{202f}]\d{3})+$`)
	decimalNumber = regexp.MustCompile(`^\d+(?:\.\d+)?(?:[eE]\+?\d\d?)?$`)
	// pointOrGroup is 1.000, which is one in some countries and a thousand in others.
	pointOrGroup = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
	notADigit    = regexp.MustCompile(`\D`)
)

// parseWhole reads a whole number from 0 to MaxCost, such as 1000, 1_000, 1,000, 1000.00 or 1e3.
func parseWhole(text string) (int64, bool) {
	if len(text) > longestCost {
		return 0, false
	}
	if n, err := strconv.ParseUint(text, 10, 63); err == nil {
		return int64(n), n <= MaxCost
	}
	if groupedDigits.MatchString(text) {
		text = notADigit.ReplaceAllString(text, "")
	}
	if !decimalNumber.MatchString(text) || pointOrGroup.MatchString(text) {
		return 0, false
	}
	exact, _ := new(big.Rat).SetString(text) // the pattern has checked it
	return wholeOf(exact)
}

func wholeOf(r *big.Rat) (int64, bool) {
	if !r.IsInt() || r.Cmp(big.NewRat(MaxCost, 1)) > 0 {
		return 0, false
	}
	return r.Num().Int64(), true
}

// readUnits reads a bare number or a rate as units in the period of like, so that
// the key keeps its counter. written is the number as the text has it.
func readUnits(text string, like limits.Spec) (units, written int64, ok bool) {
	if n, ok := parseWhole(text); ok || like.Algorithm == limits.Concurrency {
		return n, n, ok
	}
	rate, err := headgate.ParseRate(text)
	switch {
	case err != nil:
		return 0, 0, false
	case rate.Units() == 0, draft{Spec: like}.samePeriod(rate):
		return rate.Units(), rate.Units(), true
	case like.Algorithm != limits.TokenBucket && like.Algorithm != limits.LeakyBucket:
		return 0, 0, false // a window of another length is another limit
	}
	units, ok = wholeOf(unitsIn(rate, like.Rate))
	return units, rate.Units(), ok
}

// unitsIn is the units of rate in one period of like.
func unitsIn(rate, like headgate.Rate) *big.Rat {
	units := big.NewRat(int64(like.Period()), int64(rate.Period()))
	return units.Mul(units, big.NewRat(rate.Units(), 1))
}

func withUnits(rate headgate.Rate, units int64) headgate.Rate {
	if unit, zone := rate.Calendar(); unit != 0 {
		return headgate.PerCalendar(units, unit, zone)
	}
	return headgate.Per(units, rate.Period())
}
