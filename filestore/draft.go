package filestore

import (
	"context"
	"time"

	"github.com/headgate/headgate/internal/memory"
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
	// tail is the changes that were taken since it started.
	tail [][]byte
}

func startDraft(path string, secret secret, counters *memory.Journaled) *draft {
	ctx, cancel := context.WithCancel(context.Background())
	d := &draft{file: new(file), started: time.Now(), cancel: cancel, done: make(chan error, 1)}
	go func() {
		defer cancel()
		d.done <- d.fill(ctx, path, secret, counters)
	}()
	return d
}

func (d *draft) fill(ctx context.Context, path string, secret secret, counters *memory.Journaled) error {
	if err := d.file.create(path, secret); err != nil {
		return err
	}
	var batches [][]byte
	for rows := range counters.Snapshot() {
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

func (d *draft) write(batches [][]byte, records map[string][]byte) error {
	if err := d.file.commit(batches, records); err != nil {
		return err
	}
	return d.file.db.Sync()
}

// finish adds the tail, which must end after the filling did, and all records.
func (d *draft) finish(records map[string][]byte) error {
	if err := d.file.commit(d.tail, records); err != nil {
		return err
	}
	return d.write(nil, nil) // see saver.confirm
}
