package glob

import (
	"slices"
	"strings"
	"sync"
)

// Few is how many patterns are quicker to try one by one than to index.
const Few = 32

// A Set matches a text against many patterns in one pass over it. Each pattern is
// filed under the part that the fewest others share, and is looked at only if the
// text has that part in the right place.
//
// The zero Set is empty. After the last Add, it is safe for concurrent use.
type Set struct {
	patterns []Pattern
	ids      map[string]int

	build sync.Once
	parts *automaton
	filed map[placedPart][]int
	// inner has, for each pattern, the automaton's words for its parts between stars.
	inner [][]int32
	// always lists the patterns that are nothing but stars.
	always []int
}

// A placedPart is a word of the automaton, and where in a text it must be.
type placedPart struct {
	word  int32
	place place
}

type place uint8

const (
	anywhere place = iota
	atStart
	atEnd
)

// Add returns the pattern's id. Ids count from 0, and equal patterns share one.
func (s *Set) Add(p Pattern) int {
	key := strings.Join(p, "\x00*") // a part may hold a star that is no wildcard
	if id, known := s.ids[key]; known && slices.Equal(s.patterns[id], p) {
		return id
	}
	if s.ids == nil {
		s.ids = map[string]int{}
	}
	s.ids[key] = len(s.patterns)
	s.patterns = append(s.patterns, p)
	return len(s.patterns) - 1
}

// Len is the number of patterns.
func (s *Set) Len() int { return len(s.patterns) }

// Pattern returns the pattern with that id.
func (s *Set) Pattern(id int) Pattern { return s.patterns[id] }

// Prepare builds the index, which the first match would otherwise wait for.
func (s *Set) Prepare() {
	if len(s.patterns) > Few {
		s.build.Do(s.index)
	}
}

func (s *Set) index() {
	s.parts = &automaton{}
	placed := make([][]placedPart, len(s.patterns))
	shared := map[placedPart]int{}
	s.inner = make([][]int32, len(s.patterns))
	for id, p := range s.patterns {
		for i, text := range p {
			if text == "" {
				continue
			}
			part := placedPart{word: s.parts.add(text)}
			switch i {
			case 0:
				part.place = atStart
			case len(p) - 1:
				part.place = atEnd
			default:
				s.inner[id] = append(s.inner[id], part.word)
			}
			placed[id] = append(placed[id], part)
			shared[part]++
		}
	}
	s.parts.link()
	s.filed = map[placedPart][]int{}
	for id, parts := range placed {
		if parts == nil {
			s.always = append(s.always, id)
			continue
		}
		rarest := slices.MinFunc(parts, func(a, b placedPart) int { return shared[a] - shared[b] })
		s.filed[rarest] = append(s.filed[rarest], id)
	}
}

// AppendMatches appends the ids of the patterns that match text, in rising order.
func (s *Set) AppendMatches(ids []int, text string) []int {
	if len(s.patterns) <= Few {
		for id, p := range s.patterns {
			if p.Matches(text) {
				ids = append(ids, id)
			}
		}
		return ids
	}
	s.Prepare()
	before := len(ids)
	var room [8]int
	candidates, ends := s.scan(append(room[:0], s.always...), text)
	for _, id := range candidates {
		if s.fits(id, text, ends) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids[before:])
	return ids
}

// First returns the lowest id of a pattern that matches text, or -1.
func (s *Set) First(text string) int {
	if len(s.patterns) <= Few {
		return slices.IndexFunc(s.patterns, func(p Pattern) bool { return p.Matches(text) })
	}
	var room [8]int
	if ids := s.AppendMatches(room[:0], text); len(ids) > 0 {
		return ids[0]
	}
	return -1
}

// shortText is a length at which searching a text again is cheaper than noting where its parts are.
const shortText = 256

// scan appends the patterns whose filed part is in text, each once. For a long
// text it also returns where each word ends, in rising order.
func (s *Set) scan(candidates []int, text string) (_ []int, ends map[int32][]int32) {
	if len(text) > shortText {
		ends = map[int32][]int32{}
	}
	var state int32
	for i := range len(text) {
		state = s.parts.next(state, text[i])
		for word := s.parts.longestWord(state); word != 0; word = s.parts.shorterWord(word) {
			if s.parts.length(word) == i+1 {
				candidates = append(candidates, s.filed[placedPart{word, atStart}]...)
			}
			if i+1 == len(text) {
				candidates = append(candidates, s.filed[placedPart{word, atEnd}]...)
			}
			if ends != nil {
				if ends[word] = append(ends[word], int32(i+1)); len(ends[word]) > 1 {
					continue
				}
			} else if start := i + 1 - s.parts.length(word); strings.Index(text, text[start:i+1]) < start {
				continue
			}
			candidates = append(candidates, s.filed[placedPart{word, anywhere}]...)
		}
	}
	return candidates, ends
}

// fits is [Pattern.Matches], without reading a long text again.
func (s *Set) fits(id int, text string, ends map[int32][]int32) bool {
	p := s.patterns[id]
	if ends == nil {
		return p.Matches(text)
	}
	at := len(p[0])
	for _, word := range s.inner[id] {
		i, _ := slices.BinarySearch(ends[word], int32(at+s.parts.length(word)))
		if i == len(ends[word]) {
			return false
		}
		at = int(ends[word][i])
	}
	return strings.HasPrefix(text, p[0]) && strings.HasSuffix(text[at:], p[len(p)-1])
}
