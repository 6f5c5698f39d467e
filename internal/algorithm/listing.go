package algorithm

import "iter"

// All yields the log's entries in time order. Some may have expired.
func (g *Log) All() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for i := g.first; i < len(g.entries); i++ {
			if units := g.unitsFrom(i) - g.unitsFrom(i+1); units > 0 && !yield(Entry{Expires: g.entries[i].expires, Units: units}) {
				return
			}
		}
	}
}

// UnitsAt gives the units of the entry that expires at exactly that time, or 0.
func (g *Log) UnitsAt(expires int64) int64 {
	return g.unitsFrom(g.firstLive(expires-1)) - g.unitsFrom(g.firstLive(expires))
}

// All yields the leases in no order. Some may have expired.
func (s *Slots) All() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for _, held := range s.byExpiry {
			if !yield(held.Entry) {
				return
			}
		}
	}
}

// NewSlots returns Slots that hold the leases, and whose Read reports expires.
func NewSlots(leases iter.Seq[Entry], expires int64) *Slots {
	s := new(Slots)
	for lease := range leases {
		s.Add(0, lease)
	}
	if s.units > 0 {
		s.expires = max(s.expires, expires)
	}
	return s
}
