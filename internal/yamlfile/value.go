package yamlfile

import (
	"iter"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate/internal/spelling"
)

const (
	nullTag  = "!!null"
	mergeTag = "!!merge"
)

// Value is a place in a document. Its methods report what is wrong with it and
// carry on, so that one pass finds every problem.
type Value struct {
	// Node is never an alias. It is nil if the field is absent.
	Node *yaml.Node
	Line int

	reader *Reader
	field  string
	item   int // the position in the list that field names, from 1, or 0
}

// At returns the value of n, under the same field's name.
func (v Value) At(n *yaml.Node) Value {
	if v.Node, v.Line = n, n.Line; n.Alias != nil {
		v.Node = n.Alias
	}
	if tag := v.customTag(); tag != "" {
		v.Warnf("the tag %s does nothing: no file is included, no variable is read and nothing is negated; write the value itself", Quote(tag))
	}
	return v
}

func (v Value) customTag() string {
	if v.Node.Style&yaml.TaggedStyle == 0 || strings.HasPrefix(v.Node.Tag, "!!") {
		return ""
	}
	return v.Node.Tag
}

// Field is a path such as "rules[2].burst".
func (v Value) Field() string {
	if v.item == 0 || v.reader.ShortFields {
		return v.field
	}
	return v.field + "[" + strconv.Itoa(v.item-1) + "]"
}

// Absent returns the place of a field that the map lacks.
func (v Value) Absent(name string) Value {
	if len(name) > LongestQuoted || name == "" || Printable(name) != name {
		name = Quote(name)
	}
	if v.field != "" && !v.reader.ShortFields {
		name = v.Field() + "." + name
	}
	return Value{reader: v.reader, Line: v.Line, field: name}
}

// Present reports whether the field is there, with a value or without.
func (v Value) Present() bool { return v.Node != nil }

// IsNull reports whether the field is there without a value.
func (v Value) IsNull() bool { return v.Node != nil && v.Node.Tag == nullTag }

// Reject reports the rule that the value breaks, and the value.
func (v Value) Reject(rule string) { v.Rejectf("%s, found %s", rule, Lazy(v.Describe)) }

// Describe says what the value is, for a message.
func (v Value) Describe() string {
	switch {
	case v.Node.Kind == yaml.MappingNode:
		return "a map"
	case v.Node.Kind == yaml.SequenceNode:
		return "a list"
	case v.IsNull():
		return "nothing"
	case v.customTag() != "":
		return Quote(v.Node.Value) + " (the tag " + Quote(v.Node.Tag) + " does nothing)"
	}
	return Quote(v.Node.Value)
}

// Len is the number of [Value.Items].
func (v Value) Len() int {
	switch {
	case v.Node == nil:
		return 0
	case v.Node.Kind != yaml.SequenceNode:
		return 1
	}
	return len(v.Node.Content)
}

// Count writes Len for a message.
func (v Value) Count() string {
	if v.reader.unfinished[v.Node] {
		return strconv.Itoa(v.Len()) + " or more"
	}
	return strconv.Itoa(v.Len())
}

// Items yields a list's items, or the value itself if it is no list.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if v.Node == nil {
			return
		}
		if v.Node.Kind != yaml.SequenceNode {
			yield(v)
			return
		}
		item := Value{reader: v.reader, field: v.Field()}
		for _, n := range v.Node.Content {
			if item.item++; !v.Visit(1, 0) || !yield(item.At(n)) {
				return
			}
		}
	}
}

// SomeItems is Items, where an empty list is a mistake.
func (v Value) SomeItems() iter.Seq[Value] {
	if v.Present() && v.Len() == 0 {
		v.Rejectf("must not be an empty list")
	}
	return v.Items()
}

// Entry is one field of a map. Its line is its key's.
type Entry struct {
	Name string
	Value
}

// Entries returns a map's fields in order, then those that << merges in.
func (v Value) Entries() (entries []Entry, ok bool) {
	if v.Node == nil {
		return nil, false
	}
	entries = v.appendEntries(make([]Entry, 0, len(v.Node.Content)/2), map[string]bool{}, 0)
	return entries, v.Node.Kind == yaml.MappingNode && !v.reader.stopped
}

func (v Value) appendEntries(entries []Entry, taken map[string]bool, depth int) []Entry {
	if v.Node.Kind != yaml.MappingNode {
		v.Reject("must be a map of fields")
		return entries
	}
	if !v.Visit(1+len(v.Node.Content)/2, depth) {
		return entries
	}
	var merges []Value
	own := map[string]int{} // positions in entries
	for pair := range slices.Chunk(v.Node.Content, 2) {
		name := v.At(pair[0]).Node.Value
		e := Entry{name, v.Absent(name).At(pair[1])}
		e.Line = pair[0].Line
		switch first, repeated := own[name]; {
		case pair[0].Tag == mergeTag:
			merges = append(merges, e.Value)
		case repeated && v.reader.Lenient:
			e.Warnf("is given twice; the last one counts")
			entries[first] = e
		case repeated:
			e.Rejectf("is given twice; the first is on line %d", entries[first].Line)
		case !taken[name]:
			taken[name], own[name] = true, len(entries)
			entries = append(entries, e)
		}
	}
	if v.reader.unfinished[v.Node] {
		return entries // the map's own fields, further on, may replace the merged ones
	}
	if v.reader.Lenient {
		slices.Reverse(merges)
	}
	for _, merge := range merges {
		for source := range merge.Items() {
			source.field, source.item = v.field, v.item
			entries = source.appendEntries(entries, taken, depth+1)
		}
	}
	return entries
}

// Object is a map whose field names are fixed.
type Object struct {
	Value
	Fields []Entry
}

// Object reads a map, and reports the fields that are not known.
func (v Value) Object(known []string) (Object, bool) {
	entries, ok := v.Entries()
	for _, e := range entries {
		if !slices.Contains(known, e.Name) {
			e.Rejectf("unknown field%s", Lazy(func() string { return spelling.Hint(e.Name, known) }))
		}
	}
	return Object{v, entries}, ok
}

// Get returns a field, which may be absent.
func (o Object) Get(name string) Value {
	for _, e := range o.Fields {
		if e.Name == name {
			return e.Value
		}
	}
	return o.Absent(name)
}

// Require is Get, where absence is a mistake.
func (o Object) Require(name, example string) Value {
	v := o.Get(name)
	if !v.Present() && !o.reader.unfinished[o.Node] {
		v.Rejectf("is required, such as %s", example)
	} else if !v.Present() {
		o.reader.failures++
	}
	return v
}
