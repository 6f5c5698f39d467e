package accesslog

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

// monthNames has each month in English, German, French, Spanish, Italian,
// Portuguese, Dutch, Swedish, Danish and Norwegian. A name may be cut short.
var monthNames = [12]string{
	"january januar jänner janvier enero gennaio janeiro januari",
	"february februar février fevrier febrero febbraio fevereiro februari",
	"march märz maerz mrz mars marzo março maart mrt marts",
	"april avril abril aprile",
	"may mai mayo maggio maio mei maj",
	"june juni juin junio giugno junho",
	"july juli juillet julio luglio julho",
	"august août aout agosto augustus augusti",
	"september septembre septiembre settembre setembro",
	"october oktober octobre octubre ottobre outubro",
	"november novembre noviembre novembro",
	"december dezember décembre decembre diciembre dicembre dezembro desember", //nolint:misspell // French without its accent
}

var monthWord = regexp.MustCompile(`[^\d\s/.,-]+\.?`)

// readForeignDate reads a date whose month is not named in English, or says what is wrong with it.
func readForeignDate(text string) (time.Time, error) {
	if len(text) > len("30 de septiembre de 2006") {
		return time.Time{}, errNoTime
	}
	plain := strings.ReplaceAll(text, " de ", " ")
	at := monthWord.FindStringIndex(plain)
	if at == nil {
		return time.Time{}, errNoTime
	}
	inMonth := func(month time.Month) (time.Time, bool) {
		return parseAny(plainDates, plain[:at[0]]+month.String()[:3]+plain[at[1]:])
	}
	if _, isDate := inMonth(time.January); !isDate {
		return time.Time{}, errNoTime
	}
	name := strings.TrimSuffix(plain[at[0]:at[1]], ".")
	month := findMonth(strings.ToLower(name))
	if month == 0 {
		return time.Time{}, fmt.Errorf("the month %q is not known; write months in English or as numbers", name)
	}
	date, exists := inMonth(month)
	if !exists {
		return time.Time{}, fmt.Errorf("there is no date %q", text)
	}
	return date, nil
}

// findMonth returns the month that has a name starting with prefix, or 0 unless there is exactly one.
func findMonth(prefix string) (month time.Month) {
	for i, names := range monthNames {
		if len(prefix) >= 3 && strings.Contains(" "+names, " "+prefix) {
			if month != 0 {
				return 0
			}
			month = time.Month(i + 1)
		}
	}
	return month
}
