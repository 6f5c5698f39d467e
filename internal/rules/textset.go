package rules

import "slices"

// textSet is a set of strings in the order in which they were added. A look-up
// costs no more than the longest of them, however long the text that is looked up.
type textSet struct {
	list    []string
	index   map[string]struct{} // nil while the list is short
	longest int
}

const shortList = 4

func (s *textSet) add(text string) {
	if s.has(text) {
		return
	}
	s.list, s.longest = append(s.list, text), max(s.longest, len(text))
	if s.index != nil {
		s.index[text] = struct{}{}
	} else if len(s.list) > shortList {
		s.index = map[string]struct{}{}
		for _, text := range s.list {
			s.index[text] = struct{}{}
		}
	}
}

func (s *textSet) has(text string) bool {
	if s.index == nil || len(text) > s.longest {
		return s.index == nil && slices.Contains(s.list, text)
	}
	_, found := s.index[text]
	return found
}

// hasAll stops at the first text that is missing. So if texts has no repeats, it
// looks at no more of them than the set has members, plus one.
func (s *textSet) hasAll(texts []string) bool {
	for _, text := range texts {
		if !s.has(text) {
			return false
		}
	}
	return true
}

// intersects goes through the smaller set.
func (s *textSet) intersects(other *textSet) bool {
	if len(s.list) > len(other.list) {
		s, other = other, s
	}
	return slices.ContainsFunc(s.list, other.has)
}
