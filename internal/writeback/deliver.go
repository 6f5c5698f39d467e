package writeback

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

const (
	// keysPerRound are sent side by side. A pause as long as the round follows, so
	// a fleet's write-backs slow down when the store does.
	keysPerRound = 128
	// retryPause, and up to as much again, follows a round that got nowhere. It
	// also spreads the nodes' first rounds after an outage.
	retryPause = 125 * time.Millisecond

	closeTimeout = 2 * time.Second
)

// A delivery is some debts of one key, under one receipt.
type delivery struct {
	debts   []*debt
	receipt Receipt
}

// Close sends what it can within a short time. The rest stays Pending.
func (q *Queue) Close() {
	q.close()
	q.mu.Lock()
	running := q.running
	q.mu.Unlock()
	if running != nil {
		<-running
	}
	for end := time.Now().Add(closeTimeout); q.pending.Load() > 0 && time.Now().Before(end); {
		if !q.round() {
			return
		}
	}
}

func (q *Queue) run() {
	for pause := retryPause + rand.N(retryPause); ; {
		select {
		case <-time.After(pause):
		case <-q.closing.Done():
		}
		if q.endIfIdle() {
			return
		}
		started := time.Now()
		if pause = retryPause + rand.N(retryPause); q.round() {
			pause = time.Since(started)
		}
	}
}

func (q *Queue) endIfIdle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.turns) > 0 && q.closing.Err() == nil {
		return false
	}
	if len(q.byKey) == 0 {
		q.open, q.byKey, q.turns = nil, nil, nil // maps keep their largest size
	}
	close(q.running)
	q.running = nil
	return true
}

// round tries the next few keys, and reports whether any debt was settled.
func (q *Queue) round() bool {
	q.mu.Lock()
	n := min(len(q.turns), keysPerRound)
	accounts := slices.Clone(q.turns[:n])
	clear(q.turns[:n])
	q.turns = q.turns[n:]
	q.mu.Unlock()

	var (
		sending  sync.WaitGroup
		progress atomic.Bool
	)
	for _, a := range accounts {
		sending.Go(func() {
			if q.deliver(a) {
				progress.Store(true)
			}
		})
	}
	sending.Wait()

	q.mu.Lock()
	defer q.mu.Unlock()
	for _, a := range accounts {
		if len(a.debts) > 0 || a.sent != nil {
			q.turns = append(q.turns, a)
		} else {
			delete(q.byKey, a.digest)
			q.reserve(-keyBytes)
		}
	}
	return progress.Load()
}

// deliver makes one attempt for a key, and reports whether any debt was settled.
func (q *Queue) deliver(a *account) bool {
	group, expired := q.prepare(a)
	if group == nil {
		return expired
	}
	sent := a.sent // only this goroutine replaces it
	status := sent.receipt.Send(q.config.Send, group, q.config.Local.Now)

	q.mu.Lock()
	defer q.mu.Unlock()
	switch status {
	case Delivered:
		a.sent = nil
		q.release(len(sent.debts))
		q.forgetLocalCopies(a, sent.debts)
		return true
	case Abandoned:
		q.unanswered.Add(1)
		q.reopen(a, func(d *debt) bool { return d.id.op == store.Block }) // a block may be repeated
	case Undelivered:
		q.reopen(a, func(*debt) bool { return true })
	}
	return expired
}

// prepare returns the next group of a key, or nil if nothing is owed. It reports
// whether it dropped debts that no longer matter.
func (q *Queue) prepare(a *account) (group *store.Group, expired bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.config.Local.Now()
	if a.sent == nil {
		a.sent = q.takeDebts(a, now)
	}
	sent := a.sent
	group = sent.receipt.Group(a.digest)
	taken := len(sent.debts)
	sent.debts = slices.DeleteFunc(sent.debts, func(d *debt) bool {
		item, owed := d.item(a.digest, now)
		if owed {
			group.Items = append(group.Items, item)
		}
		return !owed
	})
	if q.release(taken - len(sent.debts)); len(sent.debts) == 0 {
		a.sent = nil
		return nil, taken > 0
	}
	return group, taken > len(sent.debts)
}

// takeDebts takes the oldest debt of each counter, as a group holds a counter once.
func (q *Queue) takeDebts(a *account, now int64) *delivery {
	next := &delivery{receipt: NewReceipt(now)}
	a.debts = slices.DeleteFunc(a.debts, func(d *debt) bool {
		if len(next.debts) == MaxItems || slices.ContainsFunc(next.debts, d.sameCounter) {
			return false
		}
		delete(q.open, d.id)
		next.debts = append(next.debts, d)
		return true
	})
	return next
}

func (d *debt) sameCounter(other *debt) bool { return d.id.counter == other.id.counter }

// reopen ends a delivery, and puts back those of its debts that are still owed.
func (q *Queue) reopen(a *account, owed func(*debt) bool) {
	var back []*debt
	for _, d := range a.sent.debts {
		switch later := q.open[d.id]; {
		case !owed(d):
		case later != nil:
			d.absorb(later)
			*later = *d
		default:
			q.open[d.id], back = d, append(back, d)
		}
	}
	q.release(len(a.sent.debts) - len(back))
	a.sent, a.debts = nil, append(back, a.debts...)
}

// forgetLocalCopies lets the next outage start from the store's counters again,
// now that they hold what this node did.
func (q *Queue) forgetLocalCopies(a *account, settled []*debt) {
	for _, d := range settled {
		switch {
		case d.limit.Kind == algorithm.Concurrency && d.id.op != store.Block:
		case slices.ContainsFunc(a.debts, func(other *debt) bool { return d.sameCounter(other) && other.id.op == d.id.op }):
		case d.id.op == store.Block:
			q.config.Local.ForgetBlock(d.id.counter)
		case d.id.op == store.ChargeLate:
			q.config.Local.ForgetShare(d.id.counter)
		}
	}
}
