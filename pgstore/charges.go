package pgstore

import (
	"crypto/rand"
	"encoding/binary"

	"github.com/headgate/headgate/internal/algorithm"
)

// logCharges is a sliding log's [algorithm.Charges].
type logCharges struct{ *pagedList }

func (g logCharges) Read(now int64) (units, expires int64) { return g.live(now) }
func (g logCharges) Wait(now, room int64) int64            { return g.roomAt(now, room) - now }
func (g logCharges) Add(_ int64, entry algorithm.Entry)    { g.add(entry.Expires, entry.Units) }

func (g logCharges) Remove(now int64, entry algorithm.Entry) bool {
	return entry.Expires > now && g.remove(entry.Expires, entry.Units)
}

// A generation is random, and new after a reset. Leases of another are void, so a
// reset need not visit them.
type generation [8]byte

// A lease is the row that says where in the list a holder's units are.
type lease struct {
	expires, units int64 // no units once it has ended
	generation     generation
	changed        bool
}

const leaseBytes = 24

func (l lease) encode() []byte {
	return append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(l.expires)), uint64(l.units)), l.generation[:]...)
}

func parseLease(data []byte) lease {
	if len(data) != leaseBytes {
		return lease{}
	}
	return lease{expires: int64(binary.BigEndian.Uint64(data)), units: int64(binary.BigEndian.Uint64(data[8:])), generation: generation(data[16:])}
}

// slotCharges is a concurrency limit's [algorithm.Charges].
type slotCharges struct {
	*pagedList
	generation generation
	expires    int64 // no lease outlasts it
	// leases has those that the batch names.
	leases map[algorithm.LeaseID]lease
}

func newSlotCharges(list *pagedList) *slotCharges {
	s := &slotCharges{pagedList: list, leases: map[algorithm.LeaseID]lease{}}
	rand.Read(s.generation[:])
	return s
}

func (s *slotCharges) Read(now int64) (units, expires int64) {
	if units, _ = s.live(now); units == 0 {
		s.expires = 0
	}
	return units, s.expires
}

func (s *slotCharges) Wait(_, _ int64) int64 { return algorithm.SlotRetry }

func (s *slotCharges) Add(_ int64, entry algorithm.Entry) {
	s.add(entry.Expires, entry.Units)
	s.leases[entry.Lease] = lease{entry.Expires, entry.Units, s.generation, true}
	s.expires = max(s.expires, entry.Expires)
}

func (s *slotCharges) Remove(now int64, entry algorithm.Entry) bool {
	held := s.leases[entry.Lease]
	if held.units == 0 || held.generation != s.generation || held.expires <= now {
		return false
	}
	s.leases[entry.Lease] = lease{changed: true}
	return s.remove(held.expires, held.units)
}
