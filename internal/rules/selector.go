package rules

import (
	"slices"
	"strings"
)

// selector is a match or an except: it holds when any of its clauses does.
type selector []clause

// clause holds when all of its conditions do. A path condition comes first.
type clause []condition

// condition holds when the attribute has any of the listed values.
type condition struct {
	attribute attribute
	paths     []*pathPattern
	addresses prefixSet
	exact     map[string]bool
	globs     []glob
}

func (c clause) paths() []*pathPattern {
	if len(c) == 0 {
		return nil
	}
	return c[0].paths
}

// covers reports whether a match takes in the request, and notes the path
// pattern that did. Of a repeated attribute any value will do, so that
// repeating it is no way out of a rule.
func (s selector) covers(v *view) bool {
	v.route = nil
	return s == nil || s.holds(v, false)
}

// singlesOut reports whether an except or an override applies. Of a repeated
// attribute every value must qualify.
func (s selector) singlesOut(v *view) bool { return s.holds(v, true) }

func (s selector) holds(v *view, strictly bool) bool {
clauses:
	for _, c := range s {
		for i := range c {
			if !c[i].holds(v, strictly) {
				continue clauses
			}
		}
		return true
	}
	return false
}

func (c *condition) holds(v *view, strictly bool) bool {
	switch c.attribute.kind {
	case attrIP:
		return c.addresses.contains(v.addr)
	case attrMethod:
		return c.accepts(strings.ToUpper(v.Method))
	case attrPath:
		return c.holdsForPath(v, strictly)
	}
	var room [2]string
	for _, value := range v.values(&c.attribute, room[:0]) {
		if c.accepts(value) != strictly {
			return !strictly
		}
	}
	return strictly
}

// holdsForPath treats a path's readings like the values of a repeated attribute.
func (c *condition) holdsForPath(v *view, strictly bool) bool {
	for i := range 1 + len(v.otherPaths) {
		path := v.reading(i)
		at := slices.IndexFunc(c.paths, func(p *pathPattern) bool { return p.matches(path) })
		switch {
		case at < 0 && strictly:
			return false
		case at >= 0 && !strictly:
			v.route, v.routed = c.paths[at], path
			return true
		}
	}
	return strictly
}

func (c *condition) accepts(value string) bool {
	if c.exact[value] {
		return true
	}
	for _, g := range c.globs {
		if value != "" && g.matches(value) {
			return true
		}
	}
	return false
}

// glob is a pattern split at its stars, of which it has at least one.
type glob []string

func (g glob) matches(s string) bool {
	s, ok := strings.CutPrefix(s, g[0])
	for i := 1; ok && i < len(g)-1; i++ {
		_, s, ok = strings.Cut(s, g[i])
	}
	return ok && strings.HasSuffix(s, g[len(g)-1])
}
