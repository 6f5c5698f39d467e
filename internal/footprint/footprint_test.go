package footprint

import (
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/redisstore"
)

// A load is some keys, each of which makes some requests.
type load struct {
	algorithm      string
	keys, requests int64
}

func loads(keys int64) []load {
	all := []load{{"sliding_log", keys / 20, 100}, {"sliding_log", keys / 200, 1000}}
	for _, algorithm := range limits.Algorithms {
		all = append(all, load{algorithm, keys, 1})
	}
	return all
}

// kept stops an earlier load's memory from being freed in the middle of a measurement.
var kept []*headgate.Limiter

// check runs the load and holds the estimate to what used then reports, within
// a tolerance that allows for allocators and for versions of Redis.
func (l load) check(t *testing.T, size Size, store headgate.Store, used func() int64) {
	const tolerance = 0.25
	now := time.Date(2025, 3, 4, 0, 0, 0, 0, time.UTC)
	limiter := headgate.New(headgate.Config{Store: store, Timeout: time.Minute, Clock: func() time.Time { return now }})
	defer limiter.Close()
	kept = append(kept, limiter)
	limit, err := limits.Build(l.algorithm, "api", headgate.Per(l.requests, time.Hour), l.requests, 0)
	if err != nil {
		t.Fatal(err)
	}
	for range l.requests {
		now = now.Add(time.Second)
		var group []headgate.Check
		for key := range l.keys {
			if group = append(group, limit.For("client-"+strconv.FormatInt(key, 10))); len(group) < 50 && key < l.keys-1 {
				continue
			}
			if d, _ := limiter.AllowAll(t.Context(), group...); !d.Allowed || d.Err != nil {
				t.Fatalf("%+v", d)
			}
			group = group[:0]
		}
	}
	measured, estimate := used(), size.Of(l.algorithm, l.keys, l.keys*l.requests)
	t.Logf("%d bytes a key, estimated at %d", measured/l.keys, estimate/l.keys)
	if ratio := float64(estimate) / float64(measured); ratio < 1-tolerance || ratio > 1+tolerance {
		t.Error("the estimate is off")
	}
}

func heap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestProcessSizesAreThoseOfTheHeap(t *testing.T) {
	for _, l := range loads(100_000) {
		t.Run(fmt.Sprint(l), func(t *testing.T) {
			before := heap()
			l.check(t, Process, nil, func() int64 { return heap() - before })
		})
	}
}

func TestRedisSizesAreThoseOfARealServer(t *testing.T) {
	for _, l := range loads(6000) {
		t.Run(fmt.Sprint(l), func(t *testing.T) {
			options, err := redis.ParseURL(redistest.Start(t).URL())
			if err != nil {
				t.Fatal(err)
			}
			client := redis.NewClient(options)
			defer client.Close()
			store := redisstore.New(client, redisstore.Options{})
			defer store.Close()
			l.check(t, Redis, store, func() int64 { return freedByFlushing(t, client) })
		})
	}
}

var usedMemory = regexp.MustCompile(`used_memory:(\d+)`)

// freedByFlushing counts, unlike MEMORY USAGE, the tables that index keys and their expiries.
func freedByFlushing(t *testing.T, client *redis.Client) int64 {
	tx := client.TxPipeline()
	full, _, empty := tx.Info(t.Context(), "memory"), tx.FlushAll(t.Context()), tx.Info(t.Context(), "memory")
	if _, err := tx.Exec(t.Context()); err != nil {
		t.Fatal(err)
	}
	bytes := func(info *redis.StringCmd) int64 {
		n, _ := strconv.ParseInt(usedMemory.FindStringSubmatch(info.Val())[1], 10, 64)
		return n
	}
	return bytes(full) - bytes(empty)
}
