package algorithm

import "container/heap"

// LeaseID names one holder of slots.
type LeaseID [16]byte

// Lease holds slots for Life microseconds, unless it is renewed or released.
type Lease struct {
	ID   LeaseID
	Life int64
}

// SlotRetry is the wait reported for a full concurrency limit. It is a hint:
// nobody knows when a holder will finish.
const SlotRetry = 1_000_000

// Slots is a concurrency limit's [Charges]: its leases, by ID and by expiry.
type Slots struct {
	byID     map[LeaseID]*slot
	byExpiry slotHeap
	units    int64
	expires  int64 // no lease outlasts it
}

type slot struct {
	Entry
	index int
}

// Bytes estimates the memory that the leases hold. A map keeps its largest size.
func (s *Slots) Bytes() int64 { return 320 + 112*int64(cap(s.byExpiry)) }

// Read implements [Charges]. It ends the leases that have expired.
func (s *Slots) Read(now int64) (units, expires int64) {
	for len(s.byExpiry) > 0 && s.byExpiry[0].Expires <= now {
		s.Remove(now, s.byExpiry[0].Entry)
	}
	return s.units, s.expires
}

// Wait implements [Charges].
func (s *Slots) Wait(_, _ int64) int64 { return SlotRetry }

// Add implements [Charges]. The lease must not be held already.
func (s *Slots) Add(_ int64, entry Entry) {
	if s.byID == nil {
		s.byID = map[LeaseID]*slot{}
	}
	held := &slot{Entry: entry}
	s.byID[entry.Lease] = held
	heap.Push(&s.byExpiry, held)
	s.units += entry.Units
	s.expires = max(s.expires, entry.Expires)
}

// Remove implements [Charges]. A lease ends whole.
func (s *Slots) Remove(_ int64, entry Entry) bool {
	held := s.byID[entry.Lease]
	if held == nil {
		return false
	}
	delete(s.byID, entry.Lease)
	heap.Remove(&s.byExpiry, held.index)
	if s.units -= held.Units; s.units == 0 {
		s.expires = 0
	}
	return true
}

type slotHeap []*slot

func (h slotHeap) Len() int           { return len(h) }
func (h slotHeap) Less(i, j int) bool { return h[i].Expires < h[j].Expires }

func (h slotHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *slotHeap) Push(held any) {
	held.(*slot).index = len(*h)
	*h = append(*h, held.(*slot))
}

func (h *slotHeap) Pop() any {
	last := len(*h) - 1
	held := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return held
}
