package shed

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"
)

// WorkerConfig holds the settings of a [Worker].
type WorkerConfig struct {
	// Capacity is how many requests this process can have in flight. Utilization
	// is the number in flight divided by it. It is required, unless Utilization is set.
	Capacity int64
	// Utilization replaces that measure with the caller's own, from 0 (idle) to 1
	// (full), such as the use of a pool or of the CPU. It is called on the path of a
	// request, at most 100 times in a Ramp, so it must be quick; it must not call
	// the Worker.
	Utilization func() float64
	// Shedding grows while utilization is above ShedAbove (default 0.8) and shrinks
	// while it is below RecoverBelow (default: seven eighths of ShedAbove, so 0.7).
	// Between the two it holds still; a narrower band is more likely to flap.
	ShedAbove, RecoverBelow float64
	// Ramp sets the pace: at full utilization nothing is shed for a quarter of a
	// Ramp, and one Ramp later everything but critical requests is. The default is
	// two minutes. Keep it above 50 times the length of a usual request, or the
	// Worker acts again before it has seen the effect, and overshoots.
	Ramp time.Duration
	// ShedCritical lets the Worker go on to critical requests when shedding all
	// others was not enough.
	ShedCritical bool
	// Mode is Enforce by default. In Shadow mode the requests that would have been
	// shed are not counted as in flight, so that it predicts what Enforce would do.
	Mode Mode
	// Clock replaces time.Now.
	Clock func() time.Time
}

func (c WorkerConfig) withDefaults() WorkerConfig {
	c.ShedAbove = cmp.Or(c.ShedAbove, 0.8)
	c.RecoverBelow = cmp.Or(c.RecoverBelow, c.ShedAbove*7/8)
	c.Ramp = cmp.Or(c.Ramp, 2*time.Minute)
	if c.Clock == nil {
		c.Clock = time.Now
	}
	return c
}

// Validate returns a [headgate.InvalidError] for the first setting that is out of range.
func (c WorkerConfig) Validate() error {
	c = c.withDefaults()
	switch {
	case c.Capacity < 1 && c.Utilization == nil:
		return invalid("capacity", "must be at least 1, not %d", c.Capacity)
	case !(c.ShedAbove > 0 && c.ShedAbove < 1):
		return invalid("shed_above", "must be a share between 0 and 1, not %v", c.ShedAbove)
	case !(c.RecoverBelow > 0 && c.RecoverBelow < c.ShedAbove):
		return invalid("recover_below", "must be between 0 and shed_above (%v), not %v", c.ShedAbove, c.RecoverBelow)
	case c.Ramp < time.Millisecond:
		return invalid("ramp", "must be at least 1ms, not %v", c.Ramp)
	}
	return c.Mode.validate()
}

// A Worker's level counts the priorities that it sheds: at 1.25 it sheds all of
// Low and a quarter of Normal.
const (
	levelsPerRamp  = 3
	restingLevel   = -levelsPerRamp / 4.0 // below 0, so that a short spike sheds nothing
	samplesPerRamp = 100
)

// A Worker sheds load in one process. While utilization stays high it sheds a
// growing share of Low requests, then of Normal, then of High, and it lets them
// back in the opposite order. The further utilization is outside the band, the
// faster it moves.
//
// It is slow on purpose, and is no defense against a sudden spike: use a [Fleet]
// or a concurrency limit for that. It starts no goroutine and needs no closing.
type Worker struct {
	leave func() // w.release, bound once

	mu       sync.Mutex
	config   WorkerConfig
	level    float64
	draws    [4]uint64 // by rank
	inFlight int64
	lastSeen time.Time
	sampled  time.Duration // the length of the current sample so far
	busy     float64       // request-nanoseconds in it
}

var errNoWorker = invalid("worker", "must be made by shed.NewWorker, not be nil or zero")

func (w *Worker) made() bool { return w != nil && w.leave != nil }

// NewWorker returns a Worker that sheds nothing yet.
func NewWorker(config WorkerConfig) (*Worker, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	w := &Worker{config: config.withDefaults(), level: restingLevel}
	w.lastSeen, w.leave = w.config.Clock(), w.release
	return w, nil
}

// Configure changes the settings. Requests in flight stay counted and shedding
// goes on from where it is, except that Off ends it. After an error the old
// settings remain.
func (w *Worker) Configure(config WorkerConfig) error {
	if !w.made() {
		return errNoWorker
	}
	if err := config.Validate(); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advance()
	w.config = config.withDefaults()
	w.lastSeen = w.config.Clock()
	w.moveTo(w.level)
	return nil
}

// Admit decides on one request, without waiting. Call the ticket's Done when the
// request ends.
func (w *Worker) Admit(_ context.Context, priority Priority) *Ticket {
	if !w.made() {
		panic(errNoWorker)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advance()
	share := w.level - float64(priority.rank())
	if w.draw(priority) >= share {
		w.inFlight++
		return &Ticket{Allowed: true, release: w.leave}
	}
	soonestReturn := time.Duration((share - 1) / levelsPerRamp * float64(w.config.Ramp))
	return &Ticket{Allowed: w.config.Mode == Shadow, Shed: true, RetryAfter: max(soonestReturn, minRetryAfter)}
}

// Shedding returns the share of a priority's requests that is being shed, from 0 to 1.
func (w *Worker) Shedding(priority Priority) float64 {
	if !w.made() {
		panic(errNoWorker)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advance()
	return min(max(w.level-float64(priority.rank()), 0), 1)
}

func (w *Worker) release() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advance()
	w.inFlight--
}

// draw returns a number in [0, 1). Steps of the golden ratio spread more evenly
// than random numbers, and unlike "every nth" never fall in step with one client.
func (w *Worker) draw(priority Priority) float64 {
	const goldenStep = 0x9e3779b97f4a7c15
	w.draws[priority.rank()] += goldenStep
	return float64(w.draws[priority.rank()]>>11) / (1 << 53)
}

// advance accounts for the time since the last call, and moves the level when a
// sample is complete.
func (w *Worker) advance() {
	now := w.config.Clock()
	elapsed := max(now.Sub(w.lastSeen), 0)
	w.lastSeen = now
	w.sampled += elapsed
	w.busy += float64(w.inFlight) * float64(elapsed)
	if w.sampled < w.config.Ramp/samplesPerRamp {
		return
	}
	ramps := float64(w.sampled) / float64(w.config.Ramp)
	meanInFlight := w.busy / float64(w.sampled)
	w.sampled, w.busy = 0, 0

	var move float64
	if w.config.Utilization == nil {
		move = w.pressure(meanInFlight/float64(w.config.Capacity)) * ramps
	} else {
		// Cap the step, since one high reading after a quiet spell does not mean that the whole spell
		// was busy.
		move = min(w.pressure(w.config.Utilization())*ramps, 0.1)
	}
	w.moveTo(w.level + move*levelsPerRamp)
}

// pressure is the level's speed: 0 inside the band, 1 at full utilization, and -1
// as far below the band.
func (w *Worker) pressure(utilization float64) float64 {
	above, below := w.config.ShedAbove, w.config.RecoverBelow
	switch {
	case utilization > above:
		return math.Min((utilization-above)/(1-above), 1)
	case utilization < below:
		return math.Max((utilization-below)/min(1-above, below), -1)
	}
	return 0
}

func (w *Worker) moveTo(level float64) {
	top := float64(Critical.rank())
	switch {
	case w.config.Mode == Off:
		top = restingLevel
	case w.config.ShedCritical:
		top++
	}
	w.level = min(max(level, restingLevel), top)
}
