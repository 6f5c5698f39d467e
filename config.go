package headgate

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/store"
)

// Store keeps counters outside the process. Packages redisstore and pgstore share them
// between nodes, and package filestore keeps them across restarts. The interface is
// sealed: other modules cannot implement it.
type Store interface {
	Shared(store.Seal) store.Shared
}

// Config sets up a [Limiter]. Its zero value keeps counters in memory.
type Config struct {
	// Store shares counters between nodes, or keeps them across restarts. The
	// Limiter does not close it.
	Store Store

	// Clock replaces the store's own clock, for tests and for replaying logs.
	// It is called from the goroutines that call the Limiter, and from those
	// that renew the slots of a Concurrency limit or write back after an outage.
	Clock func() time.Time

	// Timeout bounds each call to Store; the default is 100 ms. A shorter one
	// makes a slow store count as a failed one sooner.
	Timeout time.Duration

	// OnFailure is the answer while Store fails; the default is FailLocal.
	OnFailure FailureMode

	// Nodes, at most 100,000, is the size of the fleet. A node that has no
	// Store, or cannot reach it, enforces each limit divided by Nodes. The
	// default is the number of nodes that Store last saw, or 1 without a Store.
	Nodes int

	// MaxMemory caps the counters held in this process, in bytes; the default
	// is 256 MiB, allocated as needed. At the cap the least used counters are
	// evicted, and their keys start again from 0. A cap under 64 KiB counts
	// as 64 KiB.
	MaxMemory int64

	// OnDecision is called after each Allow, AllowN, AllowAll and Reserve, and
	// after each attempt of Wait, but not for a peek. It gets the caller's
	// context and runs on the caller's goroutine, so it must be quick.
	OnDecision func(context.Context, Event)
}

func (c Config) withDefaults() Config {
	c.Timeout = cmp.Or(c.Timeout, 100*time.Millisecond)
	c.OnFailure = cmp.Or(c.OnFailure, FailLocal)
	c.MaxMemory = max(cmp.Or(c.MaxMemory, 256<<20), memory.MinBytes)
	return c
}

// Validate returns an [InvalidError] if a setting is out of bounds. A Limiter
// with such a Config refuses every call as [Invalid].
func (c Config) Validate() error {
	switch {
	case c.Store != nil && c.Store.Shared(store.Seal{}) == nil:
		return invalid("store", "must be one that was opened, or left out, not a nil or zero %T", c.Store)
	case c.Timeout < 0:
		return invalid("timeout", "must not be negative, not %v", c.Timeout)
	case c.MaxMemory < 0:
		return invalid("max_memory", "must not be negative, not %d", c.MaxMemory)
	}
	return cmp.Or(c.OnFailure.validate(), checkRange("nodes", int64(c.Nodes), 0, maxNodes))
}

// FailureMode is how a [Limiter] answers when its [Store] fails. The zero
// value leaves the choice to the default.
type FailureMode uint8

// The failure modes.
const (
	// FailLocal goes on limiting in memory. Each node admits what it last saw left
	// of a limit, divided by the number of nodes.
	FailLocal FailureMode = iota + 1
	// FailOpen admits every request that is not above the limit's capacity.
	// It acts as FailLocal while the node is overloaded, and for keys that a
	// full store has no room for.
	FailOpen
	// FailClosed refuses with [StoreDown].
	FailClosed
)

var failureModeNames = []string{"", "local", "allow", "deny"}

// String is "local", "allow" or "deny".
func (m FailureMode) String() string {
	if m.validate() != nil {
		return "invalid"
	}
	return failureModeNames[m]
}

// MarshalText writes what String returns.
func (m FailureMode) MarshalText() ([]byte, error) { return []byte(m.String()), m.validate() }

// UnmarshalText reads what String returns, in any letter case.
func (m *FailureMode) UnmarshalText(text []byte) error {
	i := slices.Index(failureModeNames, strings.ToLower(string(text)))
	if i < 0 {
		return invalid("on_failure", "must be local, allow or deny, not %q", text)
	}
	*m = FailureMode(i)
	return nil
}

func (m FailureMode) validate() error {
	if m > FailClosed {
		return invalid("on_failure", "must be FailLocal, FailOpen or FailClosed, not %d", uint8(m))
	}
	return nil
}
