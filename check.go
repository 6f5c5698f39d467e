package headgate

import (
	"slices"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// Mode says when a [Check] is charged. Checks that are decided in one call, as by
// [Limiter.AllowAll], are a group. Only an Enforce check can cause its group to be
// refused.
type Mode uint8

// The modes.
const (
	// Enforce is charged when every Enforce check of the group fits.
	Enforce Mode = iota
	// Shadow is charged when it fits and the group is admitted.
	Shadow
	// DryRun is never charged.
	DryRun
	// Force is always charged, whether it fits or not.
	Force
)

var modeOps = [...]store.Op{Enforce: store.Enforce, Shadow: store.Shadow, DryRun: store.DryRun, Force: store.Force}

// op is the operation that a store runs for a valid mode.
func (m Mode) op() store.Op { return modeOps[m] }

// modeOf is the mode of an operation that decides.
func modeOf(op store.Op) Mode { return Mode(slices.Index(modeOps[:], op)) }

// Check asks for some units of one key's limit. Make one with [Limit.For].
type Check struct {
	limit Limit
	key   string
	cost  int64
	time  int64 // the longest delay, in microseconds
	mode  Mode
}

// For returns a check of the key, with a cost of 1, in mode [Enforce]. A key is any
// bytes, of any length; the empty key is valid too.
func (l Limit) For(key string) Check {
	return Check{limit: l, key: key, cost: 1, time: store.NoMaxDelay}
}

// WithCost sets the units asked for, from 0 to 10^15. A cost of 0 fits unless
// the key is in debt or blocked.
func (c Check) WithCost(cost int64) Check {
	c.cost = cost
	return c
}

// WithMaxDelay makes a [LeakyBucket] refuse the request, and charge nothing, if it would
// have to wait for longer than d. In [Limiter.Wait], d bounds the whole wait, for any kind
// of limit.
func (c Check) WithMaxDelay(d time.Duration) Check {
	c.time = min(max(d.Microseconds(), 0), store.NoMaxDelay)
	return c
}

// WithMode sets when the check is charged.
func (c Check) WithMode(mode Mode) Check {
	c.mode = mode
	return c
}

// Limit is the limit that the check is under.
func (c Check) Limit() Limit { return c.limit }

// Key is the key that the check is for.
func (c Check) Key() string { return c.key }

// Cost is the units that the check asks for.
func (c Check) Cost() int64 { return c.cost }

// Mode is when the check is charged.
func (c Check) Mode() Mode { return c.mode }

// validate checks the bounds. leased says that the caller will free any slots that it takes.
func (c *Check) validate(leased bool) error {
	if err := c.limit.Validate(); err != nil {
		return err
	}
	switch {
	case c.cost < 0 || c.cost > maxUnits:
		return checkRange("cost", c.cost, 0, maxUnits)
	case c.mode > Force:
		return invalid("mode", "must be Enforce, Shadow, DryRun or Force, not %d", c.mode)
	case c.limit.def.kind == algorithm.Concurrency && !leased && c.mode != DryRun:
		return invalid("limit", "%s limits concurrency, so its slots are taken with Reserve and freed with Settle", c.limit.def.name)
	}
	return nil
}

// item converts a valid check to the form that a store takes.
func (c *Check) item() store.Item {
	whole := &c.limit.def.whole
	return store.Item{Limit: whole, Key: c.key, ID: whole.Counter(c.key), Op: c.mode.op(), Cost: c.cost, Time: c.time}
}
