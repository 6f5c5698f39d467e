package remotetest

import (
	"context"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/store"
)

// totals is the [store.Totals] of a Node.
type totals struct{ *Node }

func (d driver) Totals() store.Totals { return totals(d) }

func (t totals) use(ctx context.Context, use func(*memory.Totals)) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return t.call(ctx, func(time.Time) {
		if t.db.totals == nil {
			t.db.totals = memory.NewTotals(1<<40, nil)
		}
		use(t.db.totals)
	})
}

func (t totals) Add(ctx context.Context, batch *store.TotalsBatch) (dropped int, err error) {
	return 0, t.use(ctx, func(held *memory.Totals) { _, _ = held.Add(ctx, batch) })
}

func (t totals) Scan(ctx context.Context, list string, visit func(store.Total) bool) error {
	var rows []store.Total
	err := t.use(ctx, func(held *memory.Totals) {
		_ = held.Scan(ctx, list, func(row store.Total) bool { rows = append(rows, row); return true })
	})
	if err == nil {
		_ = slices.ContainsFunc(rows, func(row store.Total) bool { return !visit(row) })
	}
	return err
}
