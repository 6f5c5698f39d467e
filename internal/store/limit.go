package store

import (
	"cmp"
	"hash/maphash"
	"strconv"

	"github.com/headgate/headgate/internal/algorithm"
)

// Limit is a limit's numbers, and the identity of its counters.
type Limit struct {
	algorithm.Limit
	// Identity is equal for limits that share counters: it holds the name, the
	// algorithm and the period, but no rate or capacity. It is part of the
	// format stored in Redis.
	Identity string
	// Internal marks a limit that Headgate keeps for itself, and that refuses nobody.
	Internal bool
	salt     CounterID
	whole    *Limit // if this is a node's share
}

// CounterID stands for a limit's identity and a key within one process. It is
// a hash under secret seeds, so that nobody can choose keys that collide.
type CounterID struct{ Lo, Hi uint64 }

var keySeeds, limitSeeds = newSeeds(), newSeeds()

func newSeeds() [2]maphash.Seed { return [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()} }

// InternalName returns a name that no user's limit has, as it holds a character
// that their names may not.
func InternalName(name string) string { return "headgate#" + name }

// NewLimit names the numbers of a limit.
func NewLimit(name string, numbers algorithm.Limit) Limit {
	identity := name + " " + numbers.Kind.String()
	switch {
	case numbers.Calendar != nil:
		identity += " " + [...]string{"", "day", "week", "month"}[numbers.Calendar.Unit] + " " + numbers.Calendar.Zone.String()
	case numbers.Kind != algorithm.Concurrency:
		identity += " " + strconv.FormatInt(numbers.Period, 10)
	}
	salt := CounterID{maphash.String(limitSeeds[0], identity), maphash.String(limitSeeds[1], identity)}
	return Limit{Limit: numbers, Identity: identity, salt: salt}
}

// NewInternalLimit is NewLimit for one that is Internal.
func NewInternalLimit(name string, numbers algorithm.Limit) Limit {
	limit := NewLimit(name, numbers)
	limit.Internal = true
	return limit
}

// ShareOf returns what one of several nodes may admit alone, on the same counters.
func (l *Limit) ShareOf(nodes int64) Limit {
	share := *l
	share.Limit, share.whole = l.Share(nodes), l
	return share
}

// Whole is the limit that l is a share of, or l itself.
func (l *Limit) Whole() *Limit { return cmp.Or(l.whole, l) }

// Counter identifies the key's counter under this limit.
func (l *Limit) Counter(key string) CounterID {
	// Comparable takes half the time of String.
	return CounterID{maphash.Comparable(keySeeds[0], key) ^ l.salt.Lo, maphash.Comparable(keySeeds[1], key) ^ l.salt.Hi}
}
