package shed

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/store"
)

// maxFleetCapacity bounds FleetConfig.Capacity. Critical requests are counted
// against it, and so always fit.
const maxFleetCapacity = 1_000_000

// FleetConfig holds the settings of a [Fleet].
type FleetConfig struct {
	// Name identifies the fleet in the store: processes that use one name on one
	// store count their requests together. The default is "fleet".
	Name string
	// Capacity is how many requests the whole fleet can have in flight, up to
	// 1,000,000. It is required.
	Capacity int64
	// Reserved is the share of Capacity, from 0 to 1, that only critical requests
	// may use: 0.2 keeps a fifth for them. It is rounded to the nearest request.
	Reserved float64
	// Lease is how long the requests of a process that died are still counted. The
	// default is that of [headgate.Concurrency]; a shorter one is renewed more often.
	Lease time.Duration
	// Mode is Enforce by default.
	Mode Mode
}

// Validate returns a [headgate.InvalidError] for the first setting that is out of range.
func (c FleetConfig) Validate() error {
	switch {
	case c.Capacity < 1 || c.Capacity > maxFleetCapacity:
		return invalid("capacity", "must be from 1 to %d, not %d", maxFleetCapacity, c.Capacity)
	case !(c.Reserved >= 0 && c.Reserved <= 1):
		return invalid("reserved", "must be a share from 0 to 1, not %v", c.Reserved)
	}
	return cmp.Or(c.Mode.validate(), c.limit(unreservedCounter, c.Capacity).Validate())
}

// A fleet has two counters, named by these suffixes. With only one, critical
// requests would use up the others' share before touching their own.
const (
	totalCounter      = ":total"
	unreservedCounter = ":unreserved"
)

func (c FleetConfig) limit(counter string, slots int64) headgate.Limit {
	limit := headgate.Concurrency(cmp.Or(c.Name, "fleet")+counter, slots)
	if c.Lease != 0 {
		limit = limit.WithLease(c.Lease)
	}
	return limit
}

// A Fleet reserves a share of a fleet's capacity for critical requests. Any other
// request is shed when those like it fill the rest, or when the fleet as a whole
// is full. A critical request is counted and never shed.
//
// It acts at once, but makes no difference between Low, Normal and High: that is
// the job of a [Worker]. The counts are concurrency limits in the Limiter's store,
// so they cost a store call at each end of a request, follow the Limiter's failure
// mode, and are shared by every Fleet of the same name.
type Fleet struct {
	limiter *headgate.Limiter
	checks  atomic.Pointer[fleetChecks]
}

type fleetChecks struct {
	critical, others []headgate.Check
}

var errNoFleet = invalid("fleet", "must be made by shed.NewFleet, not be nil or zero")

// NewFleet returns a Fleet that counts in limiter's store.
func NewFleet(limiter *headgate.Limiter, config FleetConfig) (*Fleet, error) {
	if store.CheckLimiter(limiter) != nil {
		return nil, invalid("limiter", "is required: make one with headgate.New")
	}
	f := &Fleet{limiter: limiter}
	if err := f.Configure(config); err != nil {
		return nil, err
	}
	return f, nil
}

// Configure changes the settings. Requests in flight stay counted, unless the
// name changes. After an error the old settings remain.
func (f *Fleet) Configure(config FleetConfig) error {
	if f == nil || f.limiter == nil {
		return errNoFleet
	}
	if err := config.Validate(); err != nil {
		return err
	}
	if config.Mode == Off {
		f.checks.Store(&fleetChecks{})
		return nil
	}
	mode := headgate.Enforce
	if config.Mode == Shadow {
		mode = headgate.Shadow
	}
	reserved := int64(math.Round(float64(config.Capacity) * config.Reserved))
	f.checks.Store(&fleetChecks{
		// Not Force, which would take a slot even when the rest of a group is refused.
		critical: []headgate.Check{config.limit(totalCounter, maxFleetCapacity).For("").WithMode(headgate.Shadow)},
		others: []headgate.Check{
			config.limit(unreservedCounter, config.Capacity-reserved).For("").WithMode(mode),
			config.limit(totalCounter, config.Capacity).For("").WithMode(mode),
		},
	})
	return nil
}

// Checks returns the checks that Admit would make, at most two and none when the
// Fleet is Off, for a caller that adds them to a group of its own in
// [headgate.Limiter.Reserve]. A request that is not critical is shed (or in Shadow
// mode would be) when any of them does not fit. The slice must not be changed.
func (f *Fleet) Checks(priority Priority) []headgate.Check {
	if f == nil || f.limiter == nil {
		panic(errNoFleet)
	}
	checks := f.checks.Load()
	if priority >= Critical {
		return checks.critical
	}
	return checks.others
}

// Admit decides on one request. Call the ticket's Done when the request ends. If
// ctx ends before the store answers, the ticket is neither Allowed nor Shed.
func (f *Fleet) Admit(ctx context.Context, priority Priority) *Ticket {
	checks := f.Checks(priority)
	if len(checks) == 0 {
		return &Ticket{Allowed: true}
	}
	reservation, overall, each := f.limiter.Reserve(ctx, checks...)
	if overall.Reason == headgate.Canceled {
		return &Ticket{}
	}
	ticket := &Ticket{
		Allowed: overall.Allowed,
		Shed:    priority < Critical && slices.ContainsFunc(each, func(d headgate.Decision) bool { return !d.Allowed }),
		// A slot that cannot be given back now expires with its lease.
		release: func() { _ = reservation.Settle(ctx) },
	}
	if ticket.Shed {
		ticket.RetryAfter = minRetryAfter
	}
	return ticket
}
