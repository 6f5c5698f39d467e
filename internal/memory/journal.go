package memory

import (
	"sync"

	"github.com/headgate/headgate/internal/algorithm"
)

// journal collects a row for each entry that changed. Its lock is taken inside the
// shards' locks and for a whole group, so a cut never divides a group.
type journal struct {
	sync.Mutex
	rows  []Row
	index map[entryID]int
	// size counts rows and charges. Past most the journal is dropped until the next cut.
	size, most int
	dropped    bool
	halfFull   chan struct{}
}

func (j *journal) put(row Row) {
	if j.dropped {
		return
	}
	j.size += len(row.Charges)
	id := row.entryID()
	if at, found := j.index[id]; !found {
		j.index[id], j.rows = len(j.rows), append(j.rows, row)
		j.size++
	} else if earlier := &j.rows[at]; row.Cleared {
		j.size -= len(earlier.Charges)
		*earlier = row
	} else {
		row.Cleared, row.Charges = earlier.Cleared, append(earlier.Charges, row.Charges...)
		*earlier = row
	}
	switch {
	case j.size > j.most:
		j.drop()
	case j.size > j.most/2:
		select {
		case j.halfFull <- struct{}{}:
		default:
		}
	}
}

func (j *journal) drop() { j.rows, j.index, j.dropped = nil, nil, true }

// cut starts a new journal, with room for as many rows as the last one had.
func (j *journal) cut(spare []Row) (rows []Row, complete bool) {
	j.Lock()
	changed, dropped := len(j.rows), j.dropped
	j.Unlock()
	if changed == 0 && !dropped {
		return nil, true
	}
	if clear(spare); cap(spare) < changed || cap(spare) > 4*changed {
		spare = make([]Row, 0, changed+changed/4)
	}
	index := make(map[entryID]int, changed)

	j.Lock()
	defer j.Unlock()
	rows, complete = j.rows, !j.dropped
	j.rows, j.index, j.size, j.dropped = spare[:0], index, 0, false
	return rows, complete
}

// recorder notes which charges of a list a call touches, so that the rest need not be written.
type recorder struct {
	chargeList
	touched []algorithm.Entry
	// lost says that a log put a charge under another time than its own.
	lost bool
}

// UntilOldest is asked only of a log.
func (r *recorder) UntilOldest(now, used int64) int64 {
	return r.chargeList.(*algorithm.Log).UntilOldest(now, used)
}

func (r *recorder) Add(now int64, entry algorithm.Entry) {
	log, isLog := r.chargeList.(*algorithm.Log)
	if !isLog {
		r.chargeList.Add(now, entry)
		r.touched = append(r.touched, entry)
		return
	}
	want := log.UnitsAt(entry.Expires) + entry.Units
	log.Add(now, entry)
	r.lost = r.lost || log.UnitsAt(entry.Expires) != want
	r.touched = append(r.touched, algorithm.Entry{Expires: entry.Expires, Units: want})
}

func (r *recorder) Remove(now int64, entry algorithm.Entry) bool {
	if !r.chargeList.Remove(now, entry) {
		return false
	}
	left := algorithm.Entry{Expires: now, Lease: entry.Lease}
	if log, isLog := r.chargeList.(*algorithm.Log); isLog {
		left = algorithm.Entry{Expires: entry.Expires, Units: log.UnitsAt(entry.Expires)}
	}
	r.touched = append(r.touched, left)
	return true
}
