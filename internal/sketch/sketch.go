// Package sketch finds the most frequent keys of the last few minutes, in
// bounded memory.
//
// Each minute has a Space-Saving summary (Metwally, Agrawal and El Abbadi, 2005),
// pruned in batches. Counts are exact until a minute has seen 4,096 distinct
// keys, and never too high. Past that, a key that makes up more than 1 in 2,048
// of the minute's events is always kept. A minute that is over keeps its 256
// most frequent keys. Keys of over 256 bytes lower all three numbers.
package sketch

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// Minutes is how many whole minutes a Sketch covers, beside the current one.
	Minutes = 15
	// MaxKeyBytes is the length of the longest key that is counted.
	MaxKeyBytes = 16 << 10

	openKeys, openBytes     = 4096, 1 << 20
	closedKeys, closedBytes = 256, 64 << 10
)

// Key is a name within a group, such as a client under a rule.
type Key struct{ Group, Name string }

// Sketch counts keys, and keeps the last note given with each. The zero value
// is ready. It is not safe for concurrent use.
type Sketch[Note any] struct {
	minutes []*minute[Note] // oldest first
}

type minute[Note any] struct {
	number  int64
	entries map[Key]*entry[Note]
	bytes   int
	// floor is the most that a key which is not in entries can have been seen.
	floor int64
}

type entry[Note any] struct {
	key Key
	// count is how often the key was seen since its entry was added. bound is the most that its true
	// count can be.
	count, bound int64
	note         Note
}

// Add counts a key once.
func (s *Sketch[Note]) Add(now time.Time, key Key, note Note) {
	if len(key.Name) > MaxKeyBytes {
		return
	}
	m := s.current(now)
	e := m.entries[key]
	if e == nil {
		for len(m.entries) >= openKeys || m.bytes+len(key.Name) > openBytes {
			m.prune()
		}
		key.Name = strings.Clone(key.Name) // it may be a slice of a whole request
		e = &entry[Note]{key: key, bound: m.floor}
		m.entries[key] = e
		m.bytes += len(key.Name)
	}
	e.count++
	e.bound++
	e.note = note
}

// current returns the summary of now's minute. If the clock has stepped back, it returns the
// latest one.
func (s *Sketch[Note]) current(now time.Time) *minute[Note] {
	if n := len(s.minutes); n > 0 {
		if s.minutes[n-1].number >= minuteOf(now) {
			return s.minutes[n-1]
		}
		s.minutes[n-1].close()
	}
	s.Expire(now)
	m := &minute[Note]{number: minuteOf(now), entries: map[Key]*entry[Note]{}}
	s.minutes = append(s.minutes, m)
	return m
}

func minuteOf(t time.Time) int64 { return t.Unix() / 60 }

// Expire forgets the minutes that are too old, and reports whether any is left.
func (s *Sketch[Note]) Expire(now time.Time) bool {
	s.minutes = slices.DeleteFunc(s.minutes, func(m *minute[Note]) bool { return m.number < minuteOf(now)-Minutes })
	return len(s.minutes) > 0
}

// prune drops at least the lower half of the entries.
func (m *minute[Note]) prune() {
	bounds := make([]int64, 0, len(m.entries))
	for _, e := range m.entries {
		bounds = append(bounds, e.bound)
	}
	slices.Sort(bounds)
	m.floor = bounds[(len(bounds)-1)/2]
	kept := make(map[Key]*entry[Note], len(m.entries))
	for key, e := range m.entries {
		if e.bound > m.floor {
			kept[key] = e
		} else {
			m.bytes -= len(key.Name)
		}
	}
	m.entries = kept
}

func (m *minute[Note]) close() {
	byCount := slices.SortedFunc(maps.Values(m.entries), func(a, b *entry[Note]) int { return cmp.Compare(b.count, a.count) })
	m.entries, m.bytes = map[Key]*entry[Note]{}, 0
	for _, e := range byCount[:min(len(byCount), closedKeys)] {
		if m.bytes+len(e.key.Name) <= closedBytes {
			m.entries[e.key] = e
			m.bytes += len(e.key.Name)
		}
	}
}

// Item is a key and how often it was seen.
type Item[Note any] struct {
	Key
	Total int64
	// Counts has a number for each minute, starting with the current one.
	Counts [Minutes + 1]int64
	Note   Note
}

// Items returns every key that is held, in no order.
func (s *Sketch[Note]) Items(now time.Time) []Item[Note] {
	s.Expire(now)
	var items []Item[Note]
	places := map[Key]int{}
	for _, m := range s.minutes {
		for key, e := range m.entries {
			i, seen := places[key]
			if !seen {
				i, places[key], items = len(items), len(items), append(items, Item[Note]{Key: key})
			}
			items[i].Total += e.count
			items[i].Counts[max(minuteOf(now)-m.number, 0)] += e.count
			items[i].Note = e.note
		}
	}
	return items
}
