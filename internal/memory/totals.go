package memory

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/store"
)

const (
	// totalBytes is what a row takes beside its texts, with its place in the index.
	totalBytes = 112
	// minTotalsBytes keeps a small cap on counters from costing totals.
	minTotalsBytes = 16 << 20
)

// Totals is a [store.Totals] in memory. At its cap it takes no new rows, and goes on
// adding to the others.
type Totals struct {
	maxBytes int64
	changed  func(list string, expires time.Time, row store.Total)

	mu    sync.Mutex
	lists map[string]*totalsList
	bytes int64
}

type totalsList struct {
	rows    []store.Total // only ever appended to, so that a scan can go by position
	index   map[string]int
	serials map[string]int64 // by writer
	expires time.Time
	bytes   int64
}

// NewTotals calls changed, unless it is nil, with each row as an addition has left it.
func NewTotals(maxBytes int64, changed func(list string, expires time.Time, row store.Total)) *Totals {
	return &Totals{maxBytes: max(maxBytes, minTotalsBytes), changed: changed}
}

// Add implements [store.Totals], and never fails.
func (t *Totals) Add(_ context.Context, batch *store.TotalsBatch) (dropped int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire()
	l := t.list(batch.List, time.Now().Add(batch.Keep))
	if batch.Serial <= l.serials[batch.Writer] {
		return 0, nil
	}
	l.serials[batch.Writer] = batch.Serial
	for _, row := range batch.Rows {
		if at, known := l.index[row.ID]; known {
			row = l.rows[at].Plus(row)
			l.rows[at] = row
		} else if t.bytes < t.maxBytes {
			t.insert(l, row)
		} else {
			dropped++
			continue
		}
		if t.changed != nil {
			t.changed(batch.List, l.expires, row)
		}
	}
	return dropped, nil
}

// Restore puts back a row that was saved, whatever the cap.
func (t *Totals) Restore(list string, expires time.Time, row store.Total) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.insert(t.list(list, expires), row)
}

func (t *Totals) list(name string, expires time.Time) *totalsList {
	l := t.lists[name]
	if l == nil {
		if t.lists == nil {
			t.lists = map[string]*totalsList{}
		}
		l = &totalsList{index: map[string]int{}, serials: map[string]int64{}}
		t.lists[name] = l
	}
	if expires.After(l.expires) {
		l.expires = expires
	}
	return l
}

func (t *Totals) insert(l *totalsList, row store.Total) {
	size := totalBytes + int64(len(row.ID)+len(row.Note))
	l.index[row.ID], l.rows = len(l.rows), append(l.rows, row)
	l.bytes, t.bytes = l.bytes+size, t.bytes+size
}

func (t *Totals) expire() {
	now := time.Now()
	for name, l := range t.lists {
		if !l.expires.After(now) {
			t.bytes -= l.bytes
			delete(t.lists, name)
		}
	}
}

// Scan implements [store.Totals], and never fails.
func (t *Totals) Scan(_ context.Context, list string, visit func(store.Total) bool) error {
	for from := 0; ; from += store.MaxBatchTotals {
		page := t.page(list, from)
		if slices.ContainsFunc(page, func(row store.Total) bool { return !visit(row) }) || len(page) < store.MaxBatchTotals {
			return nil
		}
	}
}

func (t *Totals) page(list string, from int) []store.Total {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire()
	l := t.lists[list]
	if l == nil || from >= len(l.rows) {
		return nil
	}
	return slices.Clone(l.rows[from:min(from+store.MaxBatchTotals, len(l.rows))])
}

// Lists gives the expiry of each list.
func (t *Totals) Lists() map[string]time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire()
	lists := map[string]time.Time{}
	for name, l := range t.lists {
		lists[name] = l.expires
	}
	return lists
}

// Bytes is what the rows count towards the cap.
func (t *Totals) Bytes() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.bytes
}
