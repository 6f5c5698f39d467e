package memory

import (
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/store"
)

const (
	// journalRowBytes is about what a row takes in the journal, with its place in the index.
	journalRowBytes = 128
	minJournalRows  = 1 << 17
)

// Journaled is a [Store] that tells what has changed in it, so that it can be
// saved and restored. Its items' IDs must come from [RowID.CounterID].
type Journaled struct {
	store   *Store
	journal journal
}

// NewJournaled is [New] with a journal. That holds changes until the next
// [Journaled.Changes], in up to a quarter of maxBytes more, or 16 MiB.
func NewJournaled(maxBytes int64, now func() time.Time) *Journaled {
	j := &Journaled{store: New(maxBytes, now)}
	j.journal.index, j.journal.halfFull = map[entryID]int{}, make(chan struct{}, 1)
	j.journal.most = int(min(max(maxBytes/4/journalRowBytes, minJournalRows), math.MaxInt32))
	j.store.evicting = func(e *entry) {
		j.journal.Lock()
		defer j.journal.Unlock()
		j.journal.put(goneRow(e.id(), e.kind()))
	}
	return j
}

// Apply runs a group atomically, at the given time.
func (j *Journaled) Apply(group *store.Group, now int64) {
	s := j.store
	if s.clock.custom != nil {
		s.clock.lastRead.Store(now)
	}
	locked := make([]int, 0, usualGroup)
	for i := range group.Items {
		locked = append(locked, s.shardIndex(group.Items[i].ID))
	}
	locked = s.lockAll(locked)

	counters := slices.Grow(make([]store.Counter, 0, usualGroup), len(group.Items))[:len(group.Items)]
	for i := range counters {
		item, counter := &group.Items[i], &counters[i]
		if s.shards[s.shardIndex(item.ID)].load(item, counter, now); counter.Charges != nil {
			counter.Charges = &recorder{chargeList: counter.Charges.(chargeList)}
		}
	}
	group.Apply(counters)
	rows := make([]Row, 0, 2)
	for i := range counters {
		if item := &group.Items[i]; counters[i].Changed {
			rows = s.shards[s.shardIndex(item.ID)].saveRows(rows, item, &counters[i])
		}
	}
	if len(rows) > 0 {
		j.journal.Lock()
		for _, row := range rows {
			j.journal.put(row)
		}
		j.journal.Unlock()
	}
	s.unlockAll(locked, now)
}

// saveRows is save, and appends the rows that say what it did.
func (s *shard) saveRows(rows []Row, item *store.Item, c *store.Counter) []Row {
	recorded, _ := c.Charges.(*recorder)
	if recorded != nil {
		c.Charges = recorded.chargeList
	}
	s.save(item, c)
	if e, _ := s.find(counterEntry(item.ID)); e == nil {
		rows = append(rows, goneRow(counterEntry(item.ID), item.Limit.Kind))
	} else if recorded == nil || recorded.lost {
		rows = append(rows, s.wholeRow(e))
	} else {
		rows = append(rows, e.row())
		rows[len(rows)-1].Charges = recorded.touched
	}
	if c.BlockedUntil == math.MinInt64 {
		return rows
	}
	if block, _ := s.find(blockEntry(item.ID)); block != nil {
		return append(rows, block.row())
	}
	return append(rows, goneRow(blockEntry(item.ID), blockKind))
}

func (s *shard) wholeRow(e *entry) Row {
	row := e.row()
	if row.Kind.ListsCharges() {
		row.Cleared, row.Charges = true, slices.Collect(s.loadCharges(e, row.Kind).All())
	}
	return row
}

// Changes returns a row for each entry that changed or was evicted since the last
// call, with every group whole. Expiry makes no row. If there were too many to hold,
// complete is false. Spare is an earlier result that is no longer in use, or nil.
func (j *Journaled) Changes(spare []Row) (rows []Row, complete bool) { return j.journal.cut(spare) }

// JournalBytes is about the most memory that the journal takes.
func (j *Journaled) JournalBytes() int64 { return int64(j.journal.most) * journalRowBytes }

// HalfFull signals that Changes should be called soon.
func (j *Journaled) HalfFull() <-chan struct{} { return j.journal.halfFull }

// Snapshot yields every entry, a shard at a time, in a slice that it reuses. Calls
// go on meanwhile, so the rows are of one moment only once they are followed by
// all Changes from before it began until after it ended.
func (j *Journaled) Snapshot() iter.Seq[[]Row] {
	return func(yield func([]Row) bool) {
		var rows []Row
		for i := range j.store.shards {
			shard := &j.store.shards[i]
			rows = rows[:0]
			shard.Lock()
			for k := range shard.slots {
				if e := &shard.slots[k]; e.hash != 0 {
					rows = append(rows, shard.wholeRow(e))
				}
			}
			shard.Unlock()
			// In the order of their hashes they would crowd one end of a growing table.
			rand.Shuffle(len(rows), func(a, b int) { rows[a], rows[b] = rows[b], rows[a] })
			if !yield(rows) {
				return
			}
		}
	}
}

// Bytes is what the entries count towards the cap.
func (j *Journaled) Bytes() int64 { return j.store.bytes.Load() }

// Stats is [Store.Stats].
func (j *Journaled) Stats() (entries, bytes, evictions int64) { return j.store.Stats() }

// Close stops the sweeping and the journal. The store still answers.
func (j *Journaled) Close() {
	j.store.Close()
	j.journal.Lock()
	defer j.journal.Unlock()
	j.journal.drop()
}
