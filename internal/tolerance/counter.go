package tolerance

import (
	"math"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// maxChanges bounds the windows of one counter that wait for the store.
const maxChanges = 8

// A counter is what the store has yet to acknowledge of one key's use of one limit.
// Its shard's lock guards it.
type counter struct {
	id      store.CounterID
	digest  string
	changes []change // oldest first, and never empty
	units   int64    // the sum of the charges among them
	sending bool     // the first change is in a report
	urgency urgency  // of the changes that are not
}

// A change is the charges, or the refunds, of one window.
type change struct {
	limit *store.Limit
	op    store.Op
	units int64
	at    int64 // of the last of them
	// The window. A bucket or a log has only one.
	start, end int64
}

func (c *counter) firstUnsent() int {
	if c.sending {
		return 1
	}
	return 0
}

// unsent finds the change that units of a given time can join.
func (c *counter) unsent(op store.Op, at int64) *change {
	for i := c.firstUnsent(); i < len(c.changes); i++ {
		if one := &c.changes[i]; one.op == op && at >= one.start && at < one.end {
			return one
		}
	}
	return nil
}

func (c *counter) add(limit *store.Limit, op store.Op, units, at int64) {
	if open := c.unsent(op, at); open != nil {
		open.limit, open.units, open.at = limit, min(open.units+units, algorithm.MaxUnits), max(open.at, at)
		return
	}
	next := change{limit, op, units, at, math.MinInt64, math.MaxInt64}
	if limit.Kind == algorithm.FixedWindow || limit.Kind == algorithm.SlidingCounter {
		next.start, next.end = limit.Window(at)
	}
	c.changes = append(c.changes, next)
}
