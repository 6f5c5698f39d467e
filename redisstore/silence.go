package redisstore

import (
	"sync/atomic"
	"time"
)

// silence records that a client's connections looked for a reply and found none.
// A lane that is waiting for a processor does not look, so a batch that is late
// with no silence on record is late through this process.
type silence struct {
	until   atomic.Pointer[time.Time]
	dialing atomic.Int32 // a dial cannot look, so it counts as silence while it lasts
}

// after reports whether a server may have been silent after a time. It is true
// for a caller's own client, which keeps no record.
func (s *silence) after(at time.Time) bool {
	if s == nil || s.dialing.Load() > 0 {
		return true
	}
	until := s.until.Load()
	return until != nil && until.After(at)
}

func (s *silence) note(until time.Time) { s.until.Store(&until) }
