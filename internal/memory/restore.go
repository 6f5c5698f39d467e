package memory

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/headgate/headgate/internal/algorithm"
)

// Restore applies rows in order to a new store, and leaves out what has expired.
// What does not fit the cap is evicted. It keeps none of the rows.
func (j *Journaled) Restore(rows iter.Seq[*Row]) {
	s, now := j.store, j.store.Now()
	// A list's charges come in any order, so it is built after its last row.
	lists := map[entryID]*Row{}
	for row := range rows {
		if !row.Kind.ListsCharges() {
			s.restore(row, now)
			continue
		}
		merged := *row
		merged.Charges = nil
		if earlier := lists[row.entryID()]; earlier != nil && !row.Cleared {
			merged.Charges = earlier.Charges
		}
		merged.Charges = append(merged.Charges, row.Charges...)
		lists[row.entryID()] = &merged
	}
	for id, row := range lists {
		s.restore(row, now)
		delete(lists, id)
	}
}

func (s *Store) restore(row *Row, now int64) {
	index, id := s.shardIndex(row.ID.CounterID()), row.entryID()
	shard := &s.shards[index]
	shard.Lock()
	switch {
	case row.Gone || row.State.Expires <= now-sweepGrace:
		shard.forget(id)
	case row.Kind == blockKind:
		shard.block(row.ID.CounterID(), row.State.At)
	default:
		e, added := shard.obtain(id)
		state := row.State
		if row.Kind.ListsCharges() {
			state.Rest = shard.saveCharges(e, added, row.chargeList())
		}
		e.set(&algorithm.Limit{Kind: row.Kind, Capacity: row.Capacity}, state)
	}
	if s.unlock(index) {
		s.afterGrowth(index, now)
	}
}

func (r *Row) chargeList() chargeList {
	counts := func(charge algorithm.Entry) bool { return charge.Units > 0 && charge.Expires > r.State.At }
	if r.Kind == algorithm.Concurrency {
		leases := map[algorithm.LeaseID]algorithm.Entry{}
		for _, lease := range r.Charges {
			if leases[lease.Lease] = lease; !counts(lease) {
				delete(leases, lease.Lease)
			}
		}
		return algorithm.NewSlots(maps.Values(leases), r.State.Expires)
	}
	log := new(algorithm.Log)
	slices.SortStableFunc(r.Charges, func(a, b algorithm.Entry) int { return cmp.Compare(a.Expires, b.Expires) })
	for i, charge := range r.Charges {
		if replaced := i+1 < len(r.Charges) && r.Charges[i+1].Expires == charge.Expires; !replaced && counts(charge) {
			log.Add(r.State.At, charge)
		}
	}
	return log
}
