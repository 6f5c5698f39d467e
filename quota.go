package headgate

import (
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// Soft returns a limit that admits every cost and goes on counting, so that the
// overage can be billed: see [Decision.Used]. A block and [FailClosed] still refuse.
// It shares its counters with the limit that it was made from.
//
// A [LeakyBucket] or a [Concurrency] limit cannot be soft.
func (l Limit) Soft() Limit {
	t := l.terms()
	t.soft = true
	return t.limit()
}

// IsSoft reports whether the limit was made by [Limit.Soft].
func (l Limit) IsSoft() bool { return l.def != nil && l.def.soft }

// WithAnchor starts each calendar month of a [FixedWindow] on a day from 1 to 31,
// or each calendar week on a day from 1 (Monday) to 7. A month that is too short
// starts on its last day.
//
// The window starts when the zone's clocks first reach timeOfDay, which is whole
// seconds under 24 hours.
//
// Limits that differ only in their anchor share counters. If a key's anchor changes, the
// window that it has been charged in runs to its end, and the next one ends at the new
// anchor.
func (l Limit) WithAnchor(day int, timeOfDay time.Duration) Limit {
	anchor := algorithm.Anchor{Days: -1}
	if day >= 1 && day <= 31 && timeOfDay >= 0 && timeOfDay < 24*time.Hour && timeOfDay%time.Second == 0 {
		anchor = algorithm.Anchor{Days: int32(day - 1), Seconds: int32(timeOfDay / time.Second)}
	}
	if l.def == nil {
		return l
	}
	if l.def.anchored.Load() == nil {
		l.def.anchored.CompareAndSwap(nil, new([64]atomic.Pointer[definition]))
	}
	made := l.def.anchored.Load()
	slot := &made[uint32(anchor.Days+anchor.Seconds*31)%uint32(len(made))]
	def := slot.Load()
	if def == nil || def.anchor != anchor {
		t := l.def.terms
		t.anchor = anchor
		def = t.limit().def
		slot.Store(def)
	}
	return Limit{def}
}

func (t terms) checkSoft() error {
	if t.soft && (t.kind.Queues() || t.kind == algorithm.Concurrency) {
		return invalid("soft", "a %s limit has no overage to count", t.kind)
	}
	return nil
}

func (t terms) checkAnchor() error {
	days := int32(31)
	if t.rate.unit == Week {
		days = 7
	}
	switch a := t.anchor; {
	case a == algorithm.Anchor{}:
	case t.rate.zone == nil || t.rate.unit == Day:
		return invalid("anchor", "needs a fixed window of a calendar week or month, not %s at %v", t.kind, t.rate)
	case a.Days < 0 || a.Days >= days || a.Seconds < 0 || a.Seconds >= 24*3600:
		return invalid("anchor", "must be a day from 1 to %d, and whole seconds under 24 hours", days)
	}
	return nil
}

// windowAt is the window that an unused counter has at a time. Only a fixed window has one.
func (d *definition) windowAt(at int64) (w store.Window) {
	if d.kind == algorithm.FixedWindow {
		w.Start, w.End = d.whole.Window(at)
	}
	return w
}
