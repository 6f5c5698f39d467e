package rules

import "strings"

// pathIndex is a tree of path segments. It narrows a policy to the rules that
// may match a path, so matching does not slow down with the number of routes.
type pathIndex struct {
	rules    []int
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

func (x *pathIndex) insert(rule int, segments []string) {
	for _, segment := range segments {
		x = x.child(segment)
	}
	if n := len(x.rules); n == 0 || x.rules[n-1] != rule {
		x.rules = append(x.rules, rule)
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

// collect appends the candidates for path, unordered and perhaps repeated.
func (x *pathIndex) collect(path string, into []int) []int {
	for x != nil {
		into = append(into, x.rules...)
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
