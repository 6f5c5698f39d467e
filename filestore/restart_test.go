package filestore_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/filestore"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
)

func onClock(t *testing.T) (*node, *storetest.Clock) {
	clock := new(storetest.Clock)
	return start(t, t.TempDir(), headgate.Config{Clock: clock.Now}), clock
}

func TestTimeSpentStoppedCounts(t *testing.T) {
	t.Parallel()
	for algorithm, want := range map[string]int64{"token_bucket": 5, "leaky_bucket": 5, "fixed_window": 0, "sliding_log": 0, "sliding_counter": 0} {
		n, clock := onClock(t)
		limit := storetest.Limit(algorithm, "a", 10, time.Hour)
		n.use(limit, "k", 10)
		must(t, n.Block(t.Context(), limit, "blocked", time.Hour))
		n.stop()
		clock.Set(30 * time.Minute)
		n.open()
		equal(t, algorithm+" after half an hour", n.remaining(limit, "k"), want)
		equal(t, algorithm+"'s block", n.Allow(t.Context(), limit, "blocked").RetryAfter, 30*time.Minute)

		n.stop()
		clock.Set(3 * time.Hour)
		n.open()
		equal(t, algorithm+"'s keys after three hours", n.Stats().Keys, 0)
	}
}

func TestAReservationSettlesOnceAcrossRestarts(t *testing.T) {
	t.Parallel()
	n, _ := onClock(t)
	slots := headgate.Concurrency("slots", 1)
	r, _, _ := n.Reserve(t.Context(), quota.For("k").WithCost(60), slots.For("k"))
	token, err := r.Handoff(t.Context(), time.Hour)
	must(t, err)
	settle := func() error {
		n.restart()
		resumed, err := n.Resume(token)
		must(t, err)
		return resumed.Settle(t.Context(), quota.For("k").WithCost(45))
	}
	n.restart()
	equal(t, "free slots", n.remaining(slots, "k"), 0)
	must(t, settle())
	if err := settle(); !errors.Is(err, headgate.ErrSettled) {
		t.Errorf("the second settling: %v", err)
	}
	equal(t, "remaining", n.remaining(quota, "k"), 55)
	equal(t, "free slots", n.remaining(slots, "k"), 1)
}

func TestTheSlotsOfADeadProcessEndWithTheirLease(t *testing.T) {
	t.Parallel()
	dead, clock := onClock(t)
	slots := headgate.Concurrency("slots", 2).WithLease(time.Hour)
	dead.Reserve(t.Context(), slots.For("k"))
	dead.awaitSaved()
	n := start(t, dead.crashCopy(), headgate.Config{Clock: clock.Now})
	clock.Set(time.Hour - time.Microsecond)
	equal(t, "free slots", n.remaining(slots, "k"), 1)
	clock.Set(time.Hour)
	equal(t, "free slots at the lease's end", n.remaining(slots, "k"), 2)
}

func TestRecordsAreOnTheDiskWhenPosted(t *testing.T) {
	t.Parallel()
	n := start(t, t.TempDir(), headgate.Config{})
	list, later := store.List{Name: "audit", Most: 2, Evict: true}, time.Now().Add(time.Hour).UnixMilli()
	posted := []store.Record{{Name: "a", Value: "evicted", Expires: later}, {Name: "b", Value: "\x00\xff", Expires: later + 1}, {Name: "c", Written: 7, Expires: later + 2}}
	for _, record := range posted {
		must(t, n.records().Post(list, record))
	}
	start(t, n.crashCopy(), headgate.Config{}).records().Want(list, posted[1:]...)
	n.restart()
	n.restart()
	n.records().Want(list, posted[1:]...)
}

func TestKeysAreStoredHashedAndCanBeReachedByTheirDigest(t *testing.T) {
	t.Parallel()
	n, _ := onClock(t)
	const key = "sk-live-0123456789"
	n.use(quota, key, 1)
	digest := store.KeptOf(n.Limiter).Digest(key)
	n.restart()
	if file := read(t, n.file()); bytes.Contains(file, []byte(key)) || bytes.Contains(file, []byte(digest)) {
		t.Error("the file holds the key")
	}
	equal(t, "remaining", n.remaining(quota, key), 99)
	must(t, store.WithOptions(n.Limiter, store.Options{DigestKeys: true}).Reset(t.Context(), quota, digest))
	equal(t, "remaining after a reset", n.remaining(quota, key), 100)
	if other, _ := onClock(t); store.KeptOf(other.Limiter).Digest(key) == digest {
		t.Error("two directories have the same secret")
	}
}

func TestLimitsAreStillSplitBetweenNodes(t *testing.T) {
	t.Parallel()
	n := start(t, t.TempDir(), headgate.Config{Nodes: 4})
	n.use(quota, "k", 5)
	n.restart()
	equal(t, "remaining", n.remaining(quota, "k"), 20)
}

func TestCountersOutlastAChangeOfMaxMemory(t *testing.T) {
	t.Parallel()
	n, _ := onClock(t)
	for i := range 3000 {
		n.use(storetest.Limit(limits.Algorithms[i%5], "a", 10, time.Hour), fmt.Sprint(i), 3)
	}
	for _, maxMemory := range []int64{1 << 20, 4 << 30} {
		n.config.MaxMemory = maxMemory
		n.restart()
		for i := range 3000 {
			equal(t, "remaining", n.remaining(storetest.Limit(limits.Algorithms[i%5], "a", 10, time.Hour), fmt.Sprint(i)), 7)
		}
	}
	n.config.MaxMemory = 64 << 10
	n.restart()
	if stats := n.Stats(); stats.Bytes > 64<<10 || stats.Keys < 100 || stats.Keys+stats.Evictions != 3000 {
		t.Errorf("under a small cap: %+v", stats)
	}
	n.awaitLog("do not all fit")
}

func TestWhatWasEvictedStaysForgotten(t *testing.T) {
	t.Parallel()
	n := start(t, t.TempDir(), headgate.Config{MaxMemory: 64 << 10})
	for i := range 5000 {
		n.use(quota, fmt.Sprint(i), 1)
	}
	before := n.Stats()
	if before.Bytes > 64<<10 || before.Keys+before.Evictions != 5000 {
		t.Errorf("at the cap: %+v", before)
	}
	n.config.MaxMemory = 0
	n.restart()
	equal(t, "keys", n.Stats().Keys, before.Keys)
}

func TestASecondStoreOnTheDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	n, _ := onClock(t)
	_, err := filestore.Open(n.dir, quiet)
	failsWith(t, err, n.dir, "in use by another process")
	n.use(quota, "k", 1)
	n.restart()
	equal(t, "remaining", n.remaining(quota, "k"), 99)
}

func TestMisuseGetsAnError(t *testing.T) {
	t.Parallel()
	n, _ := onClock(t)
	_, err := filestore.Open("", quiet)
	failsWith(t, err, "no name")
	_, err = filestore.Open(n.file(), quiet)
	failsWith(t, err, "not a directory")
	for _, unopened := range []*filestore.Store{nil, {}} {
		failsWith(t, headgate.Config{Store: unopened}.Validate(), "must be one that was opened")
		must(t, unopened.Close())
	}

	must(t, n.store.Close())
	n.use(quota, "k", 1)
	late := headgate.New(headgate.Config{Store: n.store, MaxMemory: 1 << 20})
	defer late.Close()
	n.awaitLog("MaxMemory has no effect")
}
