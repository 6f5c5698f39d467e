package glob

import "slices"

// automaton finds every occurrence of many words in one pass (Aho and Corasick,
// 1975). A state is a prefix of some word, state 0 is the empty one, and a word is
// known by its last state.
type automaton struct {
	states []state
	// start holds the edges from state 0, which most bytes of a text take.
	start [256]int32
	edges map[uint64]int32
}

type state struct {
	parent, length int32
	last           byte
	isWord         bool
	// fallback is the longest proper suffix that is a state, and word the longest
	// suffix that is a word, the state itself included.
	fallback, word int32
}

func edge(from int32, c byte) uint64 { return uint64(from)<<8 | uint64(c) }

// add returns the word's state.
func (a *automaton) add(word string) (at int32) {
	if a.states == nil {
		a.states, a.edges = make([]state, 1), map[uint64]int32{}
	}
	for _, c := range []byte(word) {
		to := a.edges[edge(at, c)]
		if to == 0 {
			to = int32(len(a.states))
			a.edges[edge(at, c)] = to
			a.states = append(a.states, state{parent: at, length: a.states[at].length + 1, last: c})
		}
		at = to
	}
	a.states[at].isWord = true
	return at
}

// link completes the automaton, shortest states first.
func (a *automaton) link() {
	a.add("")
	order := make([]int32, len(a.states)-1)
	for i := range order {
		order[i] = int32(i + 1)
	}
	slices.SortFunc(order, func(x, y int32) int { return a.length(x) - a.length(y) })
	for _, at := range order {
		s := &a.states[at]
		if s.parent == 0 {
			a.start[s.last] = at
		} else {
			s.fallback = a.next(a.states[s.parent].fallback, s.last)
		}
		if s.word = a.states[s.fallback].word; s.isWord {
			s.word = at
		}
	}
}

func (a *automaton) next(at int32, c byte) int32 {
	for ; at != 0; at = a.states[at].fallback {
		if to := a.edges[edge(at, c)]; to != 0 {
			return to
		}
	}
	return a.start[c]
}

func (a *automaton) length(at int32) int { return int(a.states[at].length) }

// longestWord and shorterWord list the words that end at a state. 0 ends the list.
func (a *automaton) longestWord(at int32) int32 { return a.states[at].word }

func (a *automaton) shorterWord(word int32) int32 { return a.longestWord(a.states[word].fallback) }
