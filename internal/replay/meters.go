package replay

import (
	"container/heap"
	"maps"

	"github.com/headgate/headgate/internal/footprint"
)

// A peakMeter finds the most units of one key that went through within any one period.
type peakMeter struct {
	period  int64
	byKey   map[uint64]*passages
	sweepAt int // the number of keys at which the idle ones are next dropped
	peak    int64
}

// passages are what went through for one key within the last period, oldest first.
type passages struct {
	list  []passage
	units int64
}

type passage struct{ at, units int64 }

// add counts units that arrive now and go through after a delay.
func (m *peakMeter) add(key uint64, now, delay, units int64) {
	if len(m.byKey) >= m.sweepAt {
		maps.DeleteFunc(m.byKey, func(_ uint64, p *passages) bool { return now-p.list[len(p.list)-1].at >= m.period })
		m.sweepAt = 2*len(m.byKey) + 1024
	}
	p := m.byKey[key]
	if p == nil {
		p = &passages{}
		m.byKey[key] = p
	}
	at := now + delay
	for len(p.list) > 0 && at-p.list[0].at >= m.period {
		p.units, p.list = p.units-p.list[0].units, p.list[1:]
	}
	if last := len(p.list) - 1; last >= 0 && p.list[last].at == at {
		p.list[last].units += units
	} else {
		p.list = append(p.list, passage{at, units})
	}
	p.units += units
	m.peak = max(m.peak, p.units)
}

// A memoryMeter finds the most memory that an algorithm's counters need at one
// time. It does not ask the store, which drops idle keys by the wall clock.
type memoryMeter struct {
	algorithm string
	expires   map[uint64]int64 // the keys in use
	soonest   expiryHeap       // one for each of them, perhaps earlier than its true expiry
	entries   []int64          // when each of a sliding log's entries expires
	peak      int64
}

// add counts an admitted request, after which its key is in use until expires.
func (m *memoryMeter) add(key uint64, now, expires int64) {
	for len(m.soonest) > 0 && m.soonest[0].at <= now {
		first := &m.soonest[0]
		if first.at = m.expires[first.key]; first.at > now {
			heap.Fix(&m.soonest, 0)
		} else {
			delete(m.expires, first.key)
			heap.Pop(&m.soonest)
		}
	}
	previous, inUse := m.expires[key]
	if !inUse {
		heap.Push(&m.soonest, expiry{expires, key})
	}
	m.expires[key] = expires
	if m.algorithm == slidingLog && expires != previous { // one entry for each instant
		for len(m.entries) > 0 && m.entries[0] <= now {
			m.entries = m.entries[1:]
		}
		m.entries = append(m.entries, expires)
	}
	m.peak = max(m.peak, footprint.Process.Of(m.algorithm, int64(len(m.expires)), int64(len(m.entries))))
}

type expiry struct {
	at  int64
	key uint64
}

type expiryHeap []expiry

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].at < h[j].at }
func (h expiryHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *expiryHeap) Push(e any)        { *h = append(*h, e.(expiry)) }

// Pop returns nil, since no caller uses the value and returning it would allocate.
func (h *expiryHeap) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
