// Package algorithm is the arithmetic of every limit, in exact integers. It
// reads no clock, takes no lock and does no I/O.
//
// Times are microseconds since the Unix epoch, and waits are microseconds.
// Each algorithm defines how many units of a counter are used at a time; a cost
// fits when used + cost <= capacity.
package algorithm

// Kind names an algorithm. The values are sent to the Redis script.
type Kind uint8

// The algorithms.
const (
	TokenBucket Kind = iota + 1
	LeakyBucket
	FixedWindow
	SlidingLog
	SlidingCounter
	Concurrency
)

var kindNames = [...]string{"", "token_bucket", "leaky_bucket", "fixed_window", "sliding_log", "sliding_counter", "concurrency"}

func (k Kind) String() string { return kindNames[k] }

// IsBucket reports whether use drains continuously.
func (k Kind) IsBucket() bool { return k == TokenBucket || k == LeakyBucket }

// Queues reports whether an admitted request must wait its turn.
func (k Kind) Queues() bool { return k == LeakyBucket }

// ListsCharges reports whether a counter lists its charges one by one.
func (k Kind) ListsCharges() bool { return k == SlidingLog || k == Concurrency }

// Debt saturates at these bounds, which keep every stored number exact in the
// doubles of Redis's Lua.
const (
	MaxUnits = 4_000_000_000_000_000
	MaxWait  = 200 * 366 * 24 * 3600 * 1_000_000
)

// Limit is the numbers of a valid limit.
type Limit struct {
	Kind     Kind
	Rate     int64 // units in each Period
	Period   int64 // for Concurrency, the lease
	Capacity int64
	Calendar *Calendar // replaces Period in a fixed window
	Soft     bool      // every cost fits, and what passes the capacity is debt
}

// NeverFits reports a cost that not even an unused counter has room for.
func (l *Limit) NeverFits(cost int64) bool { return cost > l.Capacity && !l.Soft }

// DrainTime is the least time in which units leave at the limit's rate.
func (l *Limit) DrainTime(units int64) int64 {
	return multiply(units, l.Period).waitAt(l.Rate)
}

// TighterThan reports which of two limits on one counter refuses first.
func (l *Limit) TighterThan(other *Limit) bool {
	if l.Soft != other.Soft {
		return other.Soft
	}
	return l.Capacity < other.Capacity || (l.Capacity == other.Capacity && l.Rate < other.Rate)
}
