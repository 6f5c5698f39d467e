package headgate_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
)

// remote is a shared store in memory, so that its faults can run on virtual time.
type remote struct {
	counters *memory.Store
	down     atomic.Bool
	lagNext  atomic.Bool // the next call's caller gives up, and the call arrives late
}

func newRemote(t *testing.T, nodes int) (*remote, *headgate.Limiter) {
	r := &remote{counters: memory.New(1<<20, nil)}
	limiter := headgate.New(headgate.Config{Store: r, Nodes: nodes})
	t.Cleanup(func() { limiter.Close(); r.counters.Close() })
	return r, limiter
}

type remoteShared struct {
	store.Shared
	r *remote
}

func (r *remote) Shared(store.Seal) store.Shared { return remoteShared{r: r} }
func (s remoteShared) SpansKeys() bool           { return true }

func (s remoteShared) Now() int64               { return time.Now().UnixMicro() }
func (s remoteShared) Digest(key string) string { return key }
func (s remoteShared) Degraded() bool           { return false }

func (s remoteShared) Apply(_ context.Context, request *store.Request) error {
	switch {
	case s.r.down.Load():
		return errors.New("connection refused")
	case s.r.lagNext.Swap(false):
		late := store.Group{Items: slices.Clone(request.Items), Results: slices.Clone(request.Results)}
		time.AfterFunc(request.Timeout/2, func() { s.r.counters.Apply(&late) })
		request.Outcome = func() store.Outcome { return store.Unknown }
		return store.ErrCanceled
	}
	s.r.counters.Apply(&request.Group)
	return nil
}

func TestASlotGrantedAfterItsCallerLeftIsFreed(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		r, limiter := newRemote(t, 1)
		limit := headgate.Concurrency("jobs", 1)
		r.lagNext.Store(true)
		if _, d, _ := limiter.Reserve(t.Context(), limit.For("")); d.Reason != headgate.Canceled {
			t.Fatalf("got %+v", d)
		}
		time.Sleep(time.Second)
		if d := limiter.Peek(t.Context(), limit, "", 1); !d.Allowed {
			t.Errorf("the slot is still held: %+v", d)
		}
	})
}

func TestWaitNoticesThatTheStoreIsBack(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		r, limiter := newRemote(t, 10)
		limit, start := headgate.TokenBucket("calls", headgate.Per(10, time.Hour), 10), time.Now()
		r.down.Store(true)
		limiter.Allow(t.Context(), limit, "") // all of this node's share
		time.AfterFunc(2500*time.Millisecond, func() { r.down.Store(false) })
		if err := limiter.Wait(t.Context(), limit.For("")); err != nil || time.Since(start) != 3*time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestAGroupReportsAnOutageWhateverItsModes(t *testing.T) {
	r, limiter := newRemote(t, 1)
	r.down.Store(true)
	limit := headgate.FixedWindow("a", headgate.Per(10, time.Hour))
	for _, mode := range []headgate.Mode{headgate.Force, headgate.Shadow, headgate.DryRun} {
		if overall, _ := limiter.AllowAll(t.Context(), limit.For("a").WithMode(mode), limit.For("b").WithMode(mode)); !overall.Allowed || !overall.Degraded() {
			t.Errorf("mode %d: %+v", mode, overall)
		}
	}
}
