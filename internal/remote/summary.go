package remote

import (
	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// A Summary stands in for a list of charges that stays in the store. It has the
// answers that one item needs, and holds until the oldest charge expires.
type Summary struct {
	Units, Expires int64
	OldestExpires  int64
	// RoomAt is when the item's cost fits, if it does not after the call.
	RoomAt int64

	// Found says whether the item's refund found its charge, and the rest what that left.
	Found                    bool
	UnitsAfter, ExpiresAfter int64
}

// Read implements [algorithm.Charges].
func (s *Summary) Read(int64) (units, expires int64) { return s.Units, s.Expires }

// Wait implements [algorithm.Charges].
func (s *Summary) Wait(now, _ int64) int64 { return s.RoomAt - now }

// UntilOldest is the time until the oldest charge expires.
func (s *Summary) UntilOldest(now, _ int64) int64 { return s.OldestExpires - now }

// Add implements [algorithm.Charges].
func (s *Summary) Add(now int64, entry algorithm.Entry) {
	if s.OldestExpires <= now {
		s.OldestExpires = entry.Expires
	}
}

// Remove implements [algorithm.Charges].
func (s *Summary) Remove(int64, algorithm.Entry) bool {
	if s.Found {
		s.Units, s.Expires = s.UnitsAfter, s.ExpiresAfter
	}
	return s.Found
}

// Decide is for a driver that decides in Go. It applies the call at the time now
// to the stored counters of its items, and sets At and each item's Found. The
// driver then saves the counters that are Changed, and deletes those that were Reset.
func (c *Call) Decide(now int64, counters []store.Counter) {
	c.At = now
	group := store.Group{Refused: c.Refused, Guarded: c.Guarded, Results: make([]store.Result, len(c.Items))}
	for i := range c.Items {
		item, counter := &c.Items[i], &counters[i]
		item.Found, group.Items = *counter, append(group.Items, item.Item)
		item.Limit.Advance(&counter.Counter, now)
		if list := counter.Charges; list != nil {
			summary := &Summary{Units: counter.Used, Expires: counter.Expires}
			if counter.Used > 0 {
				summary.OldestExpires = counter.At + list.Wait(counter.At, counter.Used-1)
			}
			item.Found.Charges, counter.Charges = summary, summarizer{list, summary}
			defer func() { counter.Charges = list }()
		}
	}
	changed := make([]bool, len(counters))
	for range c.Repeats {
		group.Apply(counters)
		for i := range counters {
			changed[i], counters[i].Changed = changed[i] || counters[i].Changed, false
		}
	}
	for i := range counters {
		counters[i].Changed = changed[i]
	}
}

// summarizer notes the answers of a real list in a Summary.
type summarizer struct {
	algorithm.Charges
	summary *Summary
}

func (s summarizer) Wait(now, room int64) int64 {
	s.summary.RoomAt = now + s.Charges.Wait(now, room)
	return s.summary.RoomAt - now
}

func (s summarizer) Remove(now int64, entry algorithm.Entry) bool {
	s.summary.Found = s.Charges.Remove(now, entry)
	s.summary.UnitsAfter, s.summary.ExpiresAfter = s.Read(now)
	return s.summary.Found
}
