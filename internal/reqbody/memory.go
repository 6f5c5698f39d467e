package reqbody

import (
	"container/list"
	"sync"
	"time"
)

const (
	leastBudget = 64 << 20
	// A body of up to smallBody may use the last quarter of the budget, so that large
	// ones, waiting in a queue or for a slow application, cannot shut out a login form.
	smallBody = 32 << 10
	// slowAfter is how long a body may take to arrive before it can be dropped for another.
	slowAfter = time.Second
)

// budgetFor is the memory for all bodies in flight, given the most for one.
func budgetFor(most int64) int64 { return max(leastBudget, 8*most) }

// memory accounts for the bodies in flight. When it is short it drops those that have
// been arriving for longest, so clients that stall cannot keep it from the others.
type memory struct {
	mu       sync.Mutex
	used     int64
	arriving list.List // of *buffer, oldest first
}

// shared serves the whole process, whatever its policies and their reloads.
var shared memory

// MemoryInUse is the bytes that this process holds for bodies.
func MemoryInUse() int64 {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	return shared.used
}

// buffer is one body's share of a memory. Its last five fields are guarded by that memory's lock.
type buffer struct {
	memory *memory
	budget int64

	opened  time.Time // when its first bytes came
	data    []byte
	charged int64
	place   *list.Element // in arriving, while it has bytes and more may come
	dropped bool
}

// append adds chunk and returns all the bytes so far. It copies outside the lock.
func (b *buffer) append(chunk []byte, expected int) ([]byte, *Error) {
	data, capacity, err := b.reserve(len(chunk), expected)
	if err != nil {
		return nil, err
	}
	if capacity > cap(data) {
		data = append(make([]byte, 0, capacity), data...)
	}
	data = append(data, chunk...)

	b.memory.mu.Lock()
	defer b.memory.mu.Unlock()
	if b.dropped {
		return nil, errTooSlow
	}
	b.data = data
	return data, nil
}

// reserve returns the bytes so far, and a capacity that is paid for and has room for n more.
func (b *buffer) reserve(n, expected int) (data []byte, capacity int, err *Error) {
	m := b.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	needed := len(b.data) + n
	switch {
	case b.dropped:
		return nil, 0, errTooSlow
	case needed <= cap(b.data):
		return b.data, cap(b.data), nil
	case needed <= expected:
		capacity = max(needed, min(2*cap(b.data), expected))
	default: // a middleware has replaced the body, and left its old length
		capacity = max(needed, 2*cap(b.data))
	}
	budget, more := b.budget, int64(capacity)-b.charged
	if capacity > smallBody {
		budget -= budget / 4
	}
	for m.used+more > budget {
		if !m.dropSlowest(b) {
			return nil, 0, errNoMemory
		}
	}
	m.used, b.charged = m.used+more, int64(capacity)
	if b.place == nil {
		b.opened, b.place = time.Now(), m.arriving.PushBack(b)
	}
	return b.data, capacity, nil
}

// dropSlowest frees the oldest body that is still arriving, if it is slow and older than needy.
func (m *memory) dropSlowest(needy *buffer) bool {
	first := m.arriving.Front()
	if first == nil {
		return false
	}
	slowest := first.Value.(*buffer)
	if slowest == needy || time.Since(slowest.opened) < slowAfter {
		return false
	}
	slowest.free()
	slowest.dropped = true
	return true
}

func (b *buffer) free() {
	b.leaveArriving()
	b.memory.used -= b.charged
	b.data, b.charged = nil, 0
}

func (b *buffer) leaveArriving() {
	if b.place != nil {
		b.memory.arriving.Remove(b.place)
		b.place = nil
	}
}

// arrived says that no more will be added. From then on the body is never dropped.
func (b *buffer) arrived() {
	b.memory.mu.Lock()
	defer b.memory.mu.Unlock()
	b.leaveArriving()
}

// take hands over the bytes, which stay charged until release.
func (b *buffer) take() (data []byte, kept bool) {
	b.memory.mu.Lock()
	defer b.memory.mu.Unlock()
	data, b.data = b.data, nil
	return data, !b.dropped
}

func (b *buffer) release() {
	b.memory.mu.Lock()
	defer b.memory.mu.Unlock()
	b.free()
}
