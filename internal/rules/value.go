package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate"
)

// value is a place in the document. Its methods report what is wrong with it
// and carry on, so that one pass finds every problem.
type value struct {
	doc   *document
	node  *yaml.Node // nil if the field is absent
	field string
	line  int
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
	return scalarAs(v, "a duration from 1ms to 366d, such as 30s or 15m", fallback, ParseDuration)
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
	return v.appendEntries(nil, map[string]bool{}), v.node.Kind == yaml.MappingNode
}

func (v value) appendEntries(entries []entry, taken map[string]bool) []entry {
	if v.node.Kind != yaml.MappingNode {
		v.reject("must be a map of fields")
		return entries
	}
	var merged []value
	lines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		name := v.at(pair[0], "").node.Value
		e := entry{name, v.at(pair[1], v.child(name))}
		e.line = pair[0].Line
		switch first, repeated := lines[name]; {
		case pair[0].Tag == "!!merge":
			merged = append(merged, e.items()...)
		case repeated:
			e.failf("is given twice; the first is on line %d", first)
		case !taken[name]:
			taken[name], lines[name] = true, e.line
			entries = append(entries, e)
		}
	}
	for _, source := range merged {
		source.field = v.field
		entries = source.appendEntries(entries, taken)
	}
	return entries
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
