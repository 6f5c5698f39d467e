package redisstore

import (
	"runtime"
	"slices"
	"time"
)

// A lane is a goroutine that sends a shard's batches while there are any.

const (
	// maxLanes is how many batches may be on their way to one server: with two,
	// the server works on one while the other's reply is being handed out.
	maxLanes = 2
	// maxGathering is how long a lane goes on yielding to callers that are ready to run.
	maxGathering = 500 * time.Microsecond
	crowdMemory  = 4 // batches
)

// startLane, like passLane, gather, yield and depart, needs the shard's lock.
func (s *shard) startLane() {
	if s.lanes < maxLanes && len(s.queue) > 0 {
		s.lanes++
		go s.runLane()
	}
}

// passLane gives up a lane to the next batch, if there is one.
func (s *shard) passLane() {
	s.lanes--
	s.startLane()
}

func (s *shard) runLane() {
	for b := s.next(); b != nil; b = s.next() {
		replaced := s.carry(b)
		b.finish()
		if replaced {
			return
		}
	}
}

// next gives a lane its batch, or ends the lane.
func (s *shard) next() *batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gather()
	if len(s.queue) == 0 {
		s.lanes--
		return nil
	}
	b := s.queue[0]
	s.queue = slices.Delete(s.queue, 0, 1)
	s.queued -= b.load
	s.depart(b)
	return b
}

// gather yields the processor for as long as that makes the next batch grow. It
// waits for nobody: only callers that were about to queue can join. Without it,
// the first caller that a reply has woken would travel alone, and a script and
// its two system calls cost as much as ten checks.
func (s *shard) gather() {
	if s.crowd == 0 && len(s.queue) == 0 {
		return
	}
	start := time.Now()
	for seen := -1; len(s.queue) <= 1 && s.queued > seen && time.Since(start) < maxGathering; {
		seen = s.queued
		s.noteLag(s.yield())
	}
}

// yield lets every goroutine that is ready run first, and gives the time that took.
func (s *shard) yield() time.Duration {
	s.mu.Unlock()
	defer s.mu.Lock()
	start := time.Now()
	runtime.Gosched()
	return time.Since(start)
}

func (s *shard) depart(b *batch) {
	b.sentAt, s.flying = time.Now(), append(s.flying, b)
	if s.crowd = max(s.crowd-1, 0); b.readers.Load() > 1 {
		s.crowd = crowdMemory
	}
	s.breaker.timeout.Store(int64(b.timeout))
}

// carry sends a batch, and reports whether its lane was replaced meanwhile.
func (s *shard) carry(b *batch) (replaced bool) {
	sent, err := false, s.breaker.refusal()
	if err != nil {
		b.fail(err)
	} else {
		s.backend.poller.ping(b.sentAt)
		sent, err = s.send(b)
	}
	return s.returned(b, sent, err)
}
