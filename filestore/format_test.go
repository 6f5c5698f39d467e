package filestore_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"flag"
	"hash/crc32"
	"os"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/filestore"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

var writeSamples = flag.String("write-samples", "", "write a state file here, and a reservation's token beside it")

var (
	monthly      = headgate.FixedWindow("monthly", headgate.PerCalendar(1000, headgate.Month, time.UTC))
	sampleSlots  = headgate.Concurrency("slots", 5).WithLease(time.Hour)
	sampleList   = store.List{Name: "changes", Most: 9}
	sampleRecord = store.Record{Name: "a name", Value: `{"a":"value"}`, Written: 1_800_000_000_000, Expires: 9_000_000_000_000}
)

func sampleLimit(algorithm string) headgate.Limit {
	return storetest.Limit(algorithm, "sample", 100, 100*time.Minute)
}

// writeSample makes a file with rows from the start of a run, and later rows that change them.
func writeSample(t *testing.T) (file []byte, token string) {
	n, clock := onClock(t)
	n.use(monthly, "customer-7", 250)
	for _, algorithm := range limits.Algorithms {
		for _, key := range []string{"kept", "changed", "reset"} {
			n.use(sampleLimit(algorithm), key, 30)
		}
	}
	must(t, n.Block(t.Context(), monthly, "lifted", time.Hour))
	n.Reserve(t.Context(), sampleSlots.For("k"))
	n.restart()

	clock.Set(10 * time.Minute)
	for _, algorithm := range limits.Algorithms {
		n.use(sampleLimit(algorithm), "changed", 20)
		must(t, n.Refund(t.Context(), sampleLimit(algorithm), "changed", 5, storetest.Start))
		must(t, n.Reset(t.Context(), sampleLimit(algorithm), "reset"))
	}
	must(t, n.Reset(t.Context(), monthly, "lifted"))
	must(t, n.Block(t.Context(), monthly, "blocked", time.Hour))
	freed, _, _ := n.Reserve(t.Context(), sampleSlots.For("k"))
	must(t, n.records().Post(sampleList, sampleRecord))
	must(t, freed.Settle(t.Context()))
	held, _, _ := n.Reserve(t.Context(), monthly.For("reserved").WithCost(600), sampleSlots.For("k").WithCost(2))
	token, err := held.Handoff(t.Context(), time.Hour)
	must(t, err)
	n.stop()
	return read(t, n.file()), token
}

func checkSample(t *testing.T, file []byte, token string) {
	clock := new(storetest.Clock)
	clock.Set(20 * time.Minute)
	n := start(t, dirWith(t, file), headgate.Config{Clock: clock.Now})
	for _, algorithm := range limits.Algorithms {
		drained := int64(0)
		if strings.HasSuffix(algorithm, "bucket") {
			drained = 20
		}
		for key, want := range map[string]int64{"kept": 70 + drained, "changed": 55 + drained, "reset": 100} {
			equal(t, algorithm+" "+key, n.remaining(sampleLimit(algorithm), key), want)
		}
	}
	equal(t, "the quota", n.remaining(monthly, "customer-7"), 750)
	equal(t, "the block", n.Allow(t.Context(), monthly, "blocked").RetryAfter, 50*time.Minute)
	equal(t, "a lifted block", n.Allow(t.Context(), monthly, "lifted").Allowed, true)
	equal(t, "free slots", n.remaining(sampleSlots, "k"), 2)
	n.records().Want(sampleList, sampleRecord)

	r, err := n.Resume(token)
	must(t, err)
	must(t, r.Settle(t.Context(), monthly.For("reserved").WithCost(100)))
	equal(t, "the reserved quota", n.remaining(monthly, "reserved"), 900)
	equal(t, "free slots after settling", n.remaining(sampleSlots, "k"), 4)

	clock.Set(105 * time.Minute)
	equal(t, "the log's later entry", n.remaining(sampleLimit("sliding_log"), "changed"), 80)
}

func TestFormat1Opens(t *testing.T) {
	t.Parallel()
	file, token := writeSample(t)
	checkSample(t, file, token)
	if *writeSamples != "" {
		must(t, errors.Join(os.WriteFile(*writeSamples, file, 0o644), os.WriteFile(*writeSamples+".token", []byte(token), 0o644)))
	}
	checkSample(t, read(t, "testdata/format-1.db"), string(read(t, "testdata/format-1.db.token")))
}

// fileOf builds a file from the words of docs/state-format.md, without the package's code.
func fileOf(t *testing.T, format string, secret, batch []byte) (dir string) {
	dir = t.TempDir()
	db, err := bbolt.Open(dir+"/state.db", 0o600, nil)
	must(t, err)
	defer db.Close()
	must(t, db.Update(func(tx *bbolt.Tx) error {
		for name, pairs := range map[string]map[string][]byte{
			"meta": {"format": []byte(format), "secret": secret}, "counters": {"\x00\x00\x00\x00\x00\x00\x00\x01": batch}, "records": {},
		} {
			bucket, err := tx.CreateBucket([]byte(name))
			must(t, err)
			for key, value := range pairs {
				sum := crc32.Checksum(append([]byte(key), value...), crc32.MakeTable(crc32.Castagnoli))
				must(t, errors.Join(bucket.Put([]byte(key), value), bucket.SetSequence(bucket.Sequence()+uint64(sum))))
			}
		}
		return nil
	}))
	return dir
}

func TestTheFormatPagesExample(t *testing.T) {
	t.Parallel()
	var row []byte
	for line := range strings.Lines(testenv.Example(t, "docs/state-format.md", "row")) {
		field, err := hex.DecodeString(strings.Fields(line)[0])
		must(t, err)
		row = append(row, field...)
	}
	secret := []byte("0123456789abcdef")
	n := start(t, fileOf(t, "1", secret, row), headgate.Config{Clock: new(storetest.Clock).Now})
	equal(t, "remaining", n.remaining(monthly, "customer-7"), 750)
	n.stop()
	equal(t, "the row is written back as it was", bytes.Contains(read(t, n.file()), row), true)

	_, err := filestore.Open(fileOf(t, "1", secret, row[:len(row)-1]), quiet)
	failsWith(t, err, "is damaged", "a row of counters cannot be read")
	_, err = filestore.Open(fileOf(t, "2", secret, row), quiet)
	failsWith(t, err, `has format "2"`, "left as it is")
}
