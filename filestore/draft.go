package filestore

import (
	"context"
	"time"
)

// draftBatches is how many batches a draft holds in memory before it writes them.
const draftBatches = 256

// A draft is a new file that is being filled from memory, while saves to the old one go on.
type draft struct {
	file    *file
	started time.Time
	cancel  context.CancelFunc
	// done gets the result of the filling, once.
	done chan error
	// tail and laterTotals hold the changes that were saved since the draft started.
	tail        [][]byte
	laterTotals map[string][]byte
	tailBytes   int64
}

func (d *draft) extendTail(batches [][]byte) {
	for _, batch := range batches {
		d.tail, d.tailBytes = append(d.tail, batch), d.tailBytes+int64(cap(batch))
	}
}

func startDraft(path string, from *kept) *draft {
	ctx, cancel := context.WithCancel(context.Background())
	d := &draft{file: new(file), started: time.Now(), cancel: cancel, done: make(chan error, 1), laterTotals: map[string][]byte{}}
	go func() {
		defer cancel()
		d.done <- d.fill(ctx, path, from)
	}()
	return d
}

func (d *draft) fill(ctx context.Context, path string, from *kept) error {
	if err := d.file.create(path, from.secret); err != nil {
		return err
	}
	if err := from.totals.writeTo(ctx, func(totals map[string][]byte) error { return d.write(nil, totals) }); err != nil {
		return err
	}
	var batches [][]byte
	for rows := range from.counters.Snapshot() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if batches = appendBatches(batches, rows); len(batches) >= draftBatches {
			// Synced step by step, so that a save to the old file never waits behind all of it.
			if err := d.write(batches, nil); err != nil {
				return err
			}
			batches = nil
		}
	}
	return d.write(batches, nil)
}

func (d *draft) write(batches [][]byte, totals map[string][]byte) error {
	if err := d.file.commit(batches, pairs{totals: totals}); err != nil {
		return err
	}
	return d.file.db.Sync()
}

// finish writes the tail and all records. The tail must cover every change up to the end of the
// filling.
func (d *draft) finish(records map[string][]byte) error {
	if err := d.file.commit(d.tail, pairs{records, d.laterTotals}); err != nil {
		return err
	}
	return d.write(nil, nil) // see saver.confirm
}
