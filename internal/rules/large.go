package rules

import (
	"encoding/binary"
	"slices"

	"github.com/headgate/headgate/internal/glob"
)

// Trying each pattern of a policy in turn is quickest for an ordinary request. For
// a long or repeated value it would cost the size of the request times the size of
// the policy. This file compares such a value with all the patterns at once.

// shortValue is the length up to which a value is compared with patterns one by one.
const shortValue = 256

// largeRequest holds what has been worked out once for all the rules.
type largeRequest struct {
	globs map[attributeRef]*globMatches
	paths map[int]*pathMatches // by reading
	keys  map[keyRef]Match
}

func (v *Attributes) shared() *largeRequest {
	if v.large == nil {
		v.large = &largeRequest{map[attributeRef]*globMatches{}, map[int]*pathMatches{}, map[keyRef]Match{}}
	}
	return v.large
}

func (a *attribute) isLarge(value attributeValue) bool {
	return value.all != nil || len(value.first) > shortValue && a.globUses > glob.Few
}

// globMatches sorts an attribute's values into groups that match the same globs.
type globMatches struct {
	groups []valueGroup
	// groupsOf counts, for each glob that some value matches, the groups that do.
	groupsOf map[int]int
}

type valueGroup struct {
	globs  []int // sorted
	values []string
}

func (v *Attributes) globMatches(a *attribute, value attributeValue) *globMatches {
	ref := v.ref(a)
	if m := v.shared().globs[ref]; m != nil {
		return m
	}
	values := []string{value.first}
	if value.all != nil {
		values = value.all.list
	}
	m, groups := &globMatches{groupsOf: map[int]int{}}, map[string]int{}
	var ids []int
	var name []byte
	for _, text := range values {
		if ids, name = ids[:0], name[:0]; text != "" {
			ids = a.globs.AppendMatches(ids, text)
		}
		for _, id := range ids {
			name = binary.AppendUvarint(name, uint64(id))
		}
		i, known := groups[string(name)]
		if !known {
			i, groups[string(name)] = len(m.groups), len(m.groups)
			m.groups = append(m.groups, valueGroup{globs: slices.Clone(ids)})
			for _, id := range ids {
				m.groupsOf[id]++
			}
		}
		m.groups[i].values = append(m.groups[i].values, text)
	}
	v.large.globs[ref] = m
	return m
}

// satisfy reports whether the values meet the condition.
func (m *globMatches) satisfy(c *condition, value attributeValue, q quantifier) bool {
	for _, id := range c.globs {
		if n := m.groupsOf[id]; n == len(m.groups) || n > 0 && q == anyValue {
			return true
		}
	}
	switch {
	case value.all == nil:
		return c.exact.has(value.first)
	case q == anyValue:
		return c.exact.intersects(value.all)
	}
	for _, group := range m.groups {
		if !sortedIntersect(group.globs, c.globs) && !c.exact.hasAll(group.values) {
			return false
		}
	}
	return true
}

func sortedIntersect(a, b []int) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	return slices.ContainsFunc(a, func(id int) bool { return sortedContains(b, id) })
}

func sortedContains(ids []int, id int) bool {
	_, found := slices.BinarySearch(ids, id)
	return found
}

// firstPathMatch returns the first of patterns that one reading of the path matches, or nil.
func (v *Attributes) firstPathMatch(patterns []*pathPattern, reading int) *pathPattern {
	path := v.reading(reading)
	if len(path) <= shortValue || v.set.pathUses <= glob.Few {
		for _, p := range patterns {
			if p.matches(path) {
				return p
			}
		}
		return nil
	}
	m := v.shared().paths[reading]
	if m == nil {
		m = &pathMatches{v.set.pathOutlines.AppendMatches(nil, path), map[*pathPattern]bool{}}
		v.large.paths[reading] = m
	}
	for _, p := range patterns {
		if m.matches(p, path) || p.parent != nil && m.matches(p.parent, path) {
			return p
		}
	}
	return nil
}

// pathMatches is what is known of one long path.
type pathMatches struct {
	outlines []int // those that it matches, sorted
	tried    map[*pathPattern]bool
}

// matches reads the path again only for a pattern that has a {name}, and whose outline fits.
func (m *pathMatches) matches(p *pathPattern, path string) bool {
	switch {
	case p.outline < 0:
		return p.matches(path)
	case !sortedContains(m.outlines, p.outline):
		return false
	case p.names == nil:
		return true
	}
	matches, tried := m.tried[p]
	if !tried {
		matches = p.matches(path)
		m.tried[p] = matches
	}
	return matches
}

// manyKeyBytes is the size of one request's keys from which rules share them.
const manyKeyBytes = 64 << 10

// keyRef is the same for rules that give a request the same key.
type keyRef struct {
	attributes string
	form       KeyForm
	onMissing  missingKeyAction
	route      *pathPattern
}

// shareKey is [Match.readKey], done once for all the rules that have the same key.
func (m *Match) shareKey(v *Attributes) {
	ref := keyRef{attributes: m.Rule.keyText, form: m.Rule.KeyForm, onMissing: m.Rule.onMissingKey}
	if slices.ContainsFunc(m.Rule.key, func(a *attribute) bool { return a.source().kind == attrPathName }) {
		ref.route = v.route
	}
	made, known := v.shared().keys[ref]
	if !known || made.Standing == Malformed { // each rule must meet a fault itself
		made = Match{Rule: m.Rule}
		if made.readKey(v); v.unloaded == nil {
			v.large.keys[ref] = made
		}
	}
	m.Key, m.KeyMissing, m.Standing, m.Err = made.Key, made.KeyMissing, made.Standing, made.Err
}
