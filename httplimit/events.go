package httplimit

import (
	"context"

	"github.com/headgate/headgate/internal/events"
)

// WithEvents posts an event to url when a key reaches a share in a rule's notify,
// and when a lockout starts. Events are signed with secret as Standard Webhooks, and
// sent in the background until ctx ends or the limiter's store is closed. Closing
// the store saves those that are undelivered. See docs/events.md.
//
// It panics if url is not http or https, or if secret is not "whsec_" and at least 24 bytes in base64.
func WithEvents(ctx context.Context, url, secret string) PolicyOption {
	receiver, err := events.NewReceiver(url, secret)
	must("WithEvents", err)
	return func(s *policySettings) { s.engine.Notifier = events.StartUntil(ctx, s.engine.Limiter, receiver) }
}
