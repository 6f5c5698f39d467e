package memory

import (
	"math"
	"math/rand/v2"

	"github.com/headgate/headgate/internal/algorithm"
)

const evictionSamples = 8

// fullness is used / capacity as an 8-bit float, from 2^-52 to 2^11 with four
// steps for each doubling.
type fullness uint8

const fullnessBias = (127 - 52) << 2

func fullnessOf(used, capacity int64) fullness {
	// A float's bits are nearly its logarithm, so subtracting them spares a division.
	ratio := int32(math.Float32bits(float32(used))) - int32(math.Float32bits(float32(max(capacity, 1))))
	return fullness(min(max(ratio>>21+127<<2-fullnessBias, 0), math.MaxUint8))
}

func (f fullness) ratio() float32 { return math.Float32frombits((uint32(f) + fullnessBias) << 21) }

// worth estimates what forgetting an entry would forgive. It is 0 once expired.
func (e *entry) worth(now int64) float32 {
	if now >= e.Expires {
		return 0
	}
	switch e.kind {
	case blockKind, algorithm.Concurrency:
		return math.MaxFloat32
	case algorithm.FixedWindow, algorithm.SlidingLog:
		return e.fullness.ratio()
	default:
		return e.fullness.ratio() * float32(e.Expires-max(now, e.At)) / float32(max(e.Expires-e.At, 1))
	}
}

// evictOne forgets the least worthy of a few entries. It returns false if the
// store is empty.
func (s *Store) evictOne(now int64) bool {
	var (
		victim      slotID
		victimShard *shard
		least       = float32(math.Inf(1))
	)
	first := rand.IntN(len(s.shards))
	for visited, sampled := 0, 0; visited < len(s.shards) && sampled < evictionSamples; visited++ {
		shard := &s.shards[(first+visited)%len(s.shards)]
		shard.Lock()
		// One sample from each stretch of the table, so that no entry is seen twice.
		length := uint64(shard.entries.length)
		stretches := min(length, evictionSamples)
		for i := range stretches {
			start, end := i*length/stretches, (i+1)*length/stretches
			e := shard.entries.at(uint32(start + rand.Uint64N(end-start)))
			if worth := e.worth(now); worth < least {
				victim, victimShard, least = e.id(), shard, worth
			}
			sampled++
		}
		shard.Unlock()
	}
	if victimShard == nil {
		return false
	}
	victimShard.Lock()
	if victimShard.forget(victim) && least > 0 {
		s.evictions.Add(1)
	}
	s.unlock(victimShard)
	return true
}
