// Package events tells a receiver when a key reaches a share of its quota, and when
// a lockout starts. Events are posted as Standard Webhooks.
//
// A decision only leaves a note in a [Sender]'s inbox. In the background the note
// becomes an event, and waits in the outbox until the receiver has taken it. The
// store has two parts in that:
//
//   - A counter for each event lets one node send it at a time, and remembers that
//     it was delivered. So any number of nodes may hold the same event.
//   - A copy of each outbox is saved in record lists, and is taken over by another
//     node, or by the next run, if its owner stops.
//
// docs/events-format.md describes what is stored.
package events

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

// The types of event.
const (
	ThresholdReached = "quota.threshold_reached"
	LockoutStarted   = "lockout.started"
)

// Event is the body of a webhook.
type Event struct {
	ID        string    `json:"id"`
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Rule      string    `json:"rule"`
	// Key and SHA256 are as [rules.Rule.MeterKey] writes them.
	Key       string `json:"key"`
	SHA256    string `json:"sha256,omitempty"`
	Threshold string `json:"threshold,omitempty"`
	Used      int64  `json:"used,omitempty"`
	Limit     int64  `json:"limit"`
	// Window is the quota's or, for a lockout, the time that it lasts.
	Window Window `json:"window"`
	Shadow bool   `json:"shadow,omitempty"`
}

// Window is a first instant, and the one after the last.
type Window struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
}

// thresholdEvent has the same ID on every node. The limit's numbers are no part of
// it, so a change of plan does not repeat an event.
func thresholdEvent(u *engine.Usage, t rules.Threshold, now time.Time) Event {
	e := Event{
		ID:   newID(ThresholdReached, u.Rule.Name, u.Key, u.Window.Start, u.Window.End, t.Millionths),
		Type: ThresholdReached, Timestamp: toMillis(now), Rule: u.Rule.Name, Threshold: t.Text, Used: u.Used, Limit: u.Limit.Capacity(), Shadow: u.Shadow,
	}
	e.Key, e.SHA256 = u.Rule.MeterKey(u.Key)
	e.Window.Start, e.Window.End = engine.WindowIn(u.Limit, u.Window)
	return e
}

func lockoutEvent(l *engine.Lockout, started time.Time) Event {
	e := Event{
		ID:   newID(LockoutStarted, l.Rule.Name, l.Key, started.UnixMilli()),
		Type: LockoutStarted, Timestamp: toMillis(started), Rule: l.Rule.Name, Limit: l.Limit.Capacity(),
		Window: Window{toMillis(started), toMillis(started.Add(l.Length))},
	}
	e.Key, e.SHA256 = l.Rule.MeterKey(l.Key)
	return e
}

func toMillis(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

// newID is part of the stored format: nodes of different releases must agree on it.
func newID(kind, rule, key string, numbers ...int64) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %d %s", kind, rule, numbers, key))
	return "evt_" + hex.EncodeToString(sum[:16])
}
