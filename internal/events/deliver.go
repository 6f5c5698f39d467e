package events

import (
	"context"
	"errors"
	"time"

	"github.com/headgate/headgate"
)

const (
	mostInFlight = 16
	// eventLife is how long an event is tried.
	eventLife = 72 * time.Hour
	// An event is tried again after firstRetry, then twice that, up to lastRetry.
	firstRetry, lastRetry = time.Second, time.Minute
	// While the receiver or the store fails, one event is tried after each failingPause,
	// or after the receiver's Retry-After, up to mostPause.
	failingPause, mostPause = time.Second, 5 * time.Minute

	claimsName = "headgate:events"
	// claimLife outlasts an attempt. A node that dies in one holds the event up for this long.
	claimLife = 2 * postTimeout
	// deliveredGrace is how long past its window an event is known to be delivered.
	// Within that time every node that holds a copy has tried it.
	deliveredGrace = time.Hour
)

// An outcome is how one attempt ended.
type outcome struct {
	entry *entry
	// retry is when to try the event again, or 0 if it is finished with.
	retry time.Duration
	// pause is how long to leave the receiver or the store alone, or 0 if they are well.
	pause     time.Duration
	delivered bool
}

// keepDelivering returns when ctx has ended, and so has every attempt.
func (s *Sender) keepDelivering(ctx context.Context) {
	var (
		outcomes    = make(chan outcome, mostInFlight)
		inFlight    int
		allowed     = mostInFlight
		pausedUntil time.Time
		timer       = time.NewTimer(time.Hour)
	)
	defer timer.Stop()
	for ctx.Err() == nil {
		var e *entry
		next := time.Now().Add(time.Hour)
		if time.Now().Before(pausedUntil) {
			next = pausedUntil
		} else if inFlight < allowed {
			e, next = s.outbox.take()
		}
		if e != nil {
			inFlight++
			go func() { outcomes <- s.attempt(ctx, e) }()
			continue
		}
		timer.Reset(time.Until(next))
		select {
		case o := <-outcomes:
			inFlight--
			if s.conclude(o); o.pause > 0 {
				allowed, pausedUntil = 1, time.Now().Add(o.pause)
			} else if o.delivered {
				allowed = mostInFlight
			}
		case <-s.outbox.wake:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	for ; inFlight > 0; inFlight-- {
		s.conclude(<-outcomes)
	}
}

func (s *Sender) conclude(o outcome) {
	if o.retry > 0 {
		s.outbox.putBack(o.entry, o.retry)
	} else {
		s.outbox.remove(o.entry)
	}
}

// attempt posts an event, unless another node has done so or is doing so. The
// event's counter has one unit, which the node that is sending holds, and is
// blocked once the receiver has taken the event.
func (s *Sender) attempt(ctx context.Context, e *entry) outcome {
	if time.Since(e.created) > eventLife {
		s.expired.Add(1)
		s.faults.Error("an event is dropped, as the receiver has not taken it in three days", "id", e.id)
		return outcome{entry: e}
	}
	lasting := context.WithoutCancel(ctx)
	claim := s.limiter.Allow(lasting, s.claims, e.id)
	switch {
	case claim.Reason == headgate.Blocked:
		return outcome{entry: e}
	case claim.Reason == headgate.OverLimit:
		return outcome{entry: e, retry: firstRetry}
	case !claim.Allowed:
		return outcome{entry: e, retry: firstRetry, pause: failingPause}
	}

	// If either correction fails, the limiter writes it back.
	err := s.receiver.post(ctx, e.id, e.body)
	if err == nil {
		s.delivered.Add(1)
		_ = s.limiter.Block(lasting, s.claims, e.id, e.deliveredLife())
		return outcome{entry: e, delivered: true}
	}
	_ = s.limiter.Refund(lasting, s.claims, e.id, 1, claim.At)
	if ctx.Err() == nil {
		s.failures.Add(1)
		s.logFailure(e, err)
	}
	return e.failed(err)
}

// logFailure writes a line a minute, as a receiver may be down for days.
func (s *Sender) logFailure(e *entry, err error) {
	if last := s.failureLogged.Load(); (last == nil || time.Since(*last) >= time.Minute) && s.failureLogged.CompareAndSwap(last, new(time.Now())) {
		s.log.Warn("an event was not delivered, and will be tried again", "id", e.id, "error", err, "pending", s.Stats().Pending)
	}
}

func (e *entry) deliveredLife() time.Duration {
	if e.lockout {
		return deliveredGrace // nothing makes this event again
	}
	return min(max(time.Until(e.ends), 0)+deliveredGrace, 366*24*time.Hour)
}

func (e *entry) failed(err error) outcome {
	o := outcome{entry: e, retry: min(firstRetry<<min(e.attempts, 10), lastRetry), pause: failingPause}
	e.attempts++
	if answer, ok := errors.AsType[*statusError](err); ok && answer.blamesEvent() {
		o.pause = 0
	} else if ok {
		o.pause = min(max(answer.retryAfter, failingPause), mostPause)
	}
	return o
}
