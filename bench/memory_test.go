package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/headgate/headgate"
)

// plenty admits every call, and at 1,000 an hour keeps every key's state alive.
const plenty = 500_000_000

var (
	slowly = headgate.Per(1000, time.Hour)

	tokenBucket    = headgate.TokenBucket("bench", slowly, plenty)
	leakyBucket    = headgate.LeakyBucket("bench", slowly, plenty)
	fixedWindow    = headgate.FixedWindow("bench", headgate.Per(plenty, time.Hour))
	slidingCounter = headgate.SlidingCounter("bench", headgate.Per(plenty, time.Hour))
	slidingLog     = headgate.SlidingLog("bench", headgate.Per(10_000_000, 500*time.Millisecond))
)

// contender makes a limiter that lasts for one benchmark.
type contender struct {
	name string
	make func(b *testing.B) (allow func(key string) bool)
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// ours is not inlined: the compiler would then inline nothing into its closures,
// as it does into the peers' and into a user's code.
//
//go:noinline
func ours(limit headgate.Limit) contender {
	return contender{limit.Algorithm(), func(b *testing.B) func(string) bool {
		limiter := headgate.New(headgate.Config{})
		b.Cleanup(func() { limiter.Close() })
		return func(key string) bool { return limiter.Allow(context.Background(), limit, key).Allowed }
	}}
}

var inProcess = []contender{
	ours(tokenBucket),
	{"go-limiter", func(b *testing.B) func(string) bool {
		store, err := memorystore.New(&memorystore.Config{Tokens: plenty, Interval: time.Hour})
		check(b, err)
		b.Cleanup(func() { store.Close(context.Background()) })
		return func(key string) bool {
			_, _, _, ok, _ := store.Take(context.Background(), key)
			return ok
		}
	}},
	ours(leakyBucket),
	{"x-time-rate", func(*testing.B) func(string) bool {
		var limiters sync.Map
		return func(key string) bool {
			limiter, ok := limiters.Load(key)
			if !ok {
				limiter, _ = limiters.LoadOrStore(key, rate.NewLimiter(1000.0/3600, plenty))
			}
			return limiter.(*rate.Limiter).Allow()
		}
	}},
	ours(fixedWindow),
	{"throttled", func(b *testing.B) func(string) bool {
		store, err := memstore.NewCtx(0)
		check(b, err)
		limiter, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerHour(1000), MaxBurst: plenty})
		check(b, err)
		limiter.SetMaxCASAttemptsLimit(1 << 20)
		return func(key string) bool {
			limited, _, err := limiter.RateLimitCtx(context.Background(), key, 1)
			return !limited && err == nil
		}
	}},
	ours(slidingCounter),
	{"ulule", func(*testing.B) func(string) bool {
		return allowByUlule(ulule.New(ululememory.NewStore(), ulule.Rate{Limit: plenty, Period: time.Hour}))
	}},
	ours(slidingLog),
	// httprate decides only inside its middleware; these are that decision's steps, without the headers.
	{"httprate", func(*testing.B) func(string) bool {
		var mu sync.Mutex
		counter := httprate.NewLocalLimitCounter(time.Hour)
		return func(key string) bool {
			window := time.Now().UTC().Truncate(time.Hour)
			mu.Lock()
			defer mu.Unlock()
			current, previous, err := counter.Get(key, window, window.Add(-time.Hour))
			return err == nil && current+previous < plenty && counter.IncrementBy(key, window, 1) == nil
		}
	}},
}

func allowByUlule(limiter *ulule.Limiter) func(string) bool {
	return func(key string) bool {
		state, err := limiter.Get(context.Background(), key)
		return err == nil && !state.Reached
	}
}

const keyLength = len("customer-00000000")

func keyOf(i int) string { return fmt.Sprintf("customer-%08d", i) }

// keySet holds its keys in one string, so that picking one costs every
// contender the same single cache miss.
type keySet string

func newKeySet(n int) keySet {
	text := make([]byte, 0, n*keyLength)
	for i := range n {
		text = append(text, keyOf(i)...)
	}
	return keySet(text)
}

func (s keySet) size() int       { return len(s) / keyLength }
func (s keySet) at(i int) string { return string(s[i*keyLength:][:keyLength]) }
func (s keySet) random() string  { return s.at(rand.IntN(s.size())) }

// picker gives random keys to one goroutine, for less than math/rand would add
// to each decision.
type picker struct {
	keys        keySet
	size, state uint64
}

func (s keySet) picker() picker { return picker{s, uint64(s.size()), rand.Uint64()} }

func (p *picker) next() string {
	p.state = p.state*6364136223846793005 + 1442695040888963407
	return p.keys.at(int(p.state >> 32 * p.size >> 32))
}

// BenchmarkMemory decides random keys that were each seen before.
func BenchmarkMemory(b *testing.B) {
	for _, size := range []int{1, 10_000, 1_000_000} {
		keys := newKeySet(size)
		for _, c := range inProcess {
			b.Run(fmt.Sprintf("keys=%d/%s", size, c.name), func(b *testing.B) {
				allow := c.make(b)
				for i := range size {
					allow(keyOf(i))
				}
				b.Run("serial", func(b *testing.B) {
					b.ReportAllocs()
					picker := keys.picker()
					for range b.N {
						if !allow(picker.next()) {
							b.Fatal("refused")
						}
					}
				})
				b.Run("parallel", func(b *testing.B) {
					b.RunParallel(func(pb *testing.PB) {
						picker := keys.picker()
						for pb.Next() {
							if !allow(picker.next()) {
								b.Error("refused")
								return
							}
						}
					})
				})
			})
		}
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkHeap reports the heap for each key, the key included.
func BenchmarkHeap(b *testing.B) {
	measure := func(size int, c contender) {
		b.Run(fmt.Sprintf("keys=%d/%s", size, c.name), func(b *testing.B) {
			before := liveHeap()
			allow := c.make(b)
			for i := range size {
				allow(keyOf(i))
			}
			held := liveHeap() - before
			runtime.KeepAlive(allow)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(held/float64(size), "B/key")
			b.ReportMetric(held/(1<<20), "MiB")
		})
	}
	lasting := headgate.Per(1, time.Hour) // so that no key is swept before it is counted
	for _, c := range inProcess {
		switch c.name {
		case "token_bucket":
			c = ours(headgate.TokenBucket("bench", lasting, 10))
		case "leaky_bucket":
			c = ours(headgate.LeakyBucket("bench", lasting, 10))
		case "sliding_log":
			c = ours(headgate.SlidingLog("bench", lasting))
		}
		measure(1_000_000, c)
	}
	// Last, as a stopped timer can keep its table alive into the next measurement.
	measure(5_000_000, ours(headgate.TokenBucket("bench", lasting, 10)))
}
