package bench

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/redisstore"
)

var busyBucket = headgate.TokenBucket("bench", headgate.Per(1000, time.Second), plenty)

// deployment is the servers that every contender of a benchmark uses in turn.
type deployment struct {
	url     string
	servers []*redistest.Server
	client  func() redis.UniversalClient
}

func oneServer(b *testing.B) deployment {
	server := redistest.Start(b)
	return deployment{server.URL(), []*redistest.Server{server}, func() redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: server.Addr})
	}}
}

func (d deployment) limiter(b *testing.B) *headgate.Limiter {
	store, err := redisstore.Open(d.url, redisstore.Options{})
	check(b, err)
	limiter := headgate.New(headgate.Config{Store: store})
	b.Cleanup(func() {
		limiter.Close()
		store.Close()
	})
	return limiter
}

func (d deployment) ours(limit headgate.Limit) contender {
	return contender{limit.Algorithm(), func(b *testing.B) func(string) bool {
		limiter := d.limiter(b)
		return func(key string) bool {
			decision := limiter.Allow(context.Background(), limit, key)
			return decision.Allowed && decision.Err == nil
		}
	}}
}

func (d deployment) tolerant() contender {
	c := d.ours(busyBucket.WithTolerance(0.05))
	c.name = "tolerant"
	return c
}

func (d deployment) redisRate() contender {
	return contender{"redis_rate", func(b *testing.B) func(string) bool {
		client := d.client()
		b.Cleanup(func() { client.Close() })
		limiter := redis_rate.NewLimiter(client)
		return func(key string) bool {
			result, err := limiter.Allow(context.Background(), key, redis_rate.Limit{Rate: 1000, Period: time.Second, Burst: plenty})
			return err == nil && result.Allowed == 1
		}
	}}
}

func (d deployment) ulule() contender {
	return contender{"ulule", func(b *testing.B) func(string) bool {
		client := d.client()
		b.Cleanup(func() { client.Close() })
		store, err := ululeredis.NewStore(client)
		check(b, err)
		return allowByUlule(ulule.New(store, ulule.Rate{Limit: plenty, Period: time.Hour}))
	}}
}

// total adds up the servers' INFO fields that match a pattern.
func (d deployment) total(section, pattern string) (sum float64) {
	field := regexp.MustCompile(`(?m)^` + pattern + `([\d.]+)`)
	for _, server := range d.servers {
		for _, found := range field.FindAllStringSubmatch(server.Do("info", section).(string), -1) {
			value, _ := strconv.ParseFloat(found[1], 64)
			sum += value
		}
	}
	return sum
}

func (d deployment) cpuSeconds() float64 { return d.total("cpu", `used_cpu_(?:sys|user):`) }

func (d deployment) reads() float64 { return d.total("stats", "total_reads_processed:") }

// race runs each contender with several callers, on empty servers. A call that
// is refused, or answered by a failure mode, fails the benchmark.
func (d deployment) race(b *testing.B, callers, size int, contenders ...contender) {
	keys := newKeySet(size)
	for _, c := range contenders {
		b.Run(fmt.Sprintf("callers=%d/keys=%d/%s", callers, size, c.name), func(b *testing.B) {
			for _, server := range d.servers {
				server.Do("flushall")
			}
			allow := c.make(b)
			drive(b, callers, 20*callers, func() bool { return allow(keys.random()) }) // connects
			cpu, reads := d.cpuSeconds(), d.reads()
			b.ResetTimer()
			p99 := drive(b, callers, b.N, func() bool { return allow(keys.random()) })
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
			b.ReportMetric((d.cpuSeconds()-cpu)*1e9/float64(b.N), "redis-ns/op")
			b.ReportMetric(float64(b.N)/(d.reads()-reads), "calls/read")
			b.ReportMetric(float64(p99.Microseconds()), "p99-us")
		})
	}
}

// drive makes n calls from several callers, and times one in 16.
func drive(b *testing.B, callers, n int, call func() bool) (p99 time.Duration) {
	var (
		all       sync.WaitGroup
		mu        sync.Mutex
		latencies []time.Duration
		made      atomic.Int64
	)
	for range callers {
		all.Go(func() {
			var timed []time.Duration
			for i := made.Add(1); i <= int64(n); i = made.Add(1) {
				var started time.Time
				if i%16 == 1 {
					started = time.Now()
				}
				if !call() {
					b.Error("an unexpected answer")
					return
				}
				if i%16 == 1 {
					timed = append(timed, time.Since(started))
				}
			}
			mu.Lock()
			defer mu.Unlock()
			latencies = append(latencies, timed...)
		})
	}
	all.Wait()
	if len(latencies) == 0 {
		return 0
	}
	slices.Sort(latencies)
	return latencies[len(latencies)*99/100]
}

func BenchmarkRedis(b *testing.B) {
	d := oneServer(b)
	d.race(b, 1, 10_000, d.ours(busyBucket), d.redisRate(), d.ulule())
	for _, callers := range []int{64, 256} {
		d.race(b, callers, 10_000, d.ours(busyBucket), d.redisRate(), d.ours(slidingLog), d.ulule())
	}
	d.race(b, 64, 10_000, d.ours(fixedWindow), d.ours(slidingCounter), d.tolerant())
	d.race(b, 256, 1, d.ours(busyBucket), d.redisRate(), d.tolerant(), d.ulule())
}

func BenchmarkCluster(b *testing.B) {
	cluster := redistest.StartCluster(b)
	d := deployment{cluster.URL(), cluster.Primaries, func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	}}
	d.race(b, 64, 10_000, d.ours(busyBucket), d.redisRate())
}

// BenchmarkFlood reports the script calls for 1,000 decisions on a refused key.
func BenchmarkFlood(b *testing.B) {
	d := oneServer(b)
	limiter, limit := d.limiter(b), headgate.TokenBucket("bench", headgate.Per(1, time.Hour), 1)
	limiter.Allow(context.Background(), limit, "k")
	scripts := func() float64 { return d.total("commandstats", `cmdstat_eval(?:sha)?:calls=`) }
	before := scripts()
	b.ResetTimer()
	drive(b, 64, b.N, func() bool {
		decision := limiter.Allow(context.Background(), limit, "k")
		if decision.Allowed {
			b.Log(decision.Err)
		}
		return !decision.Allowed
	})
	b.ReportMetric((scripts()-before)*1000/float64(b.N), "scripts/1000")
}

// BenchmarkRedisMemory reports the growth of used_memory for each key.
func BenchmarkRedisMemory(b *testing.B) {
	daily := headgate.Per(1000, 24*time.Hour)
	for _, size := range []struct {
		limit          headgate.Limit
		keys, requests int
	}{
		{headgate.TokenBucket("bench", daily, 10), 100_000, 1}, {headgate.LeakyBucket("bench", daily, 10), 100_000, 1},
		{headgate.FixedWindow("bench", daily), 100_000, 1}, {headgate.SlidingCounter("bench", daily), 100_000, 1},
		{headgate.SlidingLog("bench", daily), 100_000, 1}, {headgate.SlidingLog("bench", daily), 2000, 100}, {headgate.SlidingLog("bench", daily), 300, 1000},
		{headgate.Concurrency("bench", 1000).WithLease(time.Hour), 100_000, 1}, {headgate.Concurrency("bench", 1000).WithLease(time.Hour), 1000, 100},
	} {
		b.Run(fmt.Sprintf("%s/requests=%d", size.limit.Algorithm(), size.requests), func(b *testing.B) {
			d := oneServer(b)
			limiter := d.limiter(b)
			limiter.Peek(context.Background(), size.limit, "", 1)
			before := d.total("memory", "used_memory:")
			var next atomic.Int64
			drive(b, 64, size.keys*size.requests, func() bool {
				_, decision, _ := limiter.Reserve(context.Background(), size.limit.For(keyOf(int(next.Add(1))%size.keys)))
				return decision.Allowed && decision.Err == nil
			})
			b.ReportMetric(0, "ns/op")
			b.ReportMetric((d.total("memory", "used_memory:")-before)/float64(size.keys), "B/key")
		})
	}
}
