package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/yamlfile"
)

// A key of one attribute is that attribute's value, so Go code that names the
// same limit and key shares the rule's counter. Every other key starts with a
// NUL and a letter, and a value that itself starts with NUL is escaped, so no
// client can spell another's key.
const (
	markEscaped   = "\x00e" // then the value
	markParts     = "\x00m" // then LENGTH:VALUE for each part
	markAddress   = "\x00a" // then the address that stands in for a missing key
	markPreflight = "\x00p" // then the key whose twin this is
	markCounted   = "\x00c" // then the key whose counted responses these are
	markLockout   = "\x00l" // then a digit, and the key that has had so many lockouts
	markTenant    = "\x00t" // then the shared key and the tenant, as two parts
	markFair      = "\x00f" // then a letter, and the shared key that this is a figure of
)

func joinKey(parts []string) string {
	switch {
	case len(parts) == 0:
		return ""
	case len(parts) > 1:
		key := append(make([]byte, 0, 128), markParts...)
		for _, part := range parts {
			key = strconv.AppendInt(key, int64(len(part)), 10)
			key = append(append(key, ':'), part...)
		}
		return string(key)
	case strings.HasPrefix(parts[0], "\x00"):
		return markEscaped + parts[0]
	}
	return parts[0]
}

func splitKey(key string) []string {
	rest, several := strings.CutPrefix(key, markParts)
	if !several {
		return []string{strings.TrimPrefix(key, markEscaped)}
	}
	var parts []string
	for rest != "" {
		digits, tail, _ := strings.Cut(rest, ":")
		n, _ := strconv.Atoi(digits)
		n = min(max(n, 0), len(tail))
		parts, rest = append(parts, tail[:n]), tail[n:]
	}
	return parts
}

// CountedKey names a second counter for key. It holds only the responses that a count_status rule
// has counted, and none of the requests still in flight.
func CountedKey(key string) string { return markCounted + key }

// PreflightOf reports whether twin is the counter of some key's CORS preflights, and returns that
// key.
func PreflightOf(twin string) (key string, ok bool) { return strings.CutPrefix(twin, markPreflight) }

// Counters lists every key under which the rule keeps state for key. Resetting
// the key means resetting them all.
func (r *Rule) Counters(key string) []string {
	keys := []string{key, markPreflight + key}
	if r.CountStatus != nil {
		keys = append(keys, CountedKey(keys[0]), CountedKey(keys[1]))
	}
	return slices.Concat(keys, r.Rising.Marks(keys[0]), r.Rising.Marks(keys[1]))
}

// MaskKey writes one of the rule's keys for a report. Addresses are plain; any
// other part may be a secret, and is masked.
func (r *Rule) MaskKey(key string) string { return r.showKey(key, Mask) }

func (r *Rule) showKey(key string, show func(string) string) string {
	if twin, ok := strings.CutPrefix(key, markPreflight); ok {
		return r.showKey(twin, show) + " (preflight)"
	}
	if parts, ok := strings.CutPrefix(key, markTenant); ok {
		return r.showTenant(parts, show)
	}
	if address, ok := strings.CutPrefix(key, markAddress); ok {
		return strings.TrimSpace(showAddress(address, show) + " (no key)")
	}
	if len(r.key) == 0 {
		return "(everybody)"
	}
	parts := splitKey(key)
	for i, part := range parts {
		if i < len(r.key) && r.key[i].kind == attrIP {
			parts[i] = showAddress(part, show)
		} else {
			parts[i] = show(part)
		}
	}
	return strings.Join(parts, ", ")
}

// showAddress shows text unmasked only if it really is an address. A caller may give any text as
// the key of a rule that counts by address.
func showAddress(text string, show func(string) string) string {
	if _, ok := parsePrefix(text); ok || text == "" {
		return yamlfile.Printable(text)
	}
	return show(text)
}

// Mask hides a value that may be a secret. It keeps at most a quarter of it, up
// to four characters, and adds a short hash that tells values apart.
func Mask(value string) string {
	head := value[:min(len(value)/4, 4)]
	if yamlfile.Printable(head) != head {
		head = ""
	}
	sum := sha256.Sum256([]byte(value))
	return head + "…" + hex.EncodeToString(sum[:3])
}

// LooksMasked reports whether text holds something that [Mask] wrote.
func LooksMasked(text string) bool { return maskedText.MatchString(text) }

var maskedText = regexp.MustCompile(`…[0-9a-f]{6}\b`)
