package store

import "time"

// Kept is a store in this process that keeps its state across restarts. A limiter
// uses it in place of its memory, with no timeout or failure mode: Apply never
// fails or waits. Degraded reports that changes are not reaching the disk.
type Kept interface {
	Shared
	// Attach is called by each limiter before anything else. The first call sets
	// the cap on memory, and the clock by which counters expire; nil is the system's.
	Attach(maxBytes int64, clock func() time.Time)
	// Stats counts the entries held, their bytes, and the entries evicted so far.
	Stats() (entries, bytes, evictions int64)
}

// Split returns the store as one of the two kinds. The other is nil.
func Split(s Shared) (Shared, Kept) {
	if kept, ok := s.(Kept); ok {
		return nil, kept
	}
	return s, nil
}

// KeptOf returns the limiter's kept store, or nil if it has none.
func KeptOf(limiter Limiter) Kept { return limiter.storeAccess().kept }
