package rules

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxProblems keeps a file that is wrong throughout from filling a log.
const maxProblems = 200

// document collects the problems of one file.
type document struct {
	file     string
	problems []Problem
	failures int
}

// escapedSlashes undoes an escape that JSON has and the YAML parser lacks.
var escapedSlashes = strings.NewReplacer(`\\`, `\\`, `\/`, `/`)

func decode(file string, data []byte) (value, error) {
	if len(data) > MaxBytes {
		return value{}, fileError(file, 0, "a policy may be at most 8 MiB")
	}
	if json.Valid(data) {
		data = []byte(escapedSlashes.Replace(string(data)))
	}
	roots, err := documents(data)
	switch {
	case err != nil:
		return value{}, SyntaxError(file, data, err)
	case len(roots) == 0:
		return value{}, fileError(file, 0, "the file is empty; a policy needs a list of rules")
	case len(roots) > 1:
		return value{}, fileError(file, roots[1].Line, "a second YAML document starts here; a policy is one document")
	case expandedSize(roots[0], map[*yaml.Node]int{}) > 2*MaxBytes:
		return value{}, fileError(file, 0, "aliases expand the policy past 16 MiB, or refer to themselves")
	}
	return value{doc: &document{file: file}}.at(roots[0], ""), nil
}

// expandedSize is the size of n with its aliases written out, found in linear
// time. It saturates, and a cycle counts as too large.
func expandedSize(n *yaml.Node, anchors map[*yaml.Node]int) int {
	const tooLarge = 2*MaxBytes + 1
	if n.Alias != nil {
		n = n.Alias
	}
	if n.Anchor != "" {
		if size, seen := anchors[n]; seen {
			return size
		}
		anchors[n] = tooLarge
	}
	size := 1 + len(n.Value)
	for _, child := range n.Content {
		size = min(size+expandedSize(child, anchors), tooLarge)
	}
	if n.Anchor != "" {
		anchors[n] = size
	}
	return size
}

func (d *document) err() error {
	if d.failures == 0 {
		return nil
	}
	slices.SortStableFunc(d.problems, func(a, b Problem) int { return a.Line - b.Line })
	if more := d.failures - len(d.problems); more > 0 {
		d.problems = append(d.problems, Problem{File: d.file, Message: fmt.Sprintf("and %d more problems", more)})
	}
	return &Error{d.problems}
}
