package events

import (
	"context"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

const (
	// mostInboxBytes bounds each of the inbox's lists. A note counts as noteBytes plus its key.
	mostInboxBytes, noteBytes = 16 << 20, 128
	// mostRemembered is the size of each generation of the inbox's memory.
	mostRemembered = 256 << 10

	// recheckAfter lets a call that failed reach the store late, or be queued for write-back.
	recheckAfter = 2 * time.Second
	// mostLockoutGap bounds the time within which two lockouts of a key count as one.
	mostLockoutGap = time.Minute
	lockoutsName   = "headgate:lockouts"
)

// An inbox holds what decisions have noted, until the background makes events of it.
type inbox struct {
	wake chan struct{}
	// lockedOut has the end of each recent lockout's gap. It belongs to the inbox's reader.
	lockedOut map[uint64]time.Time

	mu sync.RWMutex
	// raised and raisedBefore remember the thresholds that this node has made an
	// event of. Forgetting one costs a call to the store, and repeats nothing.
	raised, raisedBefore map[uint64]struct{}

	thresholds bounded[thresholdNote]
	lockouts   bounded[lockoutNote]
	// unsure holds the counters that were used while the store failed, to be read again.
	unsure      map[counterOf]unsureNote
	unsureBytes int
}

type bounded[Note any] struct {
	notes []Note
	bytes int
}

func (b *bounded[Note]) add(note Note, key string) bool {
	if b.bytes+noteBytes+len(key) > mostInboxBytes {
		return false
	}
	b.notes, b.bytes = append(b.notes, note), b.bytes+noteBytes+len(key)
	return true
}

type thresholdNote struct {
	engine.Usage
	threshold rules.Threshold
}

type lockoutNote struct {
	engine.Lockout
	at time.Time
}

type unsureNote struct {
	engine.Usage
	at time.Time
}

type counterOf struct{ rule, key string }

var seed = maphash.MakeSeed()

func (in *inbox) init() {
	in.lockedOut = map[uint64]time.Time{}
	in.wake, in.raised, in.unsure = make(chan struct{}, 1), map[uint64]struct{}{}, map[counterOf]unsureNote{}
}

func (in *inbox) remembers(fingerprint uint64) bool {
	_, now := in.raised[fingerprint]
	_, before := in.raisedBefore[fingerprint]
	return now || before
}

// Used implements [engine.Notifier]. It compares the total use with each threshold, and
// does not ask whether this request crossed it. So a threshold that was passed some other
// way, such as by a change of plan, still gets its event. Below the first threshold it
// takes no lock.
func (s *Sender) Used(u engine.Usage) {
	if u.Degraded {
		s.noteUnsure(u)
		return
	}
	for _, t := range u.Rule.Notify {
		if u.Window == (store.Window{}) || !t.Reached(u.Used, u.Limit.Capacity()) {
			return
		}
		s.noteThreshold(&u, t)
	}
}

func (s *Sender) noteThreshold(u *engine.Usage, t rules.Threshold) {
	in := &s.inbox
	fingerprint := maphash.String(seed, u.Key) ^ maphash.Comparable(seed, [4]uint64{
		maphash.String(seed, u.Rule.Name), uint64(u.Window.Start), uint64(u.Window.End), uint64(t.Millionths),
	})
	in.mu.RLock()
	known := in.remembers(fingerprint)
	in.mu.RUnlock()
	if known {
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	note := thresholdNote{*u, t}
	note.Key = strings.Clone(u.Key) // it may be a slice of a request's body
	switch {
	case in.remembers(fingerprint):
	case s.outbox.full.Load() || !in.thresholds.add(note, u.Key):
		s.noRoom.Add(1) // the key's next request tries again
	default:
		if len(in.raised) == mostRemembered {
			in.raised, in.raisedBefore = map[uint64]struct{}{}, in.raised
		}
		in.raised[fingerprint] = struct{}{}
		signal(in.wake)
	}
}

// noteUnsure remembers a counter that was used while the store failed. If there is no
// room, it drops the note without counting a loss, since the key's next request will find
// the same thresholds passed.
func (s *Sender) noteUnsure(u engine.Usage) {
	in := &s.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if old, known := in.unsure[counterOf{u.Rule.Name, u.Key}]; known {
		u.Key = old.Key
	} else if size := noteBytes + len(u.Key); in.unsureBytes+size <= mostInboxBytes {
		u.Key, in.unsureBytes = strings.Clone(u.Key), in.unsureBytes+size
		signal(in.wake)
	} else {
		return
	}
	in.unsure[counterOf{u.Rule.Name, u.Key}] = unsureNote{u, time.Now()}
}

// LockedOut implements [engine.Notifier].
func (s *Sender) LockedOut(l engine.Lockout) {
	l.Key = strings.Clone(l.Key)
	s.inbox.mu.Lock()
	defer s.inbox.mu.Unlock()
	if !s.inbox.lockouts.add(lockoutNote{l, time.Now()}, l.Key) {
		s.noRoom.Add(1)
	}
	signal(s.inbox.wake)
}

func (s *Sender) keepReadingInbox(ctx context.Context) {
	var later <-chan time.Time // nil while nothing waits for time to pass
	for {
		select {
		case <-s.inbox.wake:
			s.readInbox()
		case now := <-later:
			later = nil
			maps.DeleteFunc(s.inbox.lockedOut, func(_ uint64, end time.Time) bool { return end.Before(now) })
			s.recheck(ctx)
		case <-ctx.Done():
			return
		}
		if later == nil && (len(s.inbox.lockedOut) > 0 || s.inbox.hasUnsure()) {
			later = time.After(recheckAfter / 4)
		}
	}
}

func (in *inbox) hasUnsure() bool {
	in.mu.RLock()
	defer in.mu.RUnlock()
	return len(in.unsure) > 0
}

func (s *Sender) readInbox() {
	in := &s.inbox
	in.mu.Lock()
	thresholds, lockouts := in.thresholds.notes, in.lockouts.notes
	in.thresholds, in.lockouts = bounded[thresholdNote]{}, bounded[lockoutNote]{}
	in.mu.Unlock()
	for i := range thresholds {
		s.enqueue(thresholdEvent(&thresholds[i].Usage, thresholds[i].threshold, time.Now()))
	}
	s.enqueueLockouts(lockouts)
}

// enqueueLockouts makes one event for each lockout. Requests that are refused together, on
// any nodes, each leave a note. The first note takes the only unit of a counter in the
// store, and the rest are dropped. If the store fails, the lockout applies on this node
// alone, and this node makes its own event.
func (s *Sender) enqueueLockouts(notes []lockoutNote) {
	notes = slices.DeleteFunc(notes, s.inbox.repeatsLockout)
	for batch := range slices.Chunk(notes, rules.MaxApplied) {
		checks := make([]headgate.Check, len(batch))
		for i, n := range batch {
			limit := s.wholeLimit(headgate.TokenBucket(lockoutsName, headgate.Per(1, n.gap()), 1))
			checks[i] = limit.For(newID(LockoutStarted, n.Rule.Name, n.Key)).WithMode(headgate.Shadow)
		}
		_, each := s.limiter.AllowAll(context.Background(), checks...)
		for i := range batch {
			if each[i].Reason != headgate.OverLimit {
				s.enqueue(lockoutEvent(&batch[i].Lockout, batch[i].at))
			}
		}
	}
}

// gap is how long further notes are taken to be about the same lockout.
func (n *lockoutNote) gap() time.Duration {
	return min(max(n.Length/2, time.Millisecond), mostLockoutGap).Truncate(time.Millisecond)
}

// repeatsLockout finds this node's own repeats, which needs no store.
func (in *inbox) repeatsLockout(n lockoutNote) bool {
	fingerprint := maphash.Comparable(seed, counterOf{n.Rule.Name, n.Key})
	if n.at.Before(in.lockedOut[fingerprint]) {
		return true
	}
	if len(in.lockedOut) < mostRemembered {
		in.lockedOut[fingerprint] = n.at.Add(n.gap())
	}
	return false
}

// recheck reads the counters that were used in an outage, once the store has heard
// what this node did. The last node to do so sees the whole fleet's total.
func (s *Sender) recheck(ctx context.Context) {
	in := &s.inbox
	if shared := store.SharedOf(s.limiter); !in.hasUnsure() || shared != nil && shared.Degraded() || s.limiter.Stats().WriteBackPending > 0 {
		return
	}
	in.mu.Lock()
	unsure := in.unsure
	in.unsure, in.unsureBytes = map[counterOf]unsureNote{}, 0
	in.mu.Unlock()

	for batch := range slices.Chunk(slices.Collect(maps.Values(unsure)), rules.MaxApplied) {
		checks := make([]headgate.Check, len(batch))
		for i, n := range batch {
			checks[i] = n.Limit.For(n.Key).WithCost(0).WithMode(headgate.DryRun)
		}
		_, each := s.limiter.AllowAll(ctx, checks...)
		for i, n := range batch {
			d := &each[i]
			n.Used, n.Window, n.Degraded = d.Used(), store.WindowOf(d), d.Err != nil
			if s.Used(n.Usage); !n.Degraded && time.Since(n.at) < recheckAfter {
				s.keepUnsure(n)
			}
		}
		s.readInbox()
	}
}

// keepUnsure has a counter read again, unless a later call has asked for that already.
func (s *Sender) keepUnsure(n unsureNote) {
	in, counter := &s.inbox, counterOf{n.Rule.Name, n.Key}
	in.mu.Lock()
	defer in.mu.Unlock()
	if _, known := in.unsure[counter]; !known {
		in.unsure[counter], in.unsureBytes = n, in.unsureBytes+noteBytes+len(n.Key)
	}
}
