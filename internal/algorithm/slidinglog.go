package algorithm

import (
	"slices"
	"sort"
	"unsafe"
)

// Log is a sliding log's [Charges]: an entry for each instant that was charged,
// in time order. Entries hold running totals, so that every question is a
// binary search. Reading drops nothing, since the clock may step back.
type Log struct {
	entries []logEntry
	first   int    // entries before it have expired
	total   uint64 // units ever added; it may wrap, as only differences matter
	// refunds has those too far back to rewrite the totals after them. It is usually nil.
	refunds *suffixSums
}

// maxRewritten is the most entries whose totals a refund rewrites.
const maxRewritten = 64

// maxMovedBack is the most entries that a late charge is put in front of.
const maxMovedBack = 256

type logEntry struct {
	expires int64
	before  uint64 // the total before this entry
}

// Bytes is the memory that the log holds.
func (g *Log) Bytes() int64 {
	return int64(unsafe.Sizeof(*g)) + int64(cap(g.entries))*int64(unsafe.Sizeof(logEntry{})) + g.refunds.bytes()
}

// firstLive is the index of the first entry that counts at now.
func (g *Log) firstLive(now int64) int {
	// Few entries expire between calls, so gallop from the front.
	low, step := g.first, 1
	for low+step <= len(g.entries) && g.entries[low+step-1].expires <= now {
		low, step = low+step, step*2
	}
	span := min(step-1, len(g.entries)-low)
	return low + sort.Search(span, func(i int) bool { return g.entries[low+i].expires > now })
}

// unitsFrom adds up the entries from index i on.
func (g *Log) unitsFrom(i int) int64 {
	if i == len(g.entries) {
		return 0
	}
	return int64(g.total - g.entries[i].before - g.refunds.from(i))
}

// Read implements [Charges].
func (g *Log) Read(now int64) (units, expires int64) {
	if units = g.unitsFrom(g.firstLive(now)); units == 0 {
		return 0, 0
	}
	if last := len(g.entries) - 1; g.unitsFrom(last) > 0 {
		return units, g.entries[last].expires
	}
	return units, now + g.Wait(now, 0) // the last entries were refunded whole
}

// Wait implements [Charges].
func (g *Log) Wait(now, room int64) int64 {
	last := g.first + sort.Search(len(g.entries)-g.first, func(i int) bool { return g.unitsFrom(g.first+i+1) <= room })
	return g.entries[last].expires - now
}

// UntilOldest is the time until the oldest of the used units expires.
func (g *Log) UntilOldest(now, used int64) int64 {
	if g.refunds != nil { // the oldest entries may have been refunded whole
		return g.Wait(now, used-1)
	}
	return g.entries[g.firstLive(now)].expires - now
}

// Add implements [Charges].
func (g *Log) Add(now int64, entry Entry) {
	g.first = g.firstLive(now)
	if live := g.entries[g.first:]; g.first > len(live) {
		// Copying only once half has expired keeps its cost constant for each entry.
		for i := 0; g.refunds != nil && i < len(live); i++ {
			live[i].before += g.refunds.from(g.first + i)
		}
		if g.refunds = nil; cap(g.entries) > 4*len(live)+4 {
			g.entries = make([]logEntry, 0, 2*len(live)+1)
		}
		g.entries, g.first = append(g.entries[:0], live...), 0
	}
	// A late charge goes back among the last entries, or joins the earliest of them.
	i, earliest := len(g.entries), max(g.first, len(g.entries)-maxMovedBack)
	if g.refunds != nil {
		earliest = max(earliest, len(*g.refunds))
	}
	before := g.total
	for ; i > earliest && g.entries[i-1].expires > entry.Expires; i-- {
		before = g.entries[i-1].before
		g.entries[i-1].before += uint64(entry.Units)
	}
	if i == g.first || g.entries[i-1].expires < entry.Expires {
		g.entries = slices.Insert(g.entries, i, logEntry{entry.Expires, before})
	}
	g.total += uint64(entry.Units)
}

// Remove implements [Charges].
func (g *Log) Remove(now int64, entry Entry) bool {
	i := g.firstLive(max(now, entry.Expires-1))
	if i == len(g.entries) || g.entries[i].expires != entry.Expires {
		return false
	}
	held := g.unitsFrom(i) - g.unitsFrom(i+1)
	removed := uint64(min(entry.Units, held))
	if removed == 0 {
		return false
	}
	if len(g.entries)-i > maxRewritten || (g.refunds != nil && i < len(*g.refunds)) {
		if g.refunds == nil {
			g.refunds = new(suffixSums)
		}
		g.refunds.add(i, removed)
		return true
	}
	for later := i + 1; later < len(g.entries); later++ {
		g.entries[later].before -= removed
	}
	g.total -= removed
	if entry.Units >= held {
		g.entries = slices.Delete(g.entries, i, i+1)
	}
	return true
}
