package rules

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate"
)

// maxProblems keeps a file that is wrong throughout from filling a log.
const maxProblems = 200

// document collects the problems of one file.
type document struct {
	file     string
	problems []Problem
	failures int
}

// value is a place in the document. Its methods report what is wrong with it
// and carry on, so that one pass finds every problem.
type value struct {
	doc   *document
	node  *yaml.Node // nil if the field is absent
	field string
	line  int
}

var syntaxErrorLine = regexp.MustCompile(`^line (\d+): `)

// escapedSlashes undoes an escape that JSON has and the YAML parser lacks.
var escapedSlashes = strings.NewReplacer(`\\`, `\\`, `\/`, `/`)

func decode(file string, data []byte) (value, error) {
	if len(data) > MaxBytes {
		return value{}, fileError(file, 0, "a policy may be at most 8 MiB")
	}
	if json.Valid(data) {
		data = []byte(escapedSlashes.Replace(string(data)))
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var n yaml.Node
		err := decoder.Decode(&n)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return value{}, fileError(file, 0, "the file is empty; a policy needs a list of rules")
		case errors.Is(err, io.EOF):
			if expandedSize(root, map[*yaml.Node]int{}) > 2*MaxBytes {
				return value{}, fileError(file, 0, "aliases expand the policy past 16 MiB, or refer to themselves")
			}
			return value{doc: &document{file: file}}.at(root, ""), nil
		case err != nil:
			return value{}, syntaxError(file, err)
		case len(n.Content) == 0 || n.Content[0].Tag == "!!null":
		case root != nil:
			return value{}, fileError(file, n.Line, "a second YAML document starts here; a policy is one document")
		default:
			root = n.Content[0]
		}
	}
}

func syntaxError(file string, err error) error {
	message, line := strings.TrimPrefix(err.Error(), "yaml: "), 0
	if m := syntaxErrorLine.FindStringSubmatch(message); m != nil {
		line, _ = strconv.Atoi(m[1])
		message = message[len(m[0]):]
	}
	switch {
	case strings.Contains(message, "cannot start any token"), strings.Contains(message, "tab character"):
		message += " (indent with spaces, not tabs)"
	case strings.Contains(message, "anchor"), strings.Contains(message, "alphabetic or numeric"), strings.Contains(message, "expected ','"):
		message += " (quote a value that starts with * or holds braces)"
	case strings.Contains(message, "UTF-8"):
		message += " (save the file as UTF-8)"
	}
	return fileError(file, line, "not valid YAML or JSON: %s", message)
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

func (v value) at(n *yaml.Node, field string) value {
	line := n.Line
	if n.Alias != nil {
		n = n.Alias
	}
	return value{v.doc, n, field, line}
}

func (v value) present() bool { return v.node != nil }

func (v value) failf(format string, args ...any) {
	if v.doc.failures++; v.doc.failures <= maxProblems {
		v.doc.problems = append(v.doc.problems, Problem{v.doc.file, v.line, v.field, fmt.Sprintf(format, args...)})
	}
}

// reject reports the rule that the value breaks, and the value.
func (v value) reject(rule string) {
	found := quote(v.node.Value)
	switch {
	case v.node.Kind == yaml.MappingNode:
		found = "a map"
	case v.node.Kind == yaml.SequenceNode:
		found = "a list"
	case v.node.Tag == "!!null":
		found = "nothing"
	}
	v.failf("%s, found %s", rule, found)
}

// scalar returns the value's text as written, whatever type YAML would give it.
func (v value) scalar(want string) (string, bool) {
	if v.node == nil {
		return "", false
	}
	if v.node.Kind != yaml.ScalarNode || v.node.Tag == "!!null" {
		v.reject("must be " + want)
		return "", false
	}
	return strings.TrimSpace(v.node.Value), true
}

// scalarAs returns the parsed value, or fallback if it is absent or wrong.
func scalarAs[T any](v value, want string, fallback T, parse func(string) (T, bool)) T {
	text, ok := v.scalar(want)
	if !ok {
		return fallback
	}
	parsed, ok := parse(text)
	if !ok {
		v.reject("must be " + want)
		return fallback
	}
	return parsed
}

func (v value) integer(least, most, fallback int64) int64 {
	if v.node == nil {
		return fallback
	}
	want := fmt.Sprintf("a whole number from %d to %d", least, most)
	if most == MaxCost {
		want = fmt.Sprintf("a whole number from %d to 10^15", least)
	}
	return scalarAs(v, want, fallback, func(text string) (int64, bool) {
		n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
		return n, err == nil && n >= least && n <= most
	})
}

func (v value) boolean() bool {
	return scalarAs(v, "true or false", false, func(text string) (b, ok bool) {
		text = strings.ToLower(text)
		return text == "true" || text == "yes", slices.Contains([]string{"true", "yes", "false", "no"}, text)
	})
}

// duration takes Go's spellings, and those of a rate's period.
func (v value) duration(fallback time.Duration) time.Duration {
	return scalarAs(v, "a duration from 1ms to 366d, such as 30s or 15m", fallback, func(text string) (time.Duration, bool) {
		d, err := time.ParseDuration(strings.ToLower(text))
		if err != nil {
			var rate headgate.Rate
			rate, err = headgate.ParseRate("1/" + text)
			d = rate.Period()
		}
		return d, err == nil && d >= time.Millisecond && d <= 366*24*time.Hour
	})
}

var wordSeparators = strings.NewReplacer("-", "_", " ", "_")

// choice returns the value's position in options, or -1 if it is absent or wrong.
func (v value) choice(options []string) int {
	if v.node == nil {
		return -1
	}
	text, ok := v.scalar("one of " + strings.Join(options, ", "))
	if !ok {
		return -1
	}
	i := slices.IndexFunc(options, func(option string) bool {
		return strings.EqualFold(wordSeparators.Replace(option), wordSeparators.Replace(text))
	})
	if i < 0 {
		v.failf("unknown value %s%s", quote(text), hint(text, options))
	}
	return i
}

// items returns a list's items, or the value itself if it is no list.
func (v value) items() []value {
	if v.node == nil {
		return nil
	}
	if v.node.Kind != yaml.SequenceNode {
		return []value{v}
	}
	items := make([]value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = v.at(n, v.field+"["+strconv.Itoa(i)+"]")
	}
	return items
}

// someItems is items, where an empty list is a mistake.
func (v value) someItems() []value {
	items := v.items()
	if v.present() && len(items) == 0 {
		v.failf("must not be an empty list")
	}
	return items
}

type entry struct {
	name string
	value
}

// entries returns a map's fields in order, then those that << merges in.
func (v value) entries() (entries []entry, ok bool) {
	if v.node == nil {
		return nil, false
	}
	if v.node.Kind != yaml.MappingNode {
		v.reject("must be a map of fields")
		return nil, false
	}
	var merged []entry
	seen := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		name := v.at(pair[0], "").node.Value
		e := entry{name, v.at(pair[1], v.child(name))}
		e.line = pair[0].Line
		if pair[0].Tag == "!!merge" {
			for _, source := range e.items() {
				source.field = v.field
				more, _ := source.entries()
				merged = append(merged, more...)
			}
		} else if first, repeated := seen[name]; repeated {
			e.failf("is given twice; the first is on line %d", first)
		} else {
			seen[name] = e.line
			entries = append(entries, e)
		}
	}
	for _, e := range merged {
		if _, set := seen[e.name]; !set {
			seen[e.name] = e.line
			entries = append(entries, e)
		}
	}
	return entries, true
}

func (v value) child(name string) string {
	if len(name) > longestQuoted || name == "" || printable(name) != name {
		name = quote(name)
	}
	if v.field == "" {
		return name
	}
	return v.field + "." + name
}

// object is a map whose field names are fixed.
type object struct {
	value
	fields []entry
}

func (v value) object(known []string) (object, bool) {
	entries, ok := v.entries()
	for _, e := range entries {
		switch {
		case slices.Contains(known, e.name):
		case v.doc.failures < maxProblems:
			e.failf("unknown field%s", hint(e.name, known))
		default:
			v.doc.failures++ // it will not be shown, so spare the search for a spelling
		}
	}
	return object{v, entries}, ok
}

func (o object) get(name string) value {
	for _, e := range o.fields {
		if e.name == name {
			return e.value
		}
	}
	return value{doc: o.doc, field: o.child(name), line: o.line}
}

// require is get, where absence is a mistake.
func (o object) require(name, example string) value {
	v := o.get(name)
	if !v.present() {
		v.failf("is required, such as %s", example)
	}
	return v
}
