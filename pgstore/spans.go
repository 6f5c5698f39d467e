package pgstore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
)

// A span is the units that expire at one instant or, above level 0, a page of spans
// of the level below.
type span struct {
	expires int64 // for a page, when its last units do
	units   int64
	level   uint8
	page    pageID
}

// A pageID is random, since pages are never rewritten and outlive a reset.
type pageID [8]byte

// pageSpans is the most spans of a level that a page holds.
func pageSpans(level uint8) int {
	if level == 0 {
		return 128
	}
	return 32
}

// A pagedList is units in the order of their expiry: a B-tree whose nodes hold the
// sums below them. Its spans, which are kept in the counter's row, are the root with
// the paths to the oldest and the newest units written out in place. So most
// decisions read no page, and any instant is a logarithmic number of pages away.
type pagedList struct {
	spans []span
	total int64 // of spans, expired or not
	// read returns the spans of a page, or none if it has been swept.
	read func(pageID) []span
	// opened are the pages that have been replaced by their spans.
	opened []pageID
}

// from is the index of the first span that lasts until at least t.
func (l *pagedList) from(t int64) int {
	i, _ := slices.BinarySearchFunc(l.spans, t, func(s span, t int64) int { return cmp.Compare(s.expires, t) })
	return i
}

func (l *pagedList) open(i int) {
	page := l.spans[i]
	inside := l.read(page.page)
	l.spans, l.opened = slices.Replace(l.spans, i, i+1, inside...), append(l.opened, page.page)
	l.total += sum(inside) - page.units
}

// openTo opens the pages around t, as far as it has them, and returns the first that it has not.
func (l *pagedList) openTo(t int64, has func(pageID) bool) (missing pageID, ok bool) {
	for i := l.from(t); i < len(l.spans) && l.spans[i].level > 0; i = l.from(t) {
		if has != nil && !has(l.spans[i].page) {
			return l.spans[i].page, true
		}
		l.open(i)
	}
	return pageID{}, false
}

// seek is from, for a span that is then at level 0.
func (l *pagedList) seek(t int64) int {
	l.openTo(t, nil)
	return l.from(t)
}

func sum(spans []span) (units int64) {
	for i := range spans {
		units += spans[i].units
	}
	return units
}

// live returns the units that count at now, and when the last of them expire.
func (l *pagedList) live(now int64) (units, expires int64) {
	first := l.seek(now + 1)
	if first == len(l.spans) {
		return 0, 0
	}
	return l.total - sum(l.spans[:first]), l.spans[len(l.spans)-1].expires
}

// roomAt is when at most room units are left.
func (l *pagedList) roomAt(now, room int64) int64 {
	left := l.total
	for i := 0; i < len(l.spans); {
		switch s := l.spans[i]; {
		case left-s.units > room:
			left -= s.units
			i++
		case s.level == 0:
			return max(s.expires, now)
		default:
			before := l.total
			l.open(i)
			left += l.total - before
		}
	}
	return now
}

func (l *pagedList) add(expires, units int64) {
	if i := l.seek(expires); i < len(l.spans) && l.spans[i].expires == expires {
		l.spans[i].units += units
	} else {
		l.spans = slices.Insert(l.spans, i, span{expires: expires, units: units})
	}
	l.total += units
}

// remove takes up to units of those that expire at one instant, and reports whether there were any.
func (l *pagedList) remove(expires, units int64) bool {
	i := l.seek(expires)
	if i == len(l.spans) || l.spans[i].expires != expires {
		return false
	}
	units = min(units, l.spans[i].units)
	l.total -= units
	if l.spans[i].units -= units; l.spans[i].units == 0 {
		l.spans = slices.Delete(l.spans, i, i+1)
	}
	return true
}

// pack drops what has expired, and moves spans into new pages until only the two
// ends of the list are written out.
func (l *pagedList) pack(now int64, write func(spans []span) pageID) {
	l.spans = l.spans[l.from(now+1):]
	l.total = sum(l.spans)
	for level := uint8(0); slices.ContainsFunc(l.spans, func(s span) bool { return s.level >= level }); level++ {
		packed := make([]span, 0, len(l.spans))
		for start, end := 0, 0; start < len(l.spans); start = end {
			for end < len(l.spans) && l.spans[end].level == l.spans[start].level {
				end++
			}
			run := l.spans[start:end]
			if run[0].level != level {
				packed = append(packed, run...)
				continue
			}
			atFront := start == 0 || l.spans[start-1].level < level
			atBack := end == len(l.spans) || l.spans[end].level < level
			packed = appendRun(packed, run, atFront, atBack, write)
		}
		l.spans = packed
	}
}

// appendRun packs a run of one level. A run at an end of the list waits until it
// would overfill a page, and keeps some spans on that side.
func appendRun(to, run []span, atFront, atBack bool, write func([]span) pageID) []span {
	most := pageSpans(run[0].level)
	if (atFront || atBack) && len(run) <= most {
		return append(to, run...)
	}
	var back []span
	if atFront {
		to, run = append(to, run[:most/4]...), run[most/4:]
	}
	if atBack {
		run, back = run[:len(run)-most/4], run[len(run)-most/4:]
	}
	for pages := (len(run) + most - 1) / most; pages > 0; pages-- {
		inside := run[:len(run)/pages]
		to = append(to, span{expires: inside[len(inside)-1].expires, units: sum(inside), level: inside[0].level + 1, page: write(inside)})
		run = run[len(inside):]
	}
	return append(to, back...)
}

var errDamaged = errors.New("a stored counter is damaged: reset its key")

func appendSpans(to []byte, spans []span) []byte {
	previous := int64(0)
	for _, s := range spans {
		to = binary.AppendUvarint(to, uint64(s.expires-previous))
		to = append(binary.AppendUvarint(to, uint64(s.units)), s.level)
		if previous = s.expires; s.level > 0 {
			to = append(to, s.page[:]...)
		}
	}
	return to
}

func parseSpans(data []byte) (spans []span, err error) {
	spans = make([]span, 0, len(data)/4+1)
	for expires := int64(0); len(data) > 0; {
		gap, n := binary.Uvarint(data)
		units, m := binary.Uvarint(data[max(n, 0):])
		if n <= 0 || m <= 0 || len(data) == n+m {
			return nil, errDamaged
		}
		expires += int64(gap)
		s := span{expires: expires, units: int64(units), level: data[n+m]}
		if data = data[n+m+1:]; s.level > 0 {
			if len(data) < len(s.page) {
				return nil, errDamaged
			}
			data = data[copy(s.page[:], data):]
		}
		spans = append(spans, s)
	}
	return spans, nil
}
