package jwtclaims

import (
	"bytes"
	"cmp"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/logqueue"
)

const (
	urlPeriod  = 5 * time.Minute
	filePeriod = time.Second
	// Tokens that do not verify can bring a load forward: earlyBurst at once, and then one
	// every retryPeriod. A load that failed is also tried again after that long.
	earlyBurst  = 3
	retryPeriod = 10 * time.Second
	// longestWait is how long after a load began requests go on waiting for it.
	longestWait = 2 * time.Second
)

// Keys follows a [Source]. Requests set off its loads, so it has no goroutine of its
// own and needs no closing. A load that fails leaves the last keys in force.
type Keys struct {
	source  Source
	made    time.Time
	current atomic.Pointer[keySet]
	due     atomic.Int64 // when the next load is, as a time.Duration since made
	log     atomic.Pointer[slog.Logger]

	rejected [Results]atomic.Uint64

	mu              sync.Mutex
	loading         *load
	earlyPaidUntil  time.Time
	lastFailure     string
	loads, failures uint64
}

type load struct {
	began time.Time
	done  chan struct{}
}

// NewKeys returns Keys that have read nothing yet.
func NewKeys(source Source) *Keys { return &Keys{source: source, made: time.Now()} }

// Source is where the keys come from.
func (k *Keys) Source() Source { return k.source }

// Open reads keys that come from a file, and does nothing for a URL. It must come before any other use.
func (k *Keys) Open() error {
	if k.source.URL != "" {
		return nil
	}
	set, err := k.source.read()
	if err == nil {
		k.current.Store(set)
		k.schedule(time.Now(), filePeriod)
	}
	return err
}

// Start sends the log lines to log, in place of [slog.Default], and begins a load if one is due.
func (k *Keys) Start(log *slog.Logger) {
	k.log.Store(log)
	k.loadIfDue(time.Now())
}

// Expire makes a load due now.
func (k *Keys) Expire() { k.schedule(time.Now(), 0) }

func (k *Keys) period() time.Duration {
	if k.source.URL != "" {
		return urlPeriod
	}
	return filePeriod
}

func (k *Keys) schedule(from time.Time, after time.Duration) {
	k.due.Store(int64(from.Sub(k.made) + after))
}

func (k *Keys) overdue(now time.Time) time.Duration {
	return now.Sub(k.made) - time.Duration(k.due.Load())
}

// inForce returns the keys, or nil if none have loaded. It waits for a load only after
// a whole period without one, when a key that was since removed could still be here.
func (k *Keys) inForce(now time.Time) (keys *keySet, waited bool) {
	if overdue := k.overdue(now); overdue >= 0 {
		if l := k.loadIfDue(now); overdue > k.period() {
			waited = l.wait()
		}
	}
	return k.current.Load(), waited
}

func (k *Keys) loadIfDue(now time.Time) *load {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.loading == nil && k.overdue(now) >= 0 {
		k.begin(now)
	}
	return k.loading
}

// askEarly is for a token that the keys do not verify. It returns the keys after a
// load, if one is under way or may begin.
func (k *Keys) askEarly(now time.Time) (keys *keySet, waited bool) {
	k.mu.Lock()
	if k.loading == nil && k.earlyPaidUntil.Sub(now) <= (earlyBurst-1)*retryPeriod {
		k.earlyPaidUntil = now.Add(max(k.earlyPaidUntil.Sub(now), 0) + retryPeriod)
		k.begin(now)
	}
	l := k.loading
	k.mu.Unlock()
	waited = l.wait()
	return k.current.Load(), waited
}

func (l *load) wait() (waited bool) {
	if l == nil {
		return false
	}
	timer := time.NewTimer(time.Until(l.began.Add(longestWait)))
	defer timer.Stop()
	select {
	case <-l.done:
	case <-timer.C:
	}
	return true
}

// begin needs the lock.
func (k *Keys) begin(now time.Time) {
	l := &load{now, make(chan struct{})}
	k.loading = l
	k.schedule(now, k.period())
	go func() {
		defer close(l.done)
		k.finish(k.source.read())
	}()
}

// finish logs only what has changed since the load before.
func (k *Keys) finish(set *keySet, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	log, last, lastFailure := cmp.Or(k.log.Load(), logqueue.Default()), k.current.Load(), k.lastFailure
	k.loading, k.lastFailure = nil, ""
	k.loads++
	if err != nil {
		k.failures++
		k.schedule(time.Now(), min(retryPeriod, k.period()))
		if k.lastFailure = err.Error(); k.lastFailure != lastFailure {
			log.Error("the keys for JWTs did not load; any earlier ones stay in force", "keys", last.len(), "error", err)
		}
		return
	}
	changed := last == nil || !bytes.Equal(set.text, last.text)
	if changed {
		k.current.Store(set)
	}
	if changed || lastFailure != "" {
		log.Info("the keys for JWTs loaded", "keys", set.len())
	}
}

// Stats is what Keys has done so far.
type Stats struct {
	// Keys is how many are in force, and Failing whether the last load failed.
	Keys    int
	Failing bool
	// Loads includes Failures.
	Loads, Failures uint64
	// Rejected counts the tokens that did not verify.
	Rejected [Results]uint64
}

// Stats also begins a load if one is due, so that a node without traffic reports the present.
func (k *Keys) Stats() Stats {
	k.loadIfDue(time.Now())
	k.mu.Lock()
	defer k.mu.Unlock()
	s := Stats{Keys: k.current.Load().len(), Failing: k.lastFailure != "", Loads: k.loads, Failures: k.failures}
	for i := range s.Rejected {
		s.Rejected[i] = k.rejected[i].Load()
	}
	return s
}
