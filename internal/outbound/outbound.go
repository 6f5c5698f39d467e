// Package outbound holds what the HTTP and gRPC clients share when they pace
// calls to somebody else's service.
package outbound

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/headgate/headgate"
)

// defaultMaxPause keeps one absurd answer from stopping a fleet for good.
const defaultMaxPause = time.Hour

// Pause blocks the enforced checks for d, or for most (0 means an hour) if that is
// shorter. It does so even when ctx has ended, because the pause is for everybody.
func Pause(ctx context.Context, limiter *headgate.Limiter, checks []headgate.Check, d, most time.Duration) {
	if d = min(d, cmp.Or(most, defaultMaxPause)); d <= 0 {
		return
	}
	ctx = context.WithoutCancel(ctx)
	var blocks sync.WaitGroup
	for _, check := range checks {
		if check.Mode() == headgate.Enforce {
			// If the store is down, the other nodes learn it from refusals of their own.
			blocks.Go(func() { _ = limiter.Block(ctx, check.Limit(), check.Key(), d) })
		}
	}
	blocks.Wait() // side by side, a stalled store costs one timeout
}

// NoLimiter is the error of a client of that type whose Limiter was not set.
func NoLimiter(client string) error {
	return &headgate.InvalidError{Field: client + ".Limiter", Problem: "is required: make one with headgate.New"}
}
