// Package tolerance lets a node admit some units before the shared store has heard
// of them, and reports those in the background, each once.
//
// The bound follows from two rules. For each counter, a node never admits more than its
// allowance before the store acknowledges it. And every acknowledgement carries the
// counter's current value. So real use exceeds the latest value that any node has seen by
// at most one allowance for each node.
package tolerance

import (
	"math"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// lateness is how long after its admission a unit may reach the store, and still
// refuse nobody by being late.
const lateness = time.Second

// A Split divides a limit's tolerance between the nodes of a fleet.
type Split struct {
	Nodes int64
	// Allowance is the units of a key that one node may have unacknowledged.
	Allowance int64

	// ceiling is the most use at which a node decides alone. It leaves room for every allowance.
	ceiling int64
	// A bucket or a log gives a unit back some time after the store heard of it,
	// which for a reported unit is too late. So the store is asked with margin more
	// capacity, which comes out of the tolerance.
	margin int64
	// alone is the limit that a node applies when it decides by itself, and asked is the one
	// that it sends to the store.
	alone, asked store.Limit
}

// NewSplit takes the tolerance as a share of the capacity.
func NewSplit(limit *store.Limit, share float64, nodes int64) *Split {
	const million = 1_000_000 // so that 29% of 100 is 29
	parts := int64(math.Round(share * million))
	units := limit.Capacity/million*parts + limit.Capacity%million*parts/million

	s := &Split{Nodes: nodes, alone: *limit, asked: *limit}
	switch limit.Kind {
	case algorithm.TokenBucket:
		s.margin = min((units+1)/2, limit.DrainedIn(lateness.Microseconds()))
	case algorithm.SlidingLog:
		s.margin, s.alone.Kind = (units+1)/2, algorithm.FixedWindow // a node sees only the total
	}
	s.Allowance = (units - s.margin) / nodes
	s.margin = min(s.margin, s.Allowance*nodes)
	s.ceiling = limit.Capacity - min(s.Allowance*nodes, limit.Capacity/2)
	s.asked.Capacity += s.margin
	return s
}
