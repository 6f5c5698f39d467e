package pgstore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/store"
)

const (
	recordsTimeout = time.Second
	// A revision is random, so one that a failover has lost is never taken for a later
	// one. A reader that has one of the last keptRevisions gets only what is new.
	revisionBytes, keptRevisions = 8, 32
	// firstRevision is that of a list that nothing was ever posted to.
	firstRevision = "empty"
)

// records is the [store.Records] of a database.
type records struct{ *driver }

// listHead is a list's row: how many times it has changed, and its last revisions, newest first.
type listHead struct {
	serial    int64
	revisions []byte
}

func (h *listHead) scan(r row) { h.serial, h.revisions = r.int(0), slices.Clone(r[1]) }

func (h *listHead) revision() string {
	if len(h.revisions) < revisionBytes {
		return firstRevision
	}
	return hex.EncodeToString(h.revisions[:revisionBytes])
}

func (h *listHead) serialOf(revision string) (serial int64, known bool) {
	serial = h.serial
	for kept := range slices.Chunk(h.revisions, revisionBytes) {
		if hex.EncodeToString(kept) == revision {
			return serial, true
		}
		serial--
	}
	return 0, false
}

// advance keeps at most the given number of earlier revisions.
func (h *listHead) advance(earlier int) {
	next := make([]byte, revisionBytes)
	rand.Read(next)
	h.serial, h.revisions = h.serial+1, append(next, h.revisions[:min(len(h.revisions), earlier*revisionBytes)]...)
}

func scanRecord(r row) store.Record {
	return store.Record{Name: string(r[0]), Value: string(r[1]), Written: r.int(2), Expires: r.micros(3) / 1000}
}

// recordID lets a name be longer than an index allows.
func recordID(name string) []byte {
	sum := sha256.Sum256([]byte(name))
	return sum[:]
}

func (r records) Read(ctx context.Context, list store.List, revision string) (page store.Page, err error) {
	ctx, cancel := context.WithTimeout(ctx, recordsTimeout)
	defer cancel()
	tx, err := r.begin(ctx, terms{})
	if err != nil {
		return page, err
	}
	defer tx.end()
	var head listHead
	err = tx.send(r.sql.readList.with(list.Name).each(head.scan), readBeginTime.with().each(func(r row) { page.Now = r.micros(0) / 1000 }))
	if page.Revision = head.revision(); err != nil || page.Revision == revision {
		return page, err
	}
	// A record that is posted meanwhile is read now, and again under the next revision.
	since, known := head.serialOf(revision)
	page.Incremental = known
	err = tx.commit(r.sql.readRecords.with(list.Name, since).each(func(r row) { page.Records = append(page.Records, scanRecord(r)) }))
	return page, err
}

func (r records) Post(ctx context.Context, list store.List, posted ...store.Record) error {
	ids := make([][]byte, len(posted))
	for i, record := range posted {
		if record.Name == "" || len(record.Value) > store.MaxRecordBytes {
			return fmt.Errorf("a record needs a name, and a value of at most %d bytes", store.MaxRecordBytes)
		}
		ids[i] = recordID(record.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, recordsTimeout)
	defer cancel()
	tx, err := r.begin(ctx, terms{})
	if err != nil {
		return err
	}
	defer tx.end()
	var (
		head       listHead
		count, now int64
		held       = map[string]store.Record{}
	)
	err = tx.send(
		r.sql.lockList.with(list.Name),
		r.sql.readList.with(list.Name).each(head.scan),
		r.sql.countRecords.with(list.Name).each(func(r row) { count, now = r.int(0), r.micros(1)/1000 }),
		r.sql.findRecords.with(list.Name, ids).each(func(r row) { held[string(r[0])] = scanRecord(r) }))
	if err != nil {
		return err
	}
	newer, added := merge(held, posted, now)
	excess := count + added - int64(list.Most)
	switch {
	case len(newer) == 0:
		return nil
	case excess > 0 && list.Evict:
		head.advance(0) // what is new since an earlier revision would not tell of the eviction
		return tx.commit(r.write(list, head, newer), r.sql.evictRecords.with(list.Name, excess), r.sql.writeList.with(list.Name, head.serial, head.revisions))
	case excess > 0 && added > 0:
		return store.ErrListFull
	}
	head.advance(keptRevisions - 1)
	return tx.commit(r.write(list, head, newer), r.sql.writeList.with(list.Name, head.serial, head.revisions))
}

// merge returns the posted records that are to be written, and how many of their names are new.
func merge(held map[string]store.Record, posted []store.Record, now int64) (newer map[string]store.Record, added int64) {
	newer = map[string]store.Record{}
	for _, record := range posted {
		old, found := held[record.Name]
		if record.Expires <= now || (found && record.Written <= old.Written) {
			continue
		}
		if !found {
			added++
		}
		record.Expires = max(record.Expires, old.Expires)
		held[record.Name], newer[record.Name] = record, record
	}
	return newer, added
}

func (r records) write(list store.List, head listHead, newer map[string]store.Record) query {
	var (
		columns rows
		names   [][]byte
		written []int64
	)
	for name, record := range newer {
		columns.add(recordID(name), []byte(record.Value), time.UnixMilli(record.Expires))
		names, written = append(names, []byte(name)), append(written, record.Written)
	}
	return r.sql.writeRecords.with(list.Name, head.serial, columns.ids, names, columns.values, written, columns.keepUntil)
}
