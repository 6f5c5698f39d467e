package headgate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// Wait blocks until the checks fit, charges them, and sleeps for any delay of a
// [LeakyBucket]. Callers in one process are served in order of arrival. Only the first in
// the queue asks the store. It does so when its checks should fit, or when this process
// refunds or resets the counter.
//
// Wait returns [ErrDeadline] at once, and charges nothing, when it can tell that
// the turn would come after ctx's deadline or a check's MaxDelay. A caller that
// gives up during a leaky bucket's delay forfeits its turn. A caller whose key
// is blocked meanwhile waits for the block to end, and queues anew.
//
// Its other errors match [ErrNeverFits], [ErrStoreDown], [ErrInvalid] or ctx's;
// after [Limiter.Close], [context.Canceled].
func (l *Limiter) Wait(ctx context.Context, checks ...Check) error {
	w, err := l.newWait(ctx, checks)
	if err != nil {
		return err
	}
	for {
		delay, err := w.admit(ctx)
		if err != nil || delay == 0 {
			return err
		}
		if err := w.sleep(ctx, delay, nil); err != nil {
			return err
		}
		if !w.blocked(ctx) {
			return nil
		}
	}
}

var errClosed = fmt.Errorf("headgate: the limiter is closed: %w", context.Canceled)

// wait is one call of Wait.
type wait struct {
	waiter
	limiter  *Limiter
	checks   []Check
	deadline time.Time // if hasDeadline
}

func (l *Limiter) newWait(ctx context.Context, checks []Check) (*wait, error) {
	g := newGroup()
	defer g.free()
	if err := cmp.Or(l.invalid(), g.addChecks(checks, store.OptionsOf(l)), ctx.Err()); err != nil {
		return nil, err
	}
	w := &wait{limiter: l, checks: slices.Clone(checks)}
	w.costs, w.wake = map[store.CounterID]int64{}, make(chan struct{}, 1)
	w.retry = make(chan struct{}, 1)
	w.deadline, w.hasDeadline = ctx.Deadline()
	for _, item := range g.Items {
		if item.Op != store.Enforce {
			continue
		}
		if item.Limit.NeverFits(item.Cost) {
			return nil, ErrNeverFits
		}
		w.costs[item.ID] = item.Cost
		if latest := time.Now().Add(micros(item.Time)); item.Time < store.NoMaxDelay && (!w.hasDeadline || latest.Before(w.deadline)) {
			w.deadline, w.hasDeadline = latest, true
		}
	}
	return w, nil
}

func (w *wait) tooLong(d time.Duration) bool { return w.hasDeadline && d > time.Until(w.deadline) }

// admit waits until the checks are charged, and gives their delay.
func (w *wait) admit(ctx context.Context) (time.Duration, error) {
	queues := w.limiter.waitQueues
	queues.callers.Add(1)
	defer queues.callers.Add(-1)
	queues.arrive(&w.waiter)
	defer queues.leave(&w.waiter)
	for {
		if err := w.reachFront(ctx); err != nil {
			return 0, err
		}
		freed := queues.freed.Load()
		overall, each := w.attempt(ctx)
		switch overall.Reason {
		case 0:
			return overall.Delay, nil
		case OverLimit, Blocked:
		case StoreDown:
			if !overall.Degraded() {
				return 0, ErrNeverFits // above the share of a node that has no store
			}
			return 0, overall.Err
		default:
			return 0, overall.Err
		}
		for i, d := range each {
			if check := &w.checks[i]; !d.Allowed && check.mode == Enforce {
				if w.tooLong(turnAfter(d)) {
					return 0, ErrDeadline
				}
				queues.join(&w.waiter, check.item().ID, freed)
			}
		}
		if queues.leads(&w.waiter) {
			if overall.Degraded() {
				// Try again soon, since the store may be back long before this node's share has room.
				overall.RetryAfter = min(overall.RetryAfter, micros(storeDownRetry))
			}
			wakeUp := queues.asleep(&w.waiter)
			err := w.sleep(ctx, overall.RetryAfter, w.retry)
			wakeUp()
			if err != nil {
				return 0, err
			}
		}
	}
}

// turnAfter is the least time until a refused request can go.
func turnAfter(d Decision) time.Duration {
	if d.Limit.def.kind.Queues() {
		return max(d.RetryAfter, d.ResetAfter)
	}
	return d.RetryAfter
}

func (w *wait) attempt(ctx context.Context) (Decision, []Decision) {
	for i, check := range w.checks {
		if w.hasDeadline && check.mode == Enforce {
			w.checks[i] = check.WithMaxDelay(time.Until(w.deadline))
		}
	}
	overall, each := w.limiter.AllowAll(ctx, w.checks...)
	// A Force check is charged by every attempt, admitted or not.
	for i, check := range w.checks {
		if check.mode == Force {
			w.checks[i] = check.WithMode(DryRun)
		}
	}
	return overall, each
}

// reachFront returns once nobody is ahead in any queue.
func (w *wait) reachFront(ctx context.Context) error {
	queues := w.limiter.waitQueues
	var expired <-chan time.Time
	for {
		if queues.leads(&w.waiter) {
			return nil
		}
		for _, b := range queues.backlogs(&w.waiter) {
			if w.tooLong(w.earliestTurn(ctx, b)) && queues.stillHolds(b) {
				return ErrDeadline
			}
		}
		if w.hasDeadline && expired == nil {
			expired = time.After(time.Until(w.deadline))
		}
		select {
		case <-w.wake:
		case <-w.limiter.closed.Done():
			return errClosed
		case <-expired:
			return ErrDeadline
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// earliestTurn is a time before which the backlog and this caller cannot have
// gone through the counter.
func (w *wait) earliestTurn(ctx context.Context, b backlog) time.Duration {
	l := w.limiter
	check := w.checks[slices.IndexFunc(w.checks, func(c Check) bool { return c.item().ID == b.counter })]
	numbers := &check.limit.def.whole
	if l.shared == nil {
		numbers = check.limit.def.shareOf(l.nodes())
	}
	total := b.ahead + w.costs[b.counter]
	d := l.Peek(ctx, check.limit, check.key, numbers.Overhang(total))
	if d.Err != nil {
		return 0
	}
	if d.Reason == Blocked {
		return d.RetryAfter
	}
	seen := algorithm.PeekResult{At: d.At.UnixMicro(), Remaining: d.Remaining, RetryAfter: d.RetryAfter.Microseconds(), ResetAfter: d.ResetAfter.Microseconds()}
	return micros(numbers.EarliestTurn(seen, b.ahead, w.costs[b.counter]))
}

// blocked reports whether an enforced key was blocked while its caller slept.
func (w *wait) blocked(ctx context.Context) bool {
	var peeks []Check
	for _, check := range w.checks {
		if check.mode == Enforce {
			peeks = append(peeks, check.limit.For(check.key).WithCost(0).WithMode(DryRun))
		}
	}
	_, each := w.limiter.AllowAll(ctx, peeks...)
	return slices.ContainsFunc(each, func(d Decision) bool { return d.Reason == Blocked })
}

// sleep ends early, with no error, at a signal on interrupt.
func (w *wait) sleep(ctx context.Context, d time.Duration, interrupt <-chan struct{}) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-interrupt:
		return nil
	case <-w.limiter.closed.Done():
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}
