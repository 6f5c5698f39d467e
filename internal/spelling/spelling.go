// Package spelling finds the known word that a user may have meant.
package spelling

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// longest bounds the work of finding a near spelling. No known word is longer.
const longest = 130

// Nearest returns the one of known that word may be a slip for, or "".
func Nearest(word string, known []string) string {
	if len(word) > longest {
		return ""
	}
	word = strings.ToLower(word)
	best, least := "", max(2, len(word)/3)+1
	for _, candidate := range known {
		d := levenshtein.ComputeDistance(word, strings.ToLower(candidate))
		if d < least && d < len(candidate) {
			best, least = candidate, d
		}
	}
	return best
}

// DidYouMean is the end of a message that suggests a near spelling, or "".
func DidYouMean(word string, known []string) string {
	if near := Nearest(word, known); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}

// Hint is DidYouMean, falling back on the whole list.
func Hint(word string, known []string) string {
	if near := DidYouMean(word, known); near != "" {
		return near
	}
	return "; expected one of " + strings.Join(known, ", ")
}

// Slip is for a word that need not be known. It returns the one of known that is
// at most two edits away, or "" if there is none or the word is known.
func Slip(word string, known []string) string {
	near := Nearest(word, known)
	if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(near)); near == "" || d == 0 || d > 2 {
		return ""
	}
	return near
}
