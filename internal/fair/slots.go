package fair

import (
	"math"
	"time"
)

// Under a concurrency limit, the last few slots are reserved for tenants that hold fewer
// slots, relative to their weight, than the tenant that holds most. While reserved slots
// are in use, the larger tenants' new requests are refused. So their holdings shrink as
// their requests end, until all are equal. A running request never loses its slot.
const (
	// keptShare is one slot in twenty, so a tenant that is alone gets 95%.
	keptShare = 20
	// WantedFor is how long a limit of fewer slots keeps one, after a tenant needed it.
	WantedFor = 10 * time.Second
	// fading is how long the largest holding takes to be forgotten by a factor of e.
	fading = 2 * time.Second
	// leastHolding is below one slot at the highest weight.
	leastHolding = 1e-4
)

// Kept is how many of a limit's slots are kept. wanted reports that some tenant has lately needed one.
func Kept(slots int64, wanted bool) int64 {
	if wanted && slots > 1 {
		return max(slots/keptShare, 1)
	}
	return slots / keptShare
}

// IsSmall reports a limit that keeps a slot only while it is wanted.
func IsSmall(slots int64) bool { return slots < keptShare }

// Claim is how strong a claim a tenant has on the kept slots, from 0 to 1, for a
// request of that cost. Those that hold up to half of the largest holding may take them all.
func Claim(held, cost int64, weight, largest float64) float64 {
	if held == 0 {
		return 1
	}
	const rounding = 1e-4 // of a holding that has been through a block
	return min(max(2*(1-rounding-float64(held+cost)/weight/largest), 0), 1)
}

// Nodes tell each other the largest holding by storing it as the length of a block. Of two
// blocks a store keeps the one that ends later, so it keeps the maximum. The value decays
// as the block's time runs out.

// AsBlock is the length of the block that stands for a holding.
func AsBlock(holding float64) time.Duration {
	return time.Duration(float64(fading) * math.Log(max(holding/leastHolding, 1)))
}

// FromBlock is the holding that a block stands for, with so much time left.
func FromBlock(left time.Duration) float64 {
	return leastHolding * math.Exp(float64(left)/float64(fading))
}
