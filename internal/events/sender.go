package events

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/logthrottle"
	"github.com/headgate/headgate/internal/store"
)

// closeTimeout is how long a Sender that is closing goes on delivering, and then how long it may take to save the rest.
const closeTimeout = 2 * time.Second

// A Sender is an [engine.Notifier] that delivers events. It is safe for concurrent use.
type Sender struct {
	limiter     *headgate.Limiter
	receiver    *Receiver
	log, faults *slog.Logger // the second is throttled
	// claims has a counter for each event: see [Sender.attempt].
	claims headgate.Limit

	inbox  inbox
	outbox outbox
	saver  *saver // nil if the limiter has no store

	delivered, failures, noRoom, expired atomic.Int64
	failureLogged                        atomic.Pointer[time.Time]

	// Close stops the Sender, and returns when what is undelivered has been saved. It may be called again.
	Close func()
}

// Stats are a Sender's figures.
type Stats struct {
	// Delivered counts events, and Failures the attempts that the receiver did not take.
	Delivered, Failures int64
	// NoRoom and Expired count what was dropped.
	NoRoom, Expired int64
	// Pending is how many events wait, and Oldest how long the first of them has.
	Pending int
	Oldest  time.Duration
}

// Start returns a Sender that works until it is closed, or the limiter's store is.
func Start(limiter *headgate.Limiter, receiver *Receiver, log *slog.Logger) *Sender {
	s := &Sender{limiter: limiter, receiver: receiver, log: log, faults: logthrottle.New(log)}
	s.claims = s.wholeLimit(headgate.TokenBucket(claimsName, headgate.Per(1, claimLife), 1))
	s.inbox.init()
	s.outbox.init()
	shared := store.SharedOf(limiter)
	if kept := store.KeptOf(limiter); kept != nil {
		shared = kept
	}

	running, stop := context.WithCancel(context.Background())
	delivering, stopDelivering := context.WithCancel(context.Background())
	var background, deliveries sync.WaitGroup
	background.Go(func() { s.keepReadingInbox(running) })
	deliveries.Go(func() { s.keepDelivering(delivering) })
	if shared != nil {
		s.saver = newSaver(s, shared)
		background.Go(func() { s.saver.run(running) })
	}
	s.Close = sync.OnceFunc(func() {
		stop()
		background.Wait()
		s.readInbox()
		for end := time.Now().Add(closeTimeout); s.outbox.isBusy() && time.Now().Before(end); {
			time.Sleep(10 * time.Millisecond)
		}
		stopDelivering()
		deliveries.Wait()
		s.saveTheRest()
	})
	if shared != nil {
		shared.OnClose(func(context.Context) { s.Close() })
	}
	return s
}

// StartUntil is Start for a Go program, whose Sender is also closed when ctx ends.
func StartUntil(ctx context.Context, limiter *headgate.Limiter, receiver *Receiver) *Sender {
	s := Start(limiter, receiver, logqueue.Default())
	context.AfterFunc(ctx, s.Close)
	return s
}

// wholeLimit keeps one of the Sender's own limits from being divided between nodes,
// whether for want of a store or in an outage.
func (s *Sender) wholeLimit(limit headgate.Limit) headgate.Limit {
	if store.SharedOf(s.limiter) == nil && s.limiter.Stats().Nodes > 1 {
		return limit.PerNode()
	}
	return limit.WithFailureMode(headgate.FailClosed)
}

func (s *Sender) saveTheRest() {
	pending := s.Stats().Pending
	if s.saver == nil {
		if pending > 0 {
			s.log.Warn("stopping with undelivered events and no store to keep them in, so they are lost", "count", pending)
		}
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if err := s.saver.save(ctx, true); err != nil && pending > 0 {
		s.log.Warn("stopping with undelivered events, of which those that the store does not have yet are lost", "count", pending, "error", err)
	} else if pending > 0 {
		s.log.Info("undelivered events are left in the store, for another node or the next run", "count", pending)
	}
}

// Stats returns the figures of the moment.
func (s *Sender) Stats() Stats {
	stats := Stats{Delivered: s.delivered.Load(), Failures: s.failures.Load(), NoRoom: s.noRoom.Load(), Expired: s.expired.Load()}
	stats.Pending, stats.Oldest = s.outbox.backlog()
	return stats
}

// signal wakes the reader of a channel that has room for one.
func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
