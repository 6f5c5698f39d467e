package filestore_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/filestore"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
)

var quiet = filestore.Options{Logger: slog.New(slog.DiscardHandler)}

func emptyStore(t testing.TB) headgate.Store {
	s, err := filestore.Open(t.TempDir(), quiet)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// restarting is a store that is closed and opened again before some calls.
type restarting struct {
	store.Kept
	t   testing.TB
	dir string
	// gap gives the number of calls until the next restart, from the number so far.
	gap func(calls int) int

	mu          sync.Mutex
	open        *filestore.Store
	calls, next int
}

// restartingStores restart after the first few calls, and then ever less often.
func restartingStores(t testing.TB) headgate.Store {
	return newRestarting(t, func(calls int) int { return 1 + calls })
}

func newRestarting(t testing.TB, gap func(calls int) int) *restarting {
	r := &restarting{t: t, dir: t.TempDir(), gap: gap, next: 1}
	r.restart(0)
	t.Cleanup(func() { must(t, r.open.Close()) })
	return r
}

func (r *restarting) restart(now int64) {
	must(r.t, r.open.Close())
	var err error
	r.open, err = filestore.Open(r.dir, quiet)
	must(r.t, err)
	r.Kept = r.open.Shared(store.Seal{}).(store.Kept)
	r.Kept.Attach(16<<20, func() time.Time { return time.UnixMicro(now) })
}

func (r *restarting) Shared(store.Seal) store.Shared { return r }
func (r *restarting) Attach(int64, func() time.Time) {}

func (r *restarting) Apply(ctx context.Context, request *store.Request) error {
	r.mu.Lock()
	if r.calls++; r.calls > r.next {
		r.next = r.calls + r.gap(r.calls)
		r.restart(request.Now)
	}
	defer r.mu.Unlock()
	return r.Kept.Apply(ctx, request)
}

func TestSuite(t *testing.T) {
	t.Parallel()
	storetest.Run(t, emptyStore)
}

func TestSuiteAcrossRestarts(t *testing.T) {
	t.Parallel()
	storetest.Run(t, restartingStores)
}

func TestAnswersAsMemoryDoes(t *testing.T) {
	t.Parallel()
	storetest.RunDifferential(t, newRestarting(t, func(int) int { return 1 << 30 }), 100)
}

func TestAnswersAsMemoryDoesAcrossRestarts(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	storetest.RunDifferential(t, newRestarting(t, func(int) int { return random.IntN(200) }), 60)
}

func TestHistoriesAreLinearizable(t *testing.T) {
	t.Parallel()
	for name, one := range map[string]headgate.Store{"running": emptyStore(t), "restarting": newRestarting(t, func(int) int { return 70 })} {
		t.Run(name, func(t *testing.T) { storetest.RunLinearizable(t, func(testing.TB) headgate.Store { return one }) })
	}
}

func TestRecords(t *testing.T) {
	t.Parallel()
	storetest.RunRecords(t, start(t, t.TempDir(), headgate.Config{}).store)
}
