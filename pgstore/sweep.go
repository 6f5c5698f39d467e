package pgstore

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	sweepEvery = 10 * time.Second
	// sweepRows keeps a step to a few milliseconds, which is how long a decision can wait for it.
	sweepRows    = 500
	sweepTimeout = 5 * time.Second
)

// sweepUntilClosed removes expired rows. That only frees space: a row that outlives
// its time gives the same answers. Every node sweeps, and skips what another has locked.
func (d *driver) sweepUntilClosed() {
	for failures := 0; ; {
		if pause(d.ctx, sweepEvery/2+rand.N(sweepEvery)); d.ctx.Err() != nil {
			return
		}
		if !d.db.Load().ready.Load() {
			continue
		}
		err := d.sweep()
		if failures++; err == nil {
			failures = 0
		}
		if failures == 3 && d.ctx.Err() == nil {
			d.logger.Warn("cannot remove expired rows from PostgreSQL", "error", err)
		}
	}
}

// sweep takes steps until nothing is due, and rests as long as it works.
func (d *driver) sweep() error {
	for due := d.sql.sweeps; len(due) > 0; {
		started, unfinished := time.Now(), []statement(nil)
		for _, step := range due {
			ctx, cancel := context.WithTimeout(d.ctx, sweepTimeout)
			err := d.once(ctx, step.with().each(func(r row) {
				if r.int(0) == sweepRows {
					unfinished = append(unfinished, step)
				}
			}))
			if cancel(); err != nil {
				return err
			}
		}
		due = unfinished
		pause(d.ctx, time.Since(started))
	}
	return nil
}
