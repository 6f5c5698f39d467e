package memory

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"
	"unsafe"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// Each key's cost is its own, so a key that is given another's charge list shows it.
func TestLedgersStayWithTheirKeysThroughResetsAndSweeps(t *testing.T) {
	const keys, period = 300, 1000
	var (
		now     int64
		subject = New(bytesPerShard, func() time.Time { return time.UnixMicro(now) })
		random  = rand.New(rand.NewPCG(1, 2))
		charged [keys][]int64
		limits  = []store.Limit{
			store.NewLimit("a", algorithm.Limit{Kind: algorithm.SlidingLog, Rate: 1e6, Period: period, Capacity: 1e6}),
			store.NewLimit("a", algorithm.Limit{Kind: algorithm.TokenBucket, Rate: 1, Period: period, Capacity: 1}),
		}
	)
	subject.Close() // this test sweeps
	apply := func(limit *store.Limit, key int, op store.Op, cost int64) store.Result {
		group := store.Group{Items: []store.Item{{Limit: limit, ID: limit.Counter(strconv.Itoa(key)), Op: op, Cost: cost}}, Results: make([]store.Result, 1)}
		subject.Apply(&group)
		return group.Results[0]
	}
	sweep := func() {
		subject.shards[0].Lock()
		subject.shards[0].sweep(now)
		subject.unlock(0)
	}
	for step := range 20_000 {
		now += 1 + random.Int64N(6)
		key := random.IntN(keys)
		apply(&limits[1], key, store.Enforce, 1)
		switch random.IntN(50) {
		case 0:
			sweep()
		case 1, 2, 3, 4, 5:
			apply(&limits[0], key, store.Reset, 0)
			charged[key] = nil
		}
		charged[key] = append(charged[key], now)
		for charged[key][0]+period <= now {
			charged[key] = charged[key][1:]
		}
		if got, want := apply(&limits[0], key, store.Enforce, int64(key+1)).Remaining, 1e6-int64((key+1)*len(charged[key])); got != want {
			t.Fatalf("step %d: key %d has %d left, want %d", step, key, got, want)
		}
	}
	now += period
	sweep()
	if entries, bytes, evictions := subject.Stats(); entries != 0 || bytes != 0 || evictions != 0 || subject.shards[0].chargeLists != nil {
		t.Errorf("%d entries, %d bytes and %d evictions", entries, bytes, evictions)
	}
}

func TestAFloodAtTheCapKeepsShardsEven(t *testing.T) {
	const shards = 8
	subject := New(shards*bytesPerShard, nil)
	defer subject.Close()
	limit := store.NewLimit("a", algorithm.Limit{Kind: algorithm.TokenBucket, Rate: 1, Period: 1e12, Capacity: 1})
	var full [shards]int
	for key := range 100_000 {
		subject.Decide(&store.Item{Limit: &limit, ID: limit.Counter(strconv.Itoa(key)), Cost: 1}, subject.Now(), new(store.Result))
		if subject.evictions.Load() == 0 {
			for i := range full {
				subject.shards[i].Lock()
				full[i] = subject.shards[i].count
				subject.shards[i].Unlock()
			}
		}
	}
	for i, want := range full {
		if got := subject.shards[i].count; got != want || subject.evictions.Load() == 0 {
			t.Errorf("shard %d went from %d entries to %d", i, want, got)
		}
	}
}

func TestShardsShareNoCacheLine(t *testing.T) {
	if size := unsafe.Sizeof(shard{}); unsafe.Sizeof(uintptr(0)) == 8 && size%64 != 0 {
		t.Errorf("a shard takes %d bytes", size)
	}
}

func TestClockFollowsAStepOfTheWall(t *testing.T) {
	var c clock
	c.start(nil)
	c.wallStart.Add(int64(time.Hour)) // as if the wall clock had since gone back
	if ahead := time.Until(time.UnixMicro(c.now())); ahead > time.Minute {
		t.Errorf("the clock is %v ahead", ahead)
	}
}
