// Package yamlfile reads the YAML and JSON files that people write. It bounds the
// memory that a file can take, walks it, and reports every mistake with its line
// and field.
package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// maxProblems keeps a file that is wrong throughout from filling a log.
const maxProblems = 200

// Problem is an error or a warning about one place in a file.
type Problem struct {
	File string
	// Line counts from 1. It is 0 for the whole file.
	Line           int
	Field, Message string
}

// Options say how a format differs from the strictest reading.
type Options struct {
	// Lenient reads as envoyproxy/ratelimit does: of a repeated key the last counts,
	// and a syntax error after the first document is no error.
	Lenient bool
	// ShortFields names a field by its key, not by its path from the top.
	ShortFields bool
	// MaxVisits and MaxDepth, unless 0, bound the work that aliases can make: see [Value.Visit].
	MaxVisits, MaxDepth int
}

// A Reader reads one or more files and collects their problems.
type Reader struct {
	Options

	errors, warnings problemList
	failures, visits int
	stopped          bool

	file      string
	text      []byte
	oddSpaces map[int]string // by line, found at the first error
	// unfinished is nil for a whole file. For the beginning of one, it holds the
	// nodes that the rest may add to: the last value, and those that enclose it.
	unfinished map[*yaml.Node]bool
}

// Errors returns the errors, in the order of their files and lines.
func (r *Reader) Errors() []Problem { return r.errors.sorted("problems") }

// Warnings is Errors for what is valid and probably not meant.
func (r *Reader) Warnings() []Problem { return r.warnings.sorted("warnings") }

// File stands for the whole of a file, to report problems at.
func (r *Reader) File(name string) Value {
	r.file, r.text, r.oddSpaces = name, nil, nil
	return Value{reader: r}
}

// problemList holds each problem once, however often an alias repeats it.
type problemList struct {
	listed  []Problem
	omitted int
}

func (l *problemList) full() bool { return len(l.listed) >= maxProblems }

func (l *problemList) add(p Problem) {
	if !slices.Contains(l.listed, p) {
		l.listed = append(l.listed, p)
	}
}

func (l *problemList) sorted(noun string) []Problem {
	problems := slices.SortedStableFunc(slices.Values(l.listed), func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	if l.omitted > 0 {
		problems = append(problems, Problem{File: problems[len(problems)-1].File, Message: fmt.Sprintf("and %d more %s", l.omitted, noun)})
	}
	return problems
}

// Rejectf reports an error that nothing later in the file could put right, such
// as a value of the wrong type. One such error near the beginning of a large file
// is enough to refuse it.
func (v Value) Rejectf(format string, args ...any) {
	if v.reader.unfinished[v.Node] && len(v.Node.Content) == 0 {
		v.Failf(format, args...)
		return
	}
	v.reader.failures++
	v.report(&v.reader.errors, format, args)
}

// Failf reports an error that depends on other fields.
func (v Value) Failf(format string, args ...any) {
	if v.reader.failures++; v.reader.unfinished == nil {
		v.report(&v.reader.errors, format, args)
	}
}

// Warnf reports what is valid and probably not meant.
func (v Value) Warnf(format string, args ...any) { v.report(&v.reader.warnings, format, args) }

// Stopf reports a file that is past a bound, and ends the reading of it.
func (v Value) Stopf(format string, args ...any) {
	if r := v.reader; !r.stopped {
		r.errors.add(v.Problem(fmt.Sprintf(format, args...)))
		r.stopped = true
	}
}

func (v Value) report(list *problemList, format string, args []any) {
	switch {
	case v.reader.stopped:
	case list.full():
		list.omitted++
	case list == &v.reader.errors:
		list.add(v.Problem(fmt.Sprintf(format, args...) + v.reader.oddSpaceAdvice(v.Line)))
	default:
		list.add(v.Problem(fmt.Sprintf(format, args...)))
	}
}

// Problem returns a problem at this place, without reporting it.
func (v Value) Problem(message string) Problem {
	return Problem{File: v.reader.file, Line: v.Line, Field: v.Field(), Message: message}
}

// Failures counts the errors so far, to tell whether a step added any.
func (v Value) Failures() int { return v.reader.failures }

// Lazy puts off making part of a message until it is known that it will be shown.
type Lazy func() string

func (l Lazy) String() string { return l() }

// Visit counts n values at a depth of nesting against the Reader's bounds, and
// says whether to go on. Maps and lists count themselves as they are read.
func (v Value) Visit(n, depth int) bool {
	r := v.reader
	if r.visits += n; r.MaxVisits > 0 && r.visits > r.MaxVisits {
		v.Stopf("aliases expand to more than %d values", r.MaxVisits)
	}
	if r.MaxDepth > 0 && depth > r.MaxDepth {
		v.Stopf("is nested more than %d deep", r.MaxDepth)
	}
	return !r.stopped
}

// LongestQuoted bounds the user's text in a message.
const LongestQuoted = 130

// Quote writes the user's text for a message.
func Quote(text string) string {
	if len(text) > LongestQuoted {
		return strconv.Quote(text[:LongestQuoted]) + "…"
	}
	return strconv.Quote(text)
}

// Printable quotes text that could disturb a terminal or a log.
func Printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}
