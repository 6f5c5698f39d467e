// Package ops is a node's part in operating a fleet. It applies operators' live
// changes, counts traffic and refusals, and shares both with the other nodes
// through the store's record lists.
//
// A decision never waits for it: changes are polled in the background and read
// without a lock. docs/redis-format-operations.md describes what is
// stored.
package ops

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/store"
)

const (
	pollEvery   = 500 * time.Millisecond
	joinTimeout = 2 * time.Second
	reportEvery = 2 * time.Second
)

// An Agent serves one node. It is safe for concurrent use. The methods that a
// decision calls work on a nil Agent, and then do nothing.
type Agent struct {
	shared  store.Shared // nil in memory, as records is
	records store.Records
	digest  func(key string) string
	self    Node
	clock   storeClock

	snapshot atomic.Pointer[Snapshot] // nil while there is no change
	changes  changeSet
	audit    auditLog
	traffic  traffic
	top      topKeys
	seen     lastSeen
	sources  sync.Map // weak pointer to func() (Source, bool)

	reports      reports
	refreshAsked atomic.Pointer[time.Time]
}

// agents holds the one Agent of each open store, which counts as one node.
var agents sync.Map // store.Records to func() *Agent

// Of returns the Agent of the limiter's store, or nil if it has none. The
// first call for a store reads the changes in force, which takes up to a second
// if the store is stalled. The Agent works until the store is closed.
func Of(limiter *headgate.Limiter) *Agent {
	shared := store.SharedOf(limiter)
	if kept := store.KeptOf(limiter); kept != nil {
		shared = kept
	} else if shared == nil {
		return nil
	}
	open, _ := agents.LoadOrStore(shared.Records(), sync.OnceValue(func() *Agent { return join(shared) }))
	return open.(func() *Agent)()
}

func join(shared store.Shared) *Agent {
	a := newAgent(shared.Digest)
	a.shared, a.records = shared, shared.Records()
	ctx, stop := context.WithCancel(context.Background())
	if a.Sync(ctx) == nil { // if it fails, the polling catches up
		joining, cancel := context.WithTimeout(ctx, joinTimeout)
		shared.AwaitJoined(joining) // so that no node takes too large a share if an outage begins now
		cancel()
	}
	go every(ctx, pollEvery, func() { _ = a.Sync(ctx) })
	if !a.Kept() {
		go a.keepReporting(ctx)
	}
	go every(ctx, pollEvery, a.sample)
	shared.OnClose(func(ctx context.Context) {
		stop()
		if a.Kept() {
			_ = a.FlushAudit(ctx) // the store reports what it cannot save
		} else {
			a.leave(ctx)
		}
		a.changes.stop()
		agents.Delete(a.records)
	})
	return a
}

// Local returns an Agent for a node that has no shared store. It works until ctx ends.
func Local(ctx context.Context) *Agent {
	a := newAgent(localDigest)
	go every(ctx, pollEvery, a.sample)
	context.AfterFunc(ctx, a.changes.stop)
	return a
}

func localDigest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return base64.RawURLEncoding.EncodeToString(sum[:16])
}

func newAgent(digest func(string) string) *Agent {
	a := &Agent{
		digest:  digest,
		changes: changeSet{entries: map[string]*entry{}, unstored: map[string]*entry{}, byID: map[idAndKind]*Change{}},
		seen:    lastSeen{nodes: map[string]Node{}, left: map[string]time.Time{}},
		reports: reports{soon: make(chan struct{}, 1)},
	}
	a.clock.set(time.Now().UnixMilli())
	host, _ := os.Hostname() // a node without a name still has its ID
	program, _ := os.Executable()
	a.self = Node{ID: strings.ToLower(rand.Text()[:10]), Host: host, Program: filepath.Base(program), Started: a.Now(), Features: []string{addressBlocks}}
	return a
}

// Shared reports whether changes go to a store, and so reach other nodes or this one's next run.
func (a *Agent) Shared() bool { return a.records != nil }

// Kept reports whether the store is this node's alone. Such a node stores its changes
// and the audit, and sends no reports, as nobody would read them.
func (a *Agent) Kept() bool {
	_, kept := a.shared.(store.Kept)
	return kept
}

// KeptReach says whether a Kept node's store is saving.
func (a *Agent) KeptReach() Reach {
	if a.shared.Degraded() {
		return Unsaved
	}
	return Saved
}

// StoreName is what messages call the store, or empty if there is none.
func (a *Agent) StoreName() string {
	if a.shared == nil {
		return ""
	}
	return a.shared.Name()
}

// Now is the time by the store's clock, in whole milliseconds.
func (a *Agent) Now() time.Time { return time.UnixMilli(a.clock.now()).UTC() }

func every(ctx context.Context, interval time.Duration, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			work()
		case <-ctx.Done():
			return
		}
	}
}

// storeClock follows the store's clock from its last reading, so that nodes
// agree on when a change ends, and it ends during an outage too.
type storeClock struct{ last atomic.Pointer[clockReading] }

type clockReading struct {
	store int64
	local time.Time
}

func (c *storeClock) set(now int64) { c.last.Store(&clockReading{now, time.Now()}) }

func (c *storeClock) now() int64 {
	last := c.last.Load()
	return last.store + time.Since(last.local).Milliseconds()
}
