// Package glob matches text against patterns in which * is any run of
// characters, one pattern at a time or many at once.
package glob

import "strings"

// Pattern is a pattern split at its stars, of which it has at least one.
type Pattern []string

// Compile splits text at its stars. ok is false if it has none.
func Compile(text string) (p Pattern, ok bool) {
	if !strings.Contains(text, "*") {
		return nil, false
	}
	return strings.Split(text, "*"), true
}

// Matches reports whether the pattern covers the whole of text. It places each
// part at its leftmost fit, so it never backtracks.
func (p Pattern) Matches(text string) bool {
	text, ok := strings.CutPrefix(text, p[0])
	for i := 1; ok && i < len(p)-1; i++ {
		_, text, ok = strings.Cut(text, p[i])
	}
	return ok && strings.HasSuffix(text, p[len(p)-1])
}

func (p Pattern) String() string { return strings.Join(p, "*") }
