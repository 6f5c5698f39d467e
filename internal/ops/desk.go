// Package ops is a node's part in operating a fleet. It applies operators' live
// changes, counts traffic and refusals, and shares both with the other nodes
// through the store's board.
//
// A decision never waits for it: changes are polled in the background and read
// from an immutable snapshot. docs/redis-format-operations.md describes what is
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
	reportEvery = 2 * time.Second
)

// A Desk serves one node. It is safe for concurrent use. The methods that a
// decision calls work on a nil Desk, and then do nothing.
type Desk struct {
	shared store.Shared // nil in memory, as board is
	board  store.Board
	digest func(key string) string
	self   Node
	clock  storeClock

	inForce atomic.Pointer[InForce] // nil while there is no change
	ledger  ledger
	audit   auditLog
	traffic traffic
	top     topKeys
	sources sync.Map // of func() Source

	lastWritten int64 // belongs to the goroutine that reports
}

// desks holds the one Desk of each open store, which counts as one node.
var desks sync.Map // store.Board to func() *Desk

// Of returns the Desk of the limiter's shared store, or nil if it has none. The
// first call for a store reads the changes in force, which takes up to a second
// if the store is stalled. The Desk works until the store is closed.
func Of(limiter *headgate.Limiter) *Desk {
	shared := store.SharedOf(limiter)
	if shared == nil {
		return nil
	}
	open, _ := desks.LoadOrStore(shared.Board(), sync.OnceValue(func() *Desk { return join(shared) }))
	return open.(func() *Desk)()
}

func join(shared store.Shared) *Desk {
	d := newDesk(shared.Digest)
	d.shared, d.board = shared, shared.Board()
	ctx, stop := context.WithCancel(context.Background())
	_ = d.Sync(ctx) // if it fails, the polling catches up
	go every(ctx, pollEvery, func() { _ = d.Sync(ctx) })
	go every(ctx, reportEvery, func() { d.report(ctx) })
	go every(ctx, pollEvery, d.sample)
	go func() {
		<-d.board.Closed()
		stop()
		d.ledger.stop()
		desks.Delete(d.board)
	}()
	return d
}

// Local returns a Desk for a node that has no shared store. It works until ctx ends.
func Local(ctx context.Context) *Desk {
	d := newDesk(localDigest)
	go every(ctx, pollEvery, d.sample)
	context.AfterFunc(ctx, d.ledger.stop)
	return d
}

func localDigest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return base64.RawURLEncoding.EncodeToString(sum[:16])
}

func newDesk(digest func(string) string) *Desk {
	d := &Desk{digest: digest}
	d.clock.set(time.Now().UnixMilli())
	host, _ := os.Hostname() // a node without a name still has its ID
	program, _ := os.Executable()
	d.self = Node{ID: strings.ToLower(rand.Text()[:10]), Host: host, Program: filepath.Base(program), Started: d.Now()}
	return d
}

// Shared reports whether changes reach other nodes.
func (d *Desk) Shared() bool { return d.board != nil }

// Now is the time by the store's clock, in whole milliseconds.
func (d *Desk) Now() time.Time { return time.UnixMilli(d.clock.now()).UTC() }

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
