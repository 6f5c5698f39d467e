// Package limits builds a limit from the name of its algorithm, for every front
// end that reads one from text.
package limits

import (
	"fmt"
	"strings"

	"github.com/headgate/headgate"
)

// Algorithms names the five rate algorithms.
var Algorithms = []string{"token_bucket", "leaky_bucket", "fixed_window", "sliding_log", "sliding_counter"}

// Build makes a limit of one of [Algorithms], and validates it. Only the token
// bucket reads burst, and only the leaky bucket queue.
func Build(algorithm, name string, rate headgate.Rate, burst, queue int64) (headgate.Limit, error) {
	var limit headgate.Limit
	switch algorithm {
	case "token_bucket":
		limit = headgate.TokenBucket(name, rate, burst)
	case "leaky_bucket":
		limit = headgate.LeakyBucket(name, rate, queue)
	case "fixed_window":
		limit = headgate.FixedWindow(name, rate)
	case "sliding_log":
		limit = headgate.SlidingLog(name, rate)
	case "sliding_counter":
		limit = headgate.SlidingCounter(name, rate)
	default:
		problem := fmt.Sprintf("must be one of %s, not %q", strings.Join(Algorithms, ", "), algorithm)
		return limit, &headgate.InvalidError{Field: "algorithm", Problem: problem}
	}
	return limit, limit.Validate()
}
