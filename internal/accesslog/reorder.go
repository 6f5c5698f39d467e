package accesslog

import (
	"cmp"
	"container/heap"
)

// A reorderer holds each record back until no earlier one may still come.
// Logs are nearly sorted, so most records pass through a plain queue and only
// the stragglers pay for a heap.
type reorderer struct {
	window     int64
	newest     int64
	inOrder    []*Record
	stragglers recordHeap

	late     int   // records moved to the newest time since it last rose
	released int64 // records before this time leave at once
}

// maxLateHeld bounds the late records that wait at one instant. They do not
// advance the time, so after a long step back they would all stay in memory.
const maxLateHeld = 10_000

// push takes a record. One that is behind by more than the window is moved to
// the newest time, and push returns how far behind it was.
func (o *reorderer) push(record *Record) (behind int64) {
	if o.newest-record.Micros > o.window || record.Micros < o.released-1 {
		behind, record.Micros = o.newest-record.Micros, o.newest
		if o.late++; o.late == maxLateHeld {
			o.released = o.newest + 1
		}
	} else if record.Micros > o.newest {
		o.newest, o.late = record.Micros, 0
	}
	if n := len(o.inOrder); n == 0 || compareRecords(o.inOrder[n-1], record) <= 0 {
		o.inOrder = append(o.inOrder, record)
	} else {
		heap.Push(&o.stragglers, record)
	}
	return behind
}

// pop returns the earliest record if it has left the window or the input has ended, and else nil.
func (o *reorderer) pop(ended bool) *Record {
	queue := o.inOrder
	straggler := len(o.stragglers) > 0 && (len(queue) == 0 || compareRecords(o.stragglers[0], queue[0]) < 0)
	if straggler {
		queue = o.stragglers
	}
	if len(queue) == 0 || !ended && o.newest-queue[0].Micros < o.window && queue[0].Micros >= o.released {
		return nil
	}
	if straggler {
		return heap.Pop(&o.stragglers).(*Record)
	}
	record := queue[0]
	queue[0], o.inOrder = nil, queue[1:]
	return record
}

func (o *reorderer) empty() bool { return len(o.inOrder)+len(o.stragglers) == 0 }

type recordHeap []*Record

func (h recordHeap) Len() int           { return len(h) }
func (h recordHeap) Less(i, j int) bool { return compareRecords(h[i], h[j]) < 0 }
func (h recordHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *recordHeap) Push(record any)   { *h = append(*h, record.(*Record)) }

func (h *recordHeap) Pop() any {
	last := len(*h) - 1
	record := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return record
}

func compareRecords(a, b *Record) int {
	if a.Micros != b.Micros {
		return cmp.Compare(a.Micros, b.Micros)
	}
	return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.line, b.line))
}
