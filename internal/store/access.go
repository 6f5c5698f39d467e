package store

import (
	"errors"
	"time"
)

// Access is what Headgate's own packages may reach in a *headgate.Limiter beyond
// its exported API. The Limiter embeds one, which makes it a [Limiter].
type Access struct {
	shared  Shared
	kept    Kept
	timeout time.Duration
	options Options
}

// NewAccess takes a nil shared for a limiter whose counters are local, and a nil
// kept for one that forgets them.
func NewAccess(shared Shared, kept Kept, timeout time.Duration) Access {
	return Access{shared: shared, kept: kept, timeout: timeout}
}

func (a *Access) storeAccess() *Access { return a }

// Limiter is a *headgate.Limiter, which this package cannot import.
type Limiter interface{ storeAccess() *Access }

// SharedOf returns the limiter's shared store, or nil if it has none.
func SharedOf(limiter Limiter) Shared { return limiter.storeAccess().shared }

// TimeoutOf returns how long the limiter waits for its shared store.
func TimeoutOf(limiter Limiter) time.Duration { return limiter.storeAccess().timeout }

// Options change how a limiter calls its shared store.
type Options struct {
	// GiveUp, unless zero, is when calls stop waiting and take the failure mode,
	// if that is before their own timeout. Several calls can so share one timeout.
	// Giving up early does not count against the store.
	GiveUp time.Time
	// DigestKeys says that the key of a call on one counter was made by [Shared.Digest].
	DigestKeys bool
	// LocalOnly sends every call to this node's share, as the failure mode local does.
	LocalOnly bool
	// LargeGroups lifts the bound on the checks of a group. The caller has its own.
	LargeGroups bool
}

// MaxItems is the most items that a shared store takes in one atomic call.
const MaxItems = 255

// OptionsOf returns the options that the limiter was given by [WithOptions].
func OptionsOf(limiter Limiter) *Options { return &limiter.storeAccess().options }

// WithOptions returns a limiter that has the same counters and queues, and other
// options. A reservation that it makes is settled without them.
func WithOptions[L any, P interface {
	*L
	Limiter
}](limiter P, options Options) P {
	copied := P(new(*limiter))
	copied.storeAccess().options = options
	return copied
}

// CheckLimiter returns an error for a limiter that headgate.New did not make.
func CheckLimiter[L any, P interface {
	*L
	Limiter
}](limiter P) error {
	if limiter == nil || *limiter.storeAccess() == (Access{}) {
		return errors.New("the limiter is nil or empty: make one with headgate.New")
	}
	return nil
}

// Figures is what Headgate's own packages may read in a headgate.Decision beyond its
// exported fields. The Decision embeds one.
type Figures struct {
	nextUnit, used int64
	window         Window
}

// FiguresOf takes them from a result.
func FiguresOf(r *Result) Figures { return Figures{r.NextUnit, r.Used, r.Window} }

// FiguresOfUse is for a decision that was made without a [Result].
func FiguresOfUse(used int64) Figures { return Figures{used: used} }

// UsedOf returns the units in use.
func UsedOf(f Figures) int64 { return f.used }

// WindowOf returns the fixed window that a decision counted in. Limiter.Allow and
// AllowN may leave it out.
func WindowOf[D interface{ storeFigures() Figures }](decision D) Window {
	return decision.storeFigures().window
}

func (f Figures) storeFigures() Figures { return f }

// NextUnitOf returns how long it is until the Remaining of a decision that fits
// rises, or 0 if nothing is used. Limiter.Allow and AllowN may leave it out.
func NextUnitOf(decision interface{ storeFigures() Figures }) time.Duration {
	return time.Duration(decision.storeFigures().nextUnit) * time.Microsecond
}
