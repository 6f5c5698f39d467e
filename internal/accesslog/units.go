package accesslog

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// maxUnits is past any cost that a limit accepts, and sums of it do not overflow.
const maxUnits = 2e15

var (
	errNotUnits = errors.New("not a whole number of units")

	grouped    = regexp.MustCompile(`^[1-9]\d{0,2}(?:[,.'_ \x{a0}\x{202f}]\d{3})+$`)
	oneDecimal = regexp.MustCompile(`^\d+[.,]\d{3}$`)
)

// readUnits reads a cost as programs and spreadsheets write it: 1200, 1200.0,
// 1.2E+03 or 1,200. With decimalComma, a comma may be a decimal point too.
func readUnits(text string, decimalComma bool) (int64, error) {
	if digits, rest := cutDigits(text); rest == "" && len(digits) <= 15 {
		return digitsValue(digits), nil
	}
	if grouped.MatchString(text) {
		if oneDecimal.MatchString(text) && (decimalComma || strings.Contains(text, ".")) {
			return 0, fatalf("%q may be a fraction or %s: save the column without thousands separators, as whole units", text, onlyDigits(text))
		}
		text = onlyDigits(text)
	} else if decimalComma {
		text = strings.Replace(text, ",", ".", 1)
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || value < 0 || value != math.Trunc(value) || math.IsInf(value, 0) {
		return 0, errNotUnits
	}
	return int64(min(value, maxUnits)), nil
}

func onlyDigits(text string) string {
	return strings.Map(func(r rune) rune {
		if r < '0' || r > '9' {
			return -1
		}
		return r
	}, text)
}
