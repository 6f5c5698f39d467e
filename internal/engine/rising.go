package engine

import (
	"context"
	"slices"
	"time"

	"github.com/headgate/headgate"
)

// A key's earlier lockouts are remembered as blocks on extra keys that are derived from
// it, called marks. Each lockout blocks the next mark, until forgive_after has passed
// since the lockout ended. Writing a block twice does no harm, so requests that are
// refused together, on any nodes, earn one lockout. A counter would count each of them.

// next returns the length of the lockout that the key earns now, and the mark that
// will remember it. If one is in force already, it returns what is left of that,
// and no mark. When the store does not answer, it goes by what this node last saw.
func (l lockout) next(ctx context.Context, limiter *headgate.Limiter) (length time.Duration, mark string) {
	rising := l.rule.Rising
	marks := rising.Marks(l.key)
	checks := make([]headgate.Check, len(marks))
	for i, mark := range marks {
		checks[i] = l.limit.For(mark).WithCost(0).WithMode(headgate.DryRun)
	}
	_, each := limiter.AllowAll(ctx, checks...)
	for i, d := range slices.Backward(each) {
		if d.Reason != headgate.Blocked {
			continue
		}
		if left := d.RetryAfter - rising.ForgiveAfter; left > 0 {
			// A shorter forgive_after, since the mark was made, must not lengthen the lockout.
			return min(left, rising.Lengths[i+1]), ""
		}
		return rising.Lengths[i+1], marks[min(i+1, len(marks)-1)]
	}
	return rising.Lengths[0], marks[0]
}
