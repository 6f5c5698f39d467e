package filestore

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/headgate/headgate/internal/store"
)

// contents is all that a file holds.
type contents struct {
	secret  secret
	batches [][]byte
	records map[string][]store.Record // by list
	totals  []savedTotal
	// hasTotals says that the file has a bucket for them.
	hasTotals bool
}

func emptyContents() *contents {
	c := &contents{records: map[string][]store.Record{}}
	rand.Read(c.secret[:])
	return c
}

// formatError is the format of a file from another release.
type formatError string

func (e formatError) Error() string {
	return fmt.Sprintf("has format %q, and this release reads only format %s", string(e), format)
}

// readFile checks and copies the whole file, and never writes to it.
func readFile(path string, size int64) (*contents, error) {
	c := emptyContents()
	err := errors.New("it is empty")
	if size > 0 {
		err = c.read(path, size)
	}
	_, isFormat := errors.AsType[formatError](err)
	switch {
	case err == nil:
		return c, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, err
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%s is in use by another process", path)
	case isFormat:
		return nil, fmt.Errorf("%s %w. It was left as it is: run the release that wrote it, or move it away to start with no counts", path, err)
	}
	return nil, fmt.Errorf("%s is damaged (%w). It was left as it is: restore a copy, or move it away to start with no counts", path, err)
}

func (c *contents) read(path string, size int64) error {
	f := new(file)
	defer f.close()
	if err := f.open(path, bbolt.Options{ReadOnly: true}); err != nil {
		return err
	}
	return f.db.View(func(tx *bbolt.Tx) error {
		return guard(func() error {
			if tx.Size() > size {
				return fmt.Errorf("it has %d bytes of at least %d", size, tx.Size())
			}
			r := &reader{tx: tx, pages: newPageChecker(f.handle, tx)}
			r.err = r.pages.check(tx.Cursor().Bucket())
			c.readMeta(r)
			r.each(countersBucket, c.addBatch)
			r.each(recordsBucket, c.addRecord)
			if c.hasTotals {
				r.each(totalsBucket, c.addTotal)
			}
			return r.err
		})
	})
}

func (c *contents) readMeta(r *reader) {
	meta := map[string]string{}
	r.each(metaBucket, func(key, value []byte) error {
		meta[string(key)] = string(value)
		return nil
	})
	_, c.hasTotals = meta[string(totalsBucket)]
	switch found := meta[string(formatKey)]; {
	case r.err != nil:
	case found != format:
		r.err = formatError(found)
	case copy(c.secret[:], meta[string(secretKey)]) != len(c.secret):
		r.err = errors.New("it has no secret")
	}
}

func (c *contents) addBatch(key, batch []byte) error {
	c.batches = append(c.batches, bytes.Clone(batch))
	if len(key) != 8 || binary.BigEndian.Uint64(key) != uint64(len(c.batches)) {
		return errors.New("its counters are out of order")
	}
	return checkBatch(batch)
}

func (c *contents) addRecord(key, value []byte) error {
	list, record, err := decodeRecord(key, value)
	c.records[list] = append(c.records[list], record)
	return err
}

// A reader stops at its first error.
type reader struct {
	tx    *bbolt.Tx
	pages *pageChecker
	err   error
}

// each visits the pairs of a bucket, once its checksum has been found right.
func (r *reader) each(name []byte, visit func(key, value []byte) error) {
	if r.err != nil {
		return
	}
	bucket := r.tx.Bucket(name)
	if bucket == nil {
		r.err = fmt.Errorf("it has no bucket %q", name)
		return
	}
	if r.err = r.pages.check(bucket); r.err != nil {
		return
	}
	var sum uint64
	r.err = bucket.ForEach(func(key, value []byte) error {
		if int64(len(key))+int64(len(value)) > r.tx.Size() {
			return fmt.Errorf("a value in %q is longer than the file", name)
		}
		sum += checksum(key, value)
		return nil
	})
	if r.err == nil && sum != bucket.Sequence() {
		r.err = fmt.Errorf("the checksum of %q is wrong", name)
	}
	if r.err == nil {
		r.err = bucket.ForEach(visit)
	}
}
