package memory

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	minSweepPause = time.Second
	maxSweepPause = 30 * time.Second
	sweepDuty     = 100       // the pause is this many times the last sweep's length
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
		s.shards[i].Lock()
		s.shards[i].sweep(horizon)
		s.unlock(i)
	}
	s.sweeper.armed.Store(false)
	if s.bytes.Load() > 0 {
		s.sweepAfter(min(max(sweepDuty*time.Since(started), minSweepPause), maxSweepPause))
	}
}

func (s *shard) sweep(horizon int64) {
	for i := range s.slots {
		for e := &s.slots[i]; e.hash != 0 && e.expires() <= horizon; {
			s.drop(i)
		}
	}
	s.shrink()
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
