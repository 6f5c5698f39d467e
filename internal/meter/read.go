package meter

import (
	"context"
	"fmt"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// A Total is what one key used in one window.
type Total struct {
	// Name and Digest are those of [Keyspace.MeterKey].
	Name, Digest string
	Window       store.Window
	// Limit is the key's at its last request in the window.
	Used, Limit int64
}

// Windows chooses among each key's windows.
type Windows uint8

// The choices.
const (
	// Current is the window that has not ended.
	Current Windows = iota
	// Previous is a window for the length of one more after it has ended. So a job that
	// runs once in each week or month gets each window once, whatever its anchor.
	Previous
	// All is every window that is kept.
	All
)

// A Query asks for totals as of now.
type Query struct {
	Series
	Zone    *time.Location
	Windows Windows
}

// Read visits totals in any order, until visit returns false. They include all that this
// node has added. It holds no more than a small part of them in memory.
func (m *Meter) Read(ctx context.Context, q Query, visit func(Total) bool) error {
	if err := m.Flush(ctx); err != nil {
		return err
	}
	now, span := m.now(), units[q.Unit].span
	// The windows end after from, and by to. The day is for zones that move their clocks.
	from, to := now, now+span+day
	switch q.Windows {
	case Previous:
		from, to = now-span-day, now
	case All:
		from = now - KeptWindows*span
	}
	var (
		stopped bool
		damaged error
	)
	for l := q.listOf(from); l.number <= q.listOf(to).number && !stopped; l.number++ {
		err := m.totals().Scan(ctx, l.name(), func(row store.Total) bool {
			switch t, ok := decode(row); {
			case !ok:
				stopped, damaged = true, fmt.Errorf("a total in the list %s cannot be read", l.name())
			case t.Window.End <= from || t.Window.End > to:
			case q.Windows != Previous || now < q.endOfNext(t.Window):
				stopped = !visit(t)
			}
			return !stopped
		})
		if err != nil {
			return err
		}
	}
	return damaged
}

// endOfNext is the end of the window after w, under the anchor that w had. That shows
// in one of w's edges at least: the other may be a short month's last day, or a time
// that the clocks skipped.
func (q *Query) endOfNext(w store.Window) int64 {
	calendar := algorithm.Calendar{Unit: q.Unit, Zone: q.Zone}
	first, last := calendar.AnchorAt(time.UnixMicro(w.Start).In(q.Zone)), calendar.AnchorAt(time.UnixMicro(w.End).In(q.Zone))
	for _, calendar.Anchor = range []algorithm.Anchor{first, {Days: first.Days, Seconds: last.Seconds}, {Days: last.Days, Seconds: first.Seconds}, last} {
		if first == last {
			break
		}
		if start, end := calendar.Window(w.Start); start == w.Start && end == w.End {
			break
		}
	}
	_, end := calendar.Window(w.End)
	return end
}
