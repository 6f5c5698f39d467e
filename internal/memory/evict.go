package memory

import (
	"iter"
	"math"
	"math/rand/v2"

	"github.com/headgate/headgate/internal/algorithm"
)

const evictionSamples = 8

// magnitude is a capacity as an 8-bit float, with four steps for each doubling.
type magnitude uint8

const magnitudeShift, magnitudeBias = 21, 127 << 2 // of a float32

func magnitudeOf(capacity int64) magnitude {
	return magnitude(math.Float32bits(float32(max(capacity, 1)))>>magnitudeShift - magnitudeBias)
}

func (m magnitude) value() float32 {
	return math.Float32frombits((uint32(m) + magnitudeBias) << magnitudeShift)
}

// worth estimates the share of its capacity that a key would regain if its entry were evicted. It
// is 0 for an expired entry.
func (e *entry) worth(now int64) float32 {
	s := e.state()
	if now >= s.Expires {
		return 0
	}
	used, left := float32(s.Units), float32(s.Expires-max(now, s.At))/float32(max(s.Expires-s.At, 1))
	switch e.kind() {
	case blockKind, algorithm.Concurrency:
		return math.MaxFloat32
	case algorithm.TokenBucket, algorithm.LeakyBucket:
		used = max(used, 1) * left
	case algorithm.SlidingCounter:
		used = (used + float32(s.Rest)) * left
	}
	return used / e.capacity().value()
}

// sample yields n entries at random, or all if there are no more. Each is drawn
// by itself, as entries that outlast evictions gather in neighbouring slots.
func (t *table) sample(n int) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for i, left := 0, min(n, t.count); left > 0; i++ {
			if t.count > n {
				i = rand.IntN(len(t.slots))
			}
			if e := &t.slots[i]; e.hash != 0 {
				if left--; !yield(e) {
					return
				}
			}
		}
	}
}

// evictOne samples a few entries, starting at the shard first, and evicts the one of lowest worth.
// It returns false if the store is empty.
func (s *Store) evictOne(first int, now int64) bool {
	var (
		victim      entryID
		victimShard int
		least       = float32(math.Inf(1))
		sampled     int
	)
	for visited := 0; visited < len(s.shards) && sampled < evictionSamples; visited++ {
		index := (first + visited) % len(s.shards)
		shard := &s.shards[index]
		shard.Lock()
		for e := range shard.sample(evictionSamples - sampled) {
			if worth := e.worth(now); worth < least {
				victim, victimShard, least = e.id(), index, worth
			}
			sampled++
		}
		shard.Unlock()
	}
	if sampled == 0 {
		return false
	}
	s.shards[victimShard].Lock()
	if e, _ := s.shards[victimShard].find(victim); e != nil && s.evicting != nil {
		s.evicting(e)
	}
	if s.shards[victimShard].forget(victim) && least > 0 {
		s.evictions.Add(1)
	}
	s.unlock(victimShard)
	return true
}
