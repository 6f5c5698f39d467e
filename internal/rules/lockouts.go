package rules

import (
	"strconv"
	"time"

	"github.com/headgate/headgate/internal/yamlfile"
)

const (
	maxLockoutLengths   = 8
	defaultForgiveAfter = 24 * time.Hour
)

// RisingLockouts is a block_for with several lengths.
type RisingLockouts struct {
	// Lengths has one for a key's first lockout, its second, and so on. The last one repeats.
	Lengths []time.Duration
	// ForgiveAfter is the time from a lockout's end after which the key starts over.
	ForgiveAfter time.Duration
}

func (r *Rule) parseLockouts(o yamlfile.Object) {
	list, forgive := o.Get("block_for"), o.Get("forgive_after")
	if list.Len() > maxLockoutLengths {
		list.Rejectf("may have at most %d lengths, found %s", maxLockoutLengths, list.Count())
		return
	}
	var lengths []time.Duration
	for item := range list.SomeItems() {
		length := readDuration(item, 0)
		if n := len(lengths); n > 0 && length > 0 && length < lengths[n-1] {
			item.Reject("must be at least as long as the one before it")
		}
		lengths = append(lengths, length)
	}
	if len(lengths) > 0 {
		r.BlockFor = lengths[0]
	}
	if len(lengths) > 1 {
		r.Rising = &RisingLockouts{lengths, readDuration(forgive, defaultForgiveAfter)}
	} else if forgive.Present() {
		forgive.Failf("has no effect unless block_for is a list of lengths, such as [15m, 1h, 1d]")
	}
}

// Marks returns the keys, derived from key, that remember its lockouts. The first is
// blocked once the key has had one lockout, the second once it has had two, and so on.
func (l *RisingLockouts) Marks(key string) (twins []string) {
	for n := 1; l != nil && n < len(l.Lengths); n++ {
		twins = append(twins, markLockout+strconv.Itoa(n)+key)
	}
	return twins
}
