package rules

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Error lists everything that is wrong with a policy, in file order.
type Error struct {
	Problems []Problem
}

// Error gives one line for each problem.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Problem is one mistake in a policy.
type Problem struct {
	File string `json:"file"`
	// Line counts from 1. It is 0 for a problem with the whole file.
	Line int `json:"line"`
	// Field is a path such as "rules[2].burst", or empty.
	Field   string `json:"field"`
	Message string `json:"message"`
}

// String has the form "FILE:LINE: FIELD: MESSAGE", which editors can follow.
func (p Problem) String() string {
	place := p.File
	if p.Line > 0 {
		place += ":" + strconv.Itoa(p.Line)
	}
	if p.Field != "" {
		place += ": " + p.Field
	}
	return place + ": " + p.Message
}

func fileError(file string, line int, format string, args ...any) error {
	return &Error{[]Problem{{File: file, Line: line, Message: fmt.Sprintf(format, args...)}}}
}

// longestQuoted bounds the user's text in a message, and the work of finding a near spelling.
const longestQuoted = 130

func quote(text string) string {
	if len(text) > longestQuoted {
		return strconv.Quote(text[:longestQuoted]) + "…"
	}
	return strconv.Quote(text)
}

// nearest returns the one of known that word may be a slip for, or "".
func nearest(word string, known []string) string {
	if len(word) > longestQuoted {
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
	if near := nearest(word, known); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}

// hint is DidYouMean, falling back on the whole list.
func hint(word string, known []string) string {
	if near := DidYouMean(word, known); near != "" {
		return near
	}
	return "; expected one of " + strings.Join(known, ", ")
}
