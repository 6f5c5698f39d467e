package rules

import (
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/yamlfile"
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

// Outcome returns a reader's warnings or, if it has errors, an *[Error].
func Outcome(r *yamlfile.Reader) (warnings []Problem, err error) {
	if errors := r.Errors(); len(errors) > 0 {
		return nil, &Error{problems(errors)}
	}
	return problems(r.Warnings()), nil
}

func problems(found []yamlfile.Problem) (list []Problem) {
	for _, p := range found {
		list = append(list, Problem(p))
	}
	return list
}
