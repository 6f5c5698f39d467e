package tables

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/watch"
)

const (
	// pollEvery is how often a URL's or a query's table looks whether it is due.
	pollEvery = 100 * time.Millisecond
	// leastGap lies between the starts of two loads, so calls for a refresh that come close together are merged.
	leastGap = time.Second
	// A failed load is tried again after leastGap, then twice that, up to one of these.
	mostBackoff, mostFirstBackoff = 30 * time.Second, 4 * time.Second
)

// A Follower keeps the tables of a policy up to date, with a goroutine for each,
// so that a slow source holds up no other. The zero value is ready for use.
type Follower struct {
	asked      atomic.Pointer[time.Time]
	fleetAsked atomic.Pointer[func() time.Time]

	mu      sync.Mutex
	tables  []*Table
	start   func(*Table) (stop func()) // nil until Start
	running map[*Table]func()
}

// Set replaces the tables that are followed.
func (f *Follower) Set(tables []*Table) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tables = tables
	f.reconcile()
}

// Start follows the tables until ctx ends, and logs their loads. It returns at once.
func (f *Follower) Start(ctx context.Context, log *slog.Logger) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, stop := range f.running {
		stop()
	}
	f.running = map[*Table]func(){}
	f.start = func(t *Table) func() {
		ctx, stop := context.WithCancel(ctx)
		go f.follow(ctx, t, log)
		return stop
	}
	f.reconcile()
}

func (f *Follower) reconcile() {
	for t, stop := range f.running {
		if !slices.Contains(f.tables, t) {
			stop()
			delete(f.running, t)
		}
	}
	for _, t := range f.tables {
		if f.start != nil && f.running[t] == nil {
			f.running[t] = f.start(t)
		}
	}
}

// Refresh has every table read its source again. A load that is under way may have
// missed the change, so another follows it.
func (f *Follower) Refresh() { f.asked.Store(new(time.Now())) }

// RefreshWithFleet has the tables also follow the fleet's calls for a refresh.
// lastAsked returns when this process last heard of one.
func (f *Follower) RefreshWithFleet(lastAsked func() time.Time) { f.fleetAsked.Store(&lastAsked) }

func (f *Follower) askedSince(since time.Time) bool {
	asked, fleetAsked := f.asked.Load(), f.fleetAsked.Load()
	return asked != nil && !asked.Before(since) || fleetAsked != nil && !(*fleetAsked)().Before(since)
}

func (f *Follower) follow(ctx context.Context, t *Table, log *slog.Logger) {
	interval := pollEvery
	if t.File != "" {
		interval = watch.Interval
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	previous := t.Status().stamp
	for ctx.Err() == nil {
		s := t.Status()
		due := f.isDue(t, s)
		if t.File != "" {
			// A file that is being written is left alone until two looks agree.
			now := stampOf(t.File)
			due, previous = now.equal(previous) && (due || !now.equal(s.stamp)), now
		}
		if due {
			_ = t.Load(ctx) // the status has the error
		}
		if ctx.Err() == nil {
			t.Log(ctx, log)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

func (f *Follower) isDue(t *Table, s *Status) bool {
	idle := time.Since(s.ended)
	switch {
	case time.Since(s.started) < leastGap:
		return false
	case s.started.IsZero(), f.askedSince(s.started), t.Refresh > 0 && idle >= t.Refresh:
		return true
	case s.Err == nil:
		return false
	case s.Rows == nil && idle >= mostFirstBackoff:
		return true
	}
	return idle >= min(leastGap<<min(s.failedInARow-1, 8), mostBackoff)
}
