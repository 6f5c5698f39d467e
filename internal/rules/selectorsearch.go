package rules

import "slices"

// first returns the position of the first selector that holds, or -1.
func (l *selectorList) first(v *Attributes) int {
	if len(l.clauses) == 0 {
		return -1 // most rules have no except and no overrides, and this part is inlined
	}
	return l.search(v)
}

func (l *selectorList) search(v *Attributes) int {
	if l.tables == nil {
		for id, c := range l.clauses {
			if c.holds(v, l.quantifier) {
				return int(l.owners[id].selector)
			}
		}
		return -1
	}
	s := clauseSearch{list: l, best: len(l.clauses), selector: -1}
	for _, t := range l.tables {
		if t.first >= s.best {
			break // so an attribute that only later clauses name is not read
		}
		s.lookUp(v, t)
	}
	if s.later != nil {
		slices.Sort(s.later)
		s.try(v, slices.Compact(s.later), false)
	}
	return int(s.selector)
}

// clauseSearch is one request's search of a selectorList.
type clauseSearch struct {
	list     *selectorList
	best     int   // the first clause known to hold
	selector int32 // of that clause, or -1
	// A request with many values can lead to one clause many times. So after a few
	// lists have been tried, the rest are gathered in later, to be tried once.
	tried int
	later []int
}

const mostListsTried = 8

func (s *clauseSearch) lookUp(v *Attributes, t *clauseTable) {
	switch t.attribute.kind {
	case attrPath:
		var room [32]int
		s.try(v, t.paths.candidates(v, room[:0]), false)
	case attrIP:
		for _, bits := range t.lengths {
			if network, err := v.address().Prefix(bits); err == nil {
				s.found(v, t.networks[network], true)
			}
		}
	default:
		s.lookUpText(v, t)
	}
}

func (s *clauseSearch) lookUpText(v *Attributes, t *clauseTable) {
	value, q := v.get(t.attribute), t.attribute.quantifierOf(s.list.quantifier)
	if value.all == unknownValues {
		return
	}
	proof := value.all == nil || q == anyValue
	s.lookUpExact(v, t, value.first, proof)
	if value.all != nil && q == anyValue {
		for _, text := range value.all.list[1:] {
			s.lookUpExact(v, t, text, proof)
		}
	}
	var room [8]int
	switch {
	case t.globs == nil:
	case t.attribute.isLarge(value):
		s.lookUpGlobs(v, t, v.globMatches(t.attribute, value).groupsOf, proof)
	case value.first != "":
		for _, id := range t.attribute.globs.AppendMatches(room[:0], value.first) {
			s.found(v, t.globs[id], proof)
		}
	}
}

func (s *clauseSearch) lookUpExact(v *Attributes, t *clauseTable, text string, proof bool) {
	switch slot := t.exact.find(text); {
	case slot == nil || int(slot.first) >= s.best:
	case proof && slot.alone:
		s.best, s.selector = int(slot.first), slot.selector
	default:
		s.found(v, t.exact.lists[slot.list], proof)
	}
}

// lookUpGlobs goes through the smaller of the table's globs and those that matched.
func (s *clauseSearch) lookUpGlobs(v *Attributes, t *clauseTable, matched map[int]int, proof bool) {
	if len(matched) < len(t.globs) {
		for id := range matched {
			s.found(v, t.globs[id], proof)
		}
		return
	}
	for id, clauses := range t.globs {
		if matched[id] > 0 {
			s.found(v, clauses, proof)
		}
	}
}

// found takes the clauses that are filed under a value of the request. proof says
// that this value meets the condition under which they are filed.
func (s *clauseSearch) found(v *Attributes, clauses []int, proof bool) {
	if len(clauses) == 0 {
		return
	}
	if s.tried++; s.tried > mostListsTried {
		s.later = append(s.later, clauses...)
		return
	}
	s.try(v, clauses, proof)
}

func (s *clauseSearch) try(v *Attributes, clauses []int, proof bool) {
	for _, id := range clauses {
		if id >= s.best {
			return
		}
		if owner := s.list.owners[id]; proof && owner.alone || s.list.clauses[id].holds(v, s.list.quantifier) {
			s.best, s.selector = id, owner.selector
		}
	}
}
