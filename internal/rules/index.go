package rules

import (
	"slices"
	"strings"
)

// pathIndex is a tree of path segments. It narrows a policy to the rules or
// clauses that may match a path, so the number of routes barely matters.
type pathIndex struct {
	ids      []int
	children map[string]*pathIndex
	any      *pathIndex
}

func (x *pathIndex) add(rule int, match selector) {
	if match == nil {
		x.insert(rule, nil)
	}
	for _, c := range match {
		if c.paths() == nil {
			x.insert(rule, nil)
		}
		for _, p := range c.paths() {
			x.insert(rule, p.segments)
		}
	}
}

func (x *pathIndex) insert(id int, segments []string) {
	for _, segment := range segments {
		x = x.child(segment)
	}
	if n := len(x.ids); n == 0 || x.ids[n-1] != id {
		x.ids = append(x.ids, id)
	}
}

func (x *pathIndex) child(segment string) *pathIndex {
	if segment == anySegment {
		if x.any == nil {
			x.any = &pathIndex{}
		}
		return x.any
	}
	if x.children == nil {
		x.children = map[string]*pathIndex{}
	}
	if x.children[segment] == nil {
		x.children[segment] = &pathIndex{}
	}
	return x.children[segment]
}

// candidates returns, in rising order, what may match some reading of the request's
// path. It may use the room of into.
func (x *pathIndex) candidates(v *Attributes, into []int) []int {
	if x.children == nil && x.any == nil {
		return x.ids
	}
	for i := range v.readings() {
		into = x.collect(v.reading(i), into)
	}
	if len(into) < 2 {
		return into
	}
	slices.Sort(into)
	return slices.Compact(into)
}

// collect appends the candidates for path, unordered and perhaps repeated.
func (x *pathIndex) collect(path string, into []int) []int {
	for x != nil {
		into = append(into, x.ids...)
		if len(path) <= 1 {
			break
		}
		segment, _, _ := strings.Cut(path[1:], "/")
		path = path[1+len(segment):]
		if x.any != nil {
			into = x.any.collect(path, into)
		}
		x = x.children[segment]
	}
	return into
}
