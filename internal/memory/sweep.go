package memory

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	minSweepPause = time.Second
	maxSweepPause = 30 * time.Second
	sweepDuty     = 100       // the pause is this many times the last sweep's length
	sweepStep     = 128       // entries looked at under one hold of a lock
	sweepGrace    = 1_000_000 // microseconds; spares busy keys, and covers a clock that steps back
)

// sweeper is a timer that runs only while the store holds something.
type sweeper struct {
	armed  atomic.Bool
	mu     sync.Mutex
	timer  *time.Timer
	closed bool
}

func (s *Store) armSweeper() {
	if !s.sweeper.armed.Load() {
		s.sweepAfter(minSweepPause)
	}
}

func (s *Store) sweepAfter(pause time.Duration) {
	s.sweeper.mu.Lock()
	defer s.sweeper.mu.Unlock()
	if !s.sweeper.armed.Swap(true) && !s.sweeper.closed {
		s.sweeper.timer = time.AfterFunc(pause, s.sweep)
	}
}

func (s *Store) sweep() {
	started := time.Now()
	horizon := s.clock.background() - sweepGrace
	for i := range s.shards {
		s.sweepShard(&s.shards[i], horizon)
	}
	s.sweeper.armed.Store(false)
	if s.bytes.Load() > 0 {
		s.sweepAfter(min(max(sweepDuty*time.Since(started), minSweepPause), maxSweepPause))
	}
}

// sweepShard goes backwards, so that an entry which takes a dropped one's place
// has been looked at already.
func (s *Store) sweepShard(shard *shard, horizon int64) {
	for next := uint32(math.MaxUint32); next > 0; {
		shard.Lock()
		next = min(next, shard.entries.length)
		for range min(next, sweepStep) {
			if next--; shard.entries.at(next).Expires <= horizon {
				shard.drop(next)
			}
		}
		s.unlock(shard)
	}
}

// Close stops the sweeping. The store still answers.
func (s *Store) Close() {
	s.sweeper.mu.Lock()
	defer s.sweeper.mu.Unlock()
	s.sweeper.closed = true
	if s.sweeper.timer != nil {
		s.sweeper.timer.Stop()
	}
}
