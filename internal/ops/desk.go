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
	"encoding/json"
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
	board  store.Board // nil in memory
	digest func(key string) string
	// degraded reports whether the store is failing.
	degraded func() bool
	self     Node
	clock    storeClock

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
	d := newDesk(shared.Board(), shared.Digest, shared.Degraded)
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
	d := newDesk(nil, localDigest, func() bool { return false })
	go every(ctx, pollEvery, d.sample)
	context.AfterFunc(ctx, d.ledger.stop)
	return d
}

func localDigest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return base64.RawURLEncoding.EncodeToString(sum[:16])
}

func newDesk(board store.Board, digest func(string) string, degraded func() bool) *Desk {
	d := &Desk{board: board, digest: digest, degraded: degraded}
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

// report tells the fleet what this node runs and has seen. What fails is sent
// the next time.
func (d *Desk) report(ctx context.Context) {
	d.lastWritten = max(d.lastWritten+1, d.clock.now())
	post := func(list store.List, life time.Duration, value any) bool {
		record := store.Record{Name: d.self.ID, Value: encode(value), Written: d.lastWritten, Expires: d.lastWritten + life.Milliseconds()}
		return d.board.Post(ctx, list, record) == nil
	}
	if !post(nodeList, nodeLife, d.describe(maxReportedRules)) {
		return
	}
	if history := d.traffic.history(d.Now(), maxReportedSeries); len(history.Rules) > 0 {
		post(trafficList, TrafficSteps*TrafficStep, history)
	}
	if top := d.ownTop(d.Now(), maxReportedKeys); len(top.Keys) > 0 {
		post(topList, topLife, top)
	}
	d.flushAudit(ctx)
}

// readOthers decodes the records that other nodes have posted to a list. It
// passes over one that it cannot read.
func readOthers[T any](ctx context.Context, d *Desk, list store.List) ([]T, error) {
	if d.board == nil {
		return nil, nil
	}
	page, err := d.board.Read(ctx, list, "")
	var values []T
	for _, record := range page.Records {
		var value T
		if record.Name != d.self.ID && json.Unmarshal([]byte(record.Value), &value) == nil {
			values = append(values, value)
		}
	}
	return values, err
}

func encode(value any) string {
	text, _ := json.Marshal(value) // the stored types hold nothing that can fail
	return string(text)
}
