package headgate_test

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

func TestMemoryStore(t *testing.T) {
	storetest.Run(t, func(testing.TB) headgate.Store { return nil })
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools empty at the second
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func useKeys(t *testing.T, limiter *headgate.Limiter, limit headgate.Limit, prefix string, n int) {
	ctx := t.Context()
	for i := range n {
		limiter.Allow(ctx, limit, prefix+strconv.Itoa(i))
	}
}

func TestAKeyTakesAtMost64BytesWhateverItsLength(t *testing.T) {
	const keys = 200_000
	limiter := newLimiter(t, headgate.Config{})
	before := liveHeap()
	useKeys(t, limiter, storetest.Limit("token_bucket", "a", 1, time.Hour), strings.Repeat("long", 50), keys)
	if each := (liveHeap() - before) / keys; each > 64 || limiter.Stats().Keys != keys {
		t.Errorf("%d bytes for each of %d keys", each, limiter.Stats().Keys)
	}
}

func TestIdleKeysGoAndTakeTheirMemory(t *testing.T) {
	for _, algorithm := range limits.Algorithms {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			limiter := newLimiter(t, headgate.Config{})
			before := liveHeap()
			useKeys(t, limiter, storetest.Limit(algorithm, "a", 1, time.Second), "", 50_000)
			busy := storetest.Limit(algorithm, "busy", 1, time.Minute)
			limiter.Allow(t.Context(), busy, "k")
			time.Sleep(5 * time.Second)
			if keys := limiter.Stats().Keys; keys != 1 || limiter.Allow(t.Context(), busy, "k").Allowed {
				t.Errorf("%s: %d keys; want the busy one alone", algorithm, keys)
			}
			time.Sleep(3 * time.Minute)
			if stats, kept := limiter.Stats(), liveHeap()-before; stats.Keys != 0 || stats.Bytes != 0 || kept > 100<<10 {
				t.Errorf("%s: %+v, and %d bytes of heap", algorithm, stats, kept)
			}
		})
	}
}

func TestALogGrowsOnlyWithItsEntries(t *testing.T) {
	before := liveHeap()
	limiter := newLimiter(t, headgate.Config{})
	useKeys(t, limiter, storetest.Limit("sliding_log", "a", 1_000_000, time.Minute), "", 100)
	if used := liveHeap() - before; used >= 1e6 {
		t.Errorf("100 keys take %d bytes", used)
	}
}

func TestEvictionForgivesTheLightestUsers(t *testing.T) {
	const maxMemory = 512 << 10
	for _, algorithm := range limits.Algorithms {
		before := liveHeap()
		limiter := newLimiter(t, headgate.Config{MaxMemory: maxMemory, Clock: new(storetest.Clock).Now})
		limit, slots := storetest.Limit(algorithm, "a", 5, time.Hour), headgate.Concurrency("slots", 100)
		limiter.AllowN(t.Context(), limit, "heavy", 5)
		if err := limiter.Block(t.Context(), limit, "blocked", time.Hour); err != nil {
			t.Fatal(err)
		}
		limiter.Reserve(t.Context(), slots.For("k"))
		useKeys(t, limiter, limit, "", 10*maxMemory/57)

		if limiter.Allow(t.Context(), limit, "heavy").Allowed || limiter.Allow(t.Context(), limit, "blocked").Allowed || limiter.Peek(t.Context(), slots, "k", 100).Allowed {
			t.Errorf("%s: a spent key, a block or a lease was forgotten", algorithm)
		}
		if stats, heap := limiter.Stats(), liveHeap()-before; stats.Evictions == 0 || stats.Bytes > maxMemory || heap > maxMemory*21/20 {
			t.Errorf("%s: %+v, and %d bytes of heap", algorithm, stats, heap)
		}
	}
}

func TestAFloodOfKeysSparesManyHeavyUsers(t *testing.T) {
	const maxMemory, heavy = 256 << 10, 250 // with the blocks, nearly a fifth of the entries
	limiter := newLimiter(t, headgate.Config{MaxMemory: maxMemory, Clock: new(storetest.Clock).Now})
	limit := storetest.Limit("fixed_window", "a", 5, time.Hour)
	for i := range heavy {
		limiter.AllowN(t.Context(), limit, "spent"+strconv.Itoa(i), 5)
		limiter.AllowN(t.Context(), limit, "blocked"+strconv.Itoa(i), 4)
		if err := limiter.Block(t.Context(), limit, "blocked"+strconv.Itoa(i), time.Hour); err != nil {
			t.Fatal(err)
		}
	}
	useKeys(t, limiter, limit, "", 200_000)
	forgiven := 0
	for i := range heavy {
		for _, kind := range []string{"spent", "blocked"} {
			if limiter.Peek(t.Context(), limit, kind+strconv.Itoa(i), 1).Allowed {
				forgiven++
			}
		}
	}
	// Eight independent samples are all heavy in one eviction of 800,000.
	if forgiven > 6 {
		t.Errorf("%d were forgiven", forgiven)
	}
}

func TestLogEntriesCountTowardsTheCap(t *testing.T) {
	clock := new(storetest.Clock)
	limiter := newLimiter(t, headgate.Config{MaxMemory: 256 << 10, Clock: clock.Now})
	for range 1000 {
		clock.Advance(time.Millisecond)
		useKeys(t, limiter, storetest.Limit("sliding_log", "a", 1e6, time.Hour), "", 50)
	}
	if stats := limiter.Stats(); stats.Bytes > 256<<10 || stats.Evictions == 0 {
		t.Errorf("%+v", stats)
	}
}

func TestLimitersLeaveNoGoroutines(t *testing.T) {
	before := runtime.NumGoroutine()
	for range 1000 {
		limiter := headgate.New(headgate.Config{})
		limiter.Allow(t.Context(), storetest.Limit("token_bucket", "a", 1, time.Second), "k")
		limiter.Close()
	}
	// A sweep of an earlier test's limiter may be passing.
	if after := runtime.NumGoroutine(); after > before+2 {
		t.Errorf("%d goroutines, from %d", after, before)
	}
}
