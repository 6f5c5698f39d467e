// Package meter keeps each key's total for each calendar window, so that it can be billed.
//
// A node sums what it charges, and adds the sums to the store once a second, in batches
// that act once however often they are sent. Totals are apart from counters: they outlast
// their windows, and a reset or an eviction leaves them alone.
package meter

import (
	"cmp"
	"crypto/sha256"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/store"
)

const (
	// sumBytes is what a sum takes beside its texts, with its place in a map.
	sumBytes = 288
	// minPendingBytes keeps a small cap on counters from costing totals.
	minPendingBytes = 16 << 20
)

// A Meter is one node's part in the totals. It does no work until it is first added to.
type Meter struct {
	shared   store.Shared // nil if totals are only in memory
	totals   func() store.Totals
	now      func() int64
	maxBytes int64
	log      atomic.Pointer[slog.Logger]

	shards                  [16]shard
	bytes, pending, dropped atomic.Int64
	sender                  sender
}

type shard struct {
	sync.Mutex
	sums map[sumID]*sum
}

type sumID struct {
	series Series
	key    [sha256.Size]byte
	window store.Window
}

type sum struct {
	units, at, limit int64
	name, digest     string
}

func (s *sum) bytes() int64 { return sumBytes + int64(len(s.name)+len(s.digest)) }

// New keeps totals in shared or, if that is nil, in up to maxBytes of memory. What
// waits for the store may take a quarter as much. now gives the store's time.
func New(shared store.Shared, maxBytes int64, now func() int64) *Meter {
	m := &Meter{shared: shared, now: now, maxBytes: max(maxBytes/4, minPendingBytes)}
	m.sender.turn = make(chan struct{}, 1)
	m.totals = sync.OnceValue(func() store.Totals {
		if shared == nil {
			return memory.NewTotals(maxBytes, nil)
		}
		return shared.Totals()
	})
	return m
}

// LogTo replaces [slog.Default] as the log for totals that are late or lost.
func (m *Meter) LogTo(log *slog.Logger) { m.log.Store(log) }

func (m *Meter) logger() *slog.Logger { return cmp.Or(m.log.Load(), slog.Default()) }

// A Series is the totals of one limit.
type Series struct {
	Name string
	Unit algorithm.CalendarUnit
}

// A Keyspace knows how a rule's keys may be stored.
type Keyspace interface {
	// MeterKey returns printable text with no secret in it.
	MeterKey(key string) (name, digest string)
}

// An Entry is a charge, or a correction of one.
type Entry struct {
	Series
	Keyspace Keyspace
	Key      string
	Window   store.Window
	// Units are negative for a refund.
	Units int64
	// Limit is the key's at the time At. A total shows the latest.
	Limit, At int64
}

// Add records an entry. It never waits for the store.
func (m *Meter) Add(e *Entry) {
	id := sumID{e.Series, sha256.Sum256([]byte(e.Key)), e.Window}
	// The shard is not chosen by the first byte, because a store may split a batch by that
	// byte, and batches are filled shard by shard.
	shard := &m.shards[int(id.key[1])%len(m.shards)]
	shard.Lock()
	defer shard.Unlock()
	s := shard.sums[id]
	if s == nil {
		// A refund may pass the cap by a little, since to drop it would bill too much.
		if held := m.bytes.Load(); held >= m.maxBytes && (e.Units > 0 || held >= m.maxBytes+m.maxBytes/8) {
			m.dropped.Add(1)
			return
		}
		if shard.sums == nil {
			shard.sums = map[sumID]*sum{}
		}
		s = &sum{at: e.At}
		s.name, s.digest = e.Keyspace.MeterKey(e.Key)
		shard.sums[id] = s
		m.bytes.Add(s.bytes())
		m.pending.Add(1)
		m.sendSoon()
	}
	if s.units = store.AddUnits(s.units, e.Units); e.At >= s.at {
		s.at, s.limit = e.At, e.Limit
	}
}

// Stats describes a Meter at one moment.
type Stats struct {
	// Pending is the sums that the store has yet to confirm.
	Pending int64
	// Dropped is the charges and sums so far that there was no memory for.
	Dropped int64
}

// Stats reads the figures.
func (m *Meter) Stats() Stats { return Stats{m.pending.Load(), m.dropped.Load()} }

// Access is embedded in a *headgate.Limiter, for [Of].
type Access struct{ meter *Meter }

// NewAccess takes the limiter's meter.
func NewAccess(m *Meter) Access { return Access{m} }

func (a *Access) limiterMeter() *Meter { return a.meter }

// Of returns the meter of a *headgate.Limiter, which this package cannot import.
func Of(limiter interface{ limiterMeter() *Meter }) *Meter { return limiter.limiterMeter() }
