package filestore

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/store"
)

// kept is the [store.Kept] behind a Store.
type kept struct {
	secret    secret
	directory *directory
	log       *slog.Logger
	health    *health
	records   *records
	// counters, totals and saver are set by the first Attach.
	counters *memory.Journaled
	totals   *totals
	saver    *saver

	mu       sync.Mutex
	batches  [][]byte     // as they were read, until Attach
	saved    []savedTotal // likewise
	maxBytes int64
	onClose  []func(context.Context)
	closed   bool
}

func newKept(directory *directory, found *contents, log *slog.Logger) *kept {
	k := &kept{secret: found.secret, directory: directory, log: log, health: newHealth(log), batches: found.batches, saved: found.totals}
	k.records = newRecords(found.records, func(ctx context.Context) error { return k.saver.flush(ctx) })
	return k
}

// Attach implements [store.Kept].
func (k *kept) Attach(maxBytes int64, clock func() time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.counters != nil {
		if maxBytes != k.maxBytes {
			k.log.Warn("this limiter's MaxMemory has no effect: the first limiter on the store has set it", "bytes", k.maxBytes)
		}
		return
	}
	started := time.Now()
	k.maxBytes, k.counters = maxBytes, memory.NewJournaled(maxBytes, clock)
	k.counters.Restore(rowsOf(k.batches))
	k.totals = newTotals(k.saved, maxBytes)
	k.batches, k.saved = nil, nil
	k.saver = newSaver(k)
	if k.closed {
		k.counters.Close()
		close(k.saver.stopped)
		return
	}
	k.saver.start()
	entries, _, evictions := k.counters.Stats()
	if evictions > 0 {
		k.log.Warn("the saved counters do not all fit the cap on memory, so the least used were forgotten", "evictions", evictions)
	}
	k.log.Info("the state is loaded", "keys", entries, "took", time.Since(started).Round(time.Millisecond))
}

// Apply implements [store.Shared], and never fails.
func (k *kept) Apply(_ context.Context, request *store.Request) error {
	// The limiter goes on using the IDs that the items came with.
	given := make([]store.CounterID, 0, 8)
	for i := range request.Items {
		item := &request.Items[i]
		var key digest
		if request.DigestKeys {
			key = parseDigest(item.Key)
		} else {
			key = k.secret.digest(item.Key)
		}
		given, item.ID = append(given, item.ID), key.under(item.Limit).CounterID()
	}
	now := request.Now
	if request.Clock == 0 {
		now = k.Now()
	}
	k.counters.Apply(&request.Group, now)
	for i, id := range given {
		request.Items[i].ID = id
	}
	return nil
}

// OnClose implements [store.Shared].
func (k *kept) OnClose(work func(context.Context)) {
	k.mu.Lock()
	closed := k.closed
	k.onClose = append(k.onClose, work)
	k.mu.Unlock()
	if closed {
		runBriefly(work)
	}
}

func runBriefly(work func(context.Context)) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	work(ctx)
}

func (k *kept) close() (err error) {
	k.mu.Lock()
	closed, onClose, saver := k.closed, k.onClose, k.saver
	k.closed = true
	k.mu.Unlock()
	if closed {
		return nil
	}
	for _, work := range onClose {
		runBriefly(work)
	}
	if saver != nil {
		err = saver.stop()
		k.counters.Close()
	}
	k.directory.unlock()
	return err
}

func (k *kept) Name() string                             { return "the state directory" }
func (k *kept) Stats() (entries, bytes, evictions int64) { return k.counters.Stats() }
func (k *kept) Digest(key string) string                 { return k.secret.digest(key).String() }
func (k *kept) Degraded() bool                           { return k.health.stats().Err != nil }
func (k *kept) Records() store.Records                   { return k.records }
func (k *kept) Totals() store.Totals                     { return k.totals }
func (k *kept) Now() int64                               { return time.Now().UnixMicro() }

// The store is a fleet of one node, at no distance.

func (k *kept) SpansKeys() bool  { return true }
func (k *kept) Nodes() int       { return 1 }
func (k *kept) KnowsFleet() bool { return true }

func (k *kept) AwaitJoined(context.Context) {}
func (k *kept) RoundTrip() time.Duration    { return 0 }
