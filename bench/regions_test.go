package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/redisstore"
)

// BenchmarkRegions runs docs/recipes/regions.md: three nodes at different distances
// from one Redis, whose keys arrive at random and use a tenth of their limit.
func BenchmarkRegions(b *testing.B) {
	const keys, perSecond, lasts = 20, 100, 5 * time.Second
	distances := []time.Duration{time.Millisecond, 30 * time.Millisecond, 100 * time.Millisecond}
	exact := headgate.TokenBucket("api", headgate.Per(10*perSecond, time.Second), 10*perSecond)
	for name, limit := range map[string]headgate.Limit{"exact": exact, "tolerant": exact.WithTolerance(0.05)} {
		b.Run(name, func(b *testing.B) {
			server := redistest.Start(b)
			var nodes []*headgate.Limiter
			for _, distance := range distances {
				shared, err := redisstore.Open("redis://"+redistest.StartLink(b, server.Addr, distance).Addr, redisstore.Options{})
				check(b, err)
				b.Cleanup(func() { shared.Close() })
				node := headgate.New(headgate.Config{Store: shared, Timeout: time.Second})
				b.Cleanup(func() { node.Close() })
				nodes = append(nodes, node)
			}
			for _, node := range nodes {
				store.SharedOf(node).AwaitJoined(b.Context())
			}
			latencies := make([][]time.Duration, len(nodes))
			var all sync.WaitGroup
			for i, node := range nodes {
				all.Go(func() {
					latencies[i] = arriveAtRandom(keys*perSecond/float64(len(nodes)), lasts, func() {
						if d := node.Allow(b.Context(), limit, keyOf(rand.IntN(keys))); !d.Allowed || d.Err != nil {
							b.Errorf("%+v", d)
						}
					})
				})
			}
			all.Wait()
			b.ReportMetric(0, "ns/op")
			for i, times := range latencies {
				calls := float64(len(times))
				b.ReportMetric(100*(1-float64(nodes[i].Stats().Tolerated)/calls), fmt.Sprint(distances[i], "-waits/100"))
				b.ReportMetric(times[len(times)/2].Seconds()*1e6, fmt.Sprint(distances[i], "-p50-us"))
				b.ReportMetric(times[len(times)*99/100].Seconds()*1e6, fmt.Sprint(distances[i], "-p99-us"))
			}
		})
	}
}

// arriveAtRandom starts calls as a Poisson process, and returns their times, sorted.
func arriveAtRandom(perSecond float64, lasts time.Duration, call func()) (times []time.Duration) {
	var (
		calls sync.WaitGroup
		mu    sync.Mutex
	)
	start := time.Now()
	for next := time.Duration(0); next < lasts; next += time.Duration(rand.ExpFloat64() / perSecond * float64(time.Second)) {
		time.Sleep(next - time.Since(start))
		calls.Go(func() {
			called := time.Now()
			call()
			took := time.Since(called)
			mu.Lock()
			defer mu.Unlock()
			times = append(times, took)
		})
	}
	calls.Wait()
	slices.Sort(times)
	return times
}
