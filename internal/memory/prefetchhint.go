package memory

import (
	"sync/atomic"
	"unsafe"
)

// prefetchHint tells where a shard's table is to callers that do not hold its
// lock. It serves only to prefetch, so it may be out of date.
type prefetchHint struct{ start, slots atomic.Uintptr }

func (w *prefetchHint) update(t *table) {
	if start := uintptr(unsafe.Pointer(unsafe.SliceData(t.slots))); start != w.start.Load() {
		w.start.Store(start)
		w.slots.Store(uintptr(len(t.slots)))
	}
}

func (w *prefetchHint) of(hash uint64) uintptr {
	return w.start.Load() + uintptr(home(hash, int(w.slots.Load())))*entrySize
}
