package admin

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/headgate/headgate/internal/rules"
)

const (
	maxReason, maxName = 200, 64
	// shortestSecret is the shortest key that is masked where a reason repeats it.
	shortestSecret = 8
	// maskHead is how much of a long key its masked form shows.
	maskHead = 4
)

// checkLine lets through the invisible characters that scripts and emoji need, such as
// the joiners. It refuses those that act on a terminal or reorder the text after them.
func checkLine(field, text string, most int) error {
	if utf8.RuneCountInString(text) > most {
		return bad(field, "must be one line of at most %d characters", most)
	}
	for _, r := range text {
		if unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp) || r >= '\u202a' && r <= '\u202e' || r >= '\u2066' && r <= '\u2069' {
			return bad(field, "must be one line without control characters, and has %U", r)
		}
	}
	return nil
}

// maskedValue finds the hash in what [rules.Mask] wrote.
var maskedValue = regexp.MustCompile(`…[0-9a-f]{6}`)

// hideKeys masks, in the reason and the name, the keys of the counters that are
// acted on and of those that top lists. A key that was named by its id is known
// only in its masked form, so the text is searched for what masks to that.
func (act *action) hideKeys(counters ...counter) {
	masks := keyMasks{}
	for _, c := range counters {
		masks.add(c.Masked)
	}
	for _, key := range act.top {
		masks.add(key.Masked)
	}
	act.Reason, act.By = masks.hide(act.Reason), masks.hide(act.By)
}

// keyMasks is a set of masked values, and of their heads, which end with the ellipsis.
type keyMasks map[string]bool

func (m keyMasks) add(masked string) {
	for _, at := range maskedValue.FindAllStringIndex(masked, -1) {
		// Where the head starts cannot be told, so each place is tried.
		for start := max(at[0]-maskHead, 0); start <= at[0]; start++ {
			m[masked[start:at[1]]], m[masked[start:at[0]]+"…"] = true, true
		}
	}
}

func (m keyMasks) hide(text string) string {
	var hidden strings.Builder
	for len(m) > 0 && len(text) >= shortestSecret {
		length, mask := m.keyAtStart(text)
		if length == 0 {
			length, mask = 1, text[:1]
		}
		hidden.WriteString(mask)
		text = text[length:]
	}
	return hidden.String() + text
}

// keyAtStart also finds the token of a key such as "Bearer TOKEN", which people paste alone.
func (m keyMasks) keyAtStart(text string) (length int, mask string) {
	for _, scheme := range []string{"", "Bearer ", "Basic ", "Token "} {
		whole := scheme + text
		for length = len(text); length >= shortestSecret; length-- {
			key := whole[:len(scheme)+length]
			// Compare the unmasked prefix first, so that most candidates need no hashing.
			if head := key[:min(len(key)/4, maskHead)]; utf8.ValidString(head) && !m[head+"…"] {
				continue
			}
			if mask = rules.Mask(key); m[mask] {
				return length, mask
			}
		}
	}
	return 0, ""
}
