package headgate

import (
	"cmp"
	"context"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// Charge adds units to a key's counter even if that takes it over the limit. Use it for a
// cost that is known only after the work is done. The excess is called debt, and drains
// like any other use.
//
// Like Refund, Reset and Block, it returns an error that matches [ErrStoreDown] if the
// store failed. Do not repeat the call then: unless the limit is [FailClosed], the units
// are charged to this node's share now, and to the store when it is back.
func (l *Limiter) Charge(ctx context.Context, limit Limit, key string, units int64) error {
	return l.correct(ctx, limit.For(key).WithCost(units), store.Force, store.NoMaxDelay)
}

// Refund gives back units that were charged at a given time, which is the At of their
// [Decision]. It never credits a later window, and never takes the counter below zero.
// After a refund to a [LeakyBucket], two requests may be given the same turn.
func (l *Limiter) Refund(ctx context.Context, limit Limit, key string, units int64, chargedAt time.Time) error {
	return l.correct(ctx, limit.For(key).WithCost(units), store.Refund, chargedAt.UnixMicro())
}

// Reset forgets the key's use of this limit, and lifts its block.
func (l *Limiter) Reset(ctx context.Context, limit Limit, key string) error {
	return l.correct(ctx, limit.For(key).WithMode(DryRun), store.Reset, 0)
}

// Block refuses the key under this limit for d, at most 100 years. It never
// shortens a block; [Limiter.Reset] lifts one. If the store fails, the block
// is sent to it when it is back.
func (l *Limiter) Block(ctx context.Context, limit Limit, key string, d time.Duration) error {
	if d < 0 || d > maxDrain {
		return invalid("duration", "must be from 0 to 100 years, not %v", d)
	}
	return l.correct(ctx, limit.For(key).WithMode(DryRun), store.Block, (d + time.Microsecond - 1).Microseconds())
}

func (l *Limiter) correct(ctx context.Context, check Check, op store.Op, when int64) error {
	if err := cmp.Or(l.invalid(), check.validate(false), ctx.Err()); err != nil {
		return err
	}
	g := newGroup()
	defer g.free()
	item := check.item()
	item.Op, item.Time = op, when
	g.add(item, check.limit.def)
	if !l.apply(ctx, g) {
		return ctx.Err()
	}
	l.waitQueues.wakeForFreed(&g.Group)
	if l.shared == nil || store.OptionsOf(l).LocalOnly {
		return nil
	}
	err := g.meta[0].err
	switch {
	case op == store.Reset:
		l.forgetOutages(g)
	case err == nil:
	case op == store.Block:
		l.writeBack.Block(item, l.local.Now())
	case op == store.Refund && g.Outcome == nil:
		l.writeBack.Offset(item) // the rest is lost, as the caller may try again
	}
	return err
}

// forgetOutages applies a Reset to the counters and pending write-backs that this node has from outages.
func (l *Limiter) forgetOutages(reset *group) {
	if item := &reset.Items[0]; reset.DigestKeys {
		l.writeBack.Forget(item.Limit, item.Key)
	} else if l.writeBack.Stats().Pending > 0 {
		l.writeBack.Forget(item.Limit, l.shared.Digest(item.Key))
	}
	if reset.meta[0].answeredBy != byLocalStore {
		l.applyLocal(reset)
	}
}
