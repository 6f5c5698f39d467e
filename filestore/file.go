package filestore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"
)

// The layout of the file, which docs/state-format.md describes.
const format = "1"

var (
	metaBucket, countersBucket, recordsBucket = []byte("meta"), []byte("counters"), []byte("records")
	totalsBucket                              = []byte("totals")
	formatKey, secretKey                      = []byte("format"), []byte("secret")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// checksum is of one pair. bbolt has none for its data, so each bucket's sequence
// number holds the sum of those of its pairs, which also shows that none is missing.
func checksum(key, value []byte) uint64 {
	return uint64(crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value))
}

// put deletes the pair if value is nil.
func put(bucket *bbolt.Bucket, key, value []byte) error {
	sum := bucket.Sequence()
	if old := bucket.Get(key); old != nil {
		sum -= checksum(key, old)
	}
	if value == nil {
		return errors.Join(bucket.Delete(key), bucket.SetSequence(sum))
	}
	return errors.Join(bucket.Put(key, value), bucket.SetSequence(sum+checksum(key, value)))
}

// A file is a bbolt database that this process made.
type file struct {
	db     *bbolt.DB
	handle *os.File
	// panicked says that bbolt may still hold its locks.
	panicked bool

	batches uint64 // how many it holds
	bytes   int64  // of those batches
}

var errPanicked = errors.New("the file's pages cannot be read")

// guard turns a panic in bbolt, or a fault in its mapping of the file, into an error.
func guard(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errPanicked, cause)
		}
	}()
	return work()
}

func (f *file) open(path string, options bbolt.Options) error {
	// Only a backup or another reader can hold bbolt's own lock.
	options.Timeout, options.FreelistType = time.Second, bbolt.FreelistMapType
	options.OpenFile = func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		f.handle, err = os.OpenFile(name, flag, mode)
		return f.handle, err
	}
	return guard(func() (err error) {
		if f.db, err = bbolt.Open(path, 0o600, &options); err == nil {
			f.db.AllocSize = 1 << 20
		}
		return err
	})
}

// create starts a file whose commits do not wait for the disk.
func (f *file) create(path string, secret secret) error {
	if err := f.open(path, bbolt.Options{NoSync: true, NoGrowSync: true}); err != nil {
		return err
	}
	return f.update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{metaBucket, countersBucket, recordsBucket, totalsBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		meta := tx.Bucket(metaBucket)
		return errors.Join(put(meta, formatKey, []byte(format)), put(meta, secretKey, secret[:]), put(meta, totalsBucket, []byte("1")))
	})
}

func (f *file) update(work func(*bbolt.Tx) error) error {
	err := guard(func() error { return f.db.Update(work) })
	f.panicked = errors.Is(err, errPanicked)
	return err
}

// pairs are keys and values to set in the buckets of those names.
type pairs struct{ records, totals map[string][]byte }

// commit adds batches and sets pairs, all or none. After an error the file must be closed.
func (f *file) commit(batches [][]byte, set pairs) error {
	return f.update(func(tx *bbolt.Tx) error {
		counters := tx.Bucket(countersBucket)
		counters.FillPercent = 1 // keys only ever go at the end
		for _, batch := range batches {
			f.batches, f.bytes = f.batches+1, f.bytes+int64(len(batch))
			if err := put(counters, binary.BigEndian.AppendUint64(nil, f.batches), batch); err != nil {
				return err
			}
		}
		return errors.Join(putAll(tx.Bucket(recordsBucket), set.records), putAll(tx.Bucket(totalsBucket), set.totals))
	})
}

// putAll goes in order, since bbolt moves all of a transaction's later keys for each one that it inserts.
func putAll(bucket *bbolt.Bucket, values map[string][]byte) error {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if err := put(bucket, []byte(key), values[key]); err != nil {
			return err
		}
	}
	return nil
}

func (f *file) close() {
	if f.panicked || f.db == nil {
		_ = f.handle.Close()
	} else {
		_ = f.db.Close() // what matters was synced before
	}
	f.db, f.handle = nil, nil
}
