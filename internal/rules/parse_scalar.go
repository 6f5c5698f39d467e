package rules

import (
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/yamlfile"
)

func readInteger(v yamlfile.Value, least, most, fallback int64) int64 {
	if !v.Present() {
		return fallback
	}
	want := fmt.Sprintf("a whole number from %d to %d", least, most)
	if most == MaxCost {
		want = fmt.Sprintf("a whole number from %d to 10^15", least)
	}
	return yamlfile.As(v, want, fallback, func(text string) (int64, bool) {
		n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
		return n, err == nil && n >= least && n <= most
	})
}

// readDuration takes Go's spellings, and those of a rate's period.
func readDuration(v yamlfile.Value, fallback time.Duration) time.Duration {
	WarnOfCapitalM(v)
	return yamlfile.As(v, "a duration from 1ms to 366d, such as 30s or 15m", fallback, ParseDuration)
}

// ParseDuration reads a duration from 1ms to 366d, such as 1h30m or 7d.
func ParseDuration(text string) (time.Duration, bool) {
	d, err := time.ParseDuration(strings.ToLower(text))
	if err != nil {
		var rate headgate.Rate
		rate, err = headgate.ParseRate("1/" + text)
		d = rate.Period()
	}
	return d, err == nil && d >= time.Millisecond && d <= 366*24*time.Hour
}

func readPrefix(v yamlfile.Value) netip.Prefix {
	return yamlfile.As(v, "an address or a network, such as 192.0.2.7 or 10.0.0.0/8", netip.Prefix{}, parsePrefix)
}

func readHeaderName(v yamlfile.Value) string {
	return yamlfile.As(v, "a header's name", "", func(text string) (string, bool) {
		warnOfHeaderName(v, text)
		return http.CanonicalHeaderKey(text), isToken(text)
	})
}

// isToken reports whether text can name a header, a cookie or a method (RFC 9110).
func isToken(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}
