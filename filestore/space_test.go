package filestore_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/filestore"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

// rowBytes adds up the batches of a stopped node.
func rowBytes(n *node) (bytes int) {
	db, err := bbolt.Open(n.file(), 0, &bbolt.Options{ReadOnly: true})
	must(n, err)
	defer db.Close()
	must(n, db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("counters")).ForEach(func(_, batch []byte) error {
			bytes += len(batch)
			return nil
		})
	}))
	return bytes
}

func TestWhatIsWrittenFollowsWhatChanged(t *testing.T) {
	t.Parallel()
	n, clock := onClock(t)
	log, slots := storetest.Limit("sliding_log", "log", 1e6, time.Hour), headgate.Concurrency("slots", 1e6).WithLease(time.Hour)
	hot := storetest.Limit("fixed_window", "hot", 1e6, time.Hour)
	for i := range 5000 {
		clock.Advance(time.Millisecond)
		n.use(quota, fmt.Sprint(i), 1)
		n.use(log, "k", 1)
		n.Reserve(t.Context(), slots.For("k"))
	}
	n.restart()
	n.stop()
	before := rowBytes(n)

	n.open()
	n.use(quota, "7", 1)
	n.use(log, "k", 1)
	must(t, n.Refund(t.Context(), log, "k", 1, storetest.Start.Add(time.Millisecond)))
	n.Reserve(t.Context(), slots.For("k"))
	for range 2000 {
		n.use(hot, "k", 1)
	}
	n.stop()
	if written := rowBytes(n) - before; before < 200_000 || written > 1000 {
		t.Errorf("four keys changed, and %d bytes were added to %d", written, before)
	}
	n.open()
	equal(t, "the log's remaining", n.remaining(log, "k"), 1e6-5000)
	equal(t, "free slots", n.remaining(slots, "k"), 1e6-5001)
}

func TestAnIdleNodeWritesNothing(t *testing.T) {
	t.Parallel()
	n, _ := onClock(t)
	n.use(quota, "k", 100)
	n.awaitSaved()
	n.awaitSaved() // the empty commit that follows the last changes
	before := string(read(t, n.file()))
	equal(t, "allowed", n.Allow(t.Context(), quota, "k").Allowed, false)
	n.awaitSaved()
	equal(t, "the file is unchanged", string(read(t, n.file())) == before, true)
}

func TestExpiredCountersGiveTheirSpaceBack(t *testing.T) {
	t.Parallel()
	n, clock := onClock(t)
	brief := storetest.Limit("fixed_window", "brief", 10, time.Minute)
	n.use(quota, "k", 1)
	for i := range 30_000 {
		n.use(brief, fmt.Sprint(i), 1)
	}
	n.awaitSaved()
	if size := n.store.Stats().Bytes; size < 600_000 {
		t.Fatalf("the file has only %d bytes", size)
	}
	clock.Set(time.Hour)
	n.use(quota, "k", 1)
	testenv.Await(t, "the file to shrink", func() bool {
		info, err := os.Stat(n.file())
		return err == nil && info.Size() <= 128<<10
	})
	n.restart()
	equal(t, "remaining", n.remaining(quota, "k"), 98)
}

func TestAFileOfOutdatedRowsIsReplaced(t *testing.T) {
	t.Parallel()
	n, _ := onClock(t)
	const keys, rounds = 10_000, 12
	for range rounds {
		for i := range keys {
			n.use(quota, fmt.Sprint(i), 1)
		}
		n.awaitSaved()
	}
	n.stop()
	if written := rowBytes(n); written > keys*rounds*30*3/4 {
		t.Errorf("the file has %d bytes of rows for %d keys", written, keys)
	}
	n.open()
	for i := range keys {
		equal(t, "remaining", n.remaining(quota, fmt.Sprint(i)), 100-rounds)
	}
}

func TestChangesThatOutgrowTheJournalAreSavedFromMemory(t *testing.T) {
	t.Parallel()
	clock := new(storetest.Clock)
	n := start(t, t.TempDir(), headgate.Config{Clock: clock.Now, MaxMemory: 16 << 20})
	log := storetest.Limit("sliding_log", "log", 1e6, time.Hour)
	resume := filestore.Stall(n.store)
	for range 140_000 {
		clock.Advance(time.Microsecond)
		n.use(log, "k", 1)
	}
	resume()
	n.awaitLog("faster than the disk takes them")
	n.awaitLog("being saved again")
	equal(t, "remaining after a crash", start(t, n.crashCopy(), headgate.Config{Clock: clock.Now}).remaining(log, "k"), 1e6-140_000)
}
