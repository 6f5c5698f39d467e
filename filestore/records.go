package filestore

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/headgate/headgate/internal/store"
)

// records is the [store.Records] of a directory. It holds every list in memory.
type records struct {
	flush func(context.Context) error

	mu      sync.Mutex
	lists   map[string]*list
	changed map[string][]byte // as the file has them; nil for one that is gone
}

type list struct {
	name     string
	revision int64
	byName   map[string]store.Record
	// firstExpiry is a time before which no record expires.
	firstExpiry int64
}

func newRecords(found map[string][]store.Record, flush func(context.Context) error) *records {
	r := &records{flush: flush, lists: map[string]*list{}, changed: map[string][]byte{}}
	for name, stored := range found {
		l := r.list(name, 0)
		for _, record := range stored {
			l.byName[record.Name] = record
		}
		l.firstExpiry = 0
	}
	return r
}

// list returns a list without its expired records. The caller holds mu.
func (r *records) list(name string, now int64) *list {
	l := r.lists[name]
	if l == nil {
		l = &list{name: name, byName: map[string]store.Record{}}
		r.lists[name] = l
	}
	if now >= l.firstExpiry {
		l.firstExpiry = now + time.Hour.Milliseconds()
		for _, record := range l.byName {
			if record.Expires <= now {
				r.remove(l, record)
			} else {
				l.firstExpiry = min(l.firstExpiry, record.Expires)
			}
		}
	}
	return l
}

func (r *records) remove(l *list, record store.Record) {
	delete(l.byName, record.Name)
	r.changed[recordKey(l.name, record.Name)] = nil
}

// Post implements [store.Records]. It returns once the records are on the disk. If
// the disk fails they are in the list all the same, and are saved when it is back.
func (r *records) Post(ctx context.Context, to store.List, posted ...store.Record) error {
	for _, record := range posted {
		if record.Name == "" || len(record.Value) > store.MaxRecordBytes || len(recordKey(to.Name, record.Name)) > bbolt.MaxKeySize {
			return errors.New("a record has no name, or is too long")
		}
	}
	if err := r.merge(to, posted); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return r.flush(ctx)
}

func (r *records) merge(to store.List, posted []store.Record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now().UnixMilli()
	l := r.list(to.Name, now)
	newer, added := map[string]store.Record{}, 0
	for _, record := range posted {
		old := cmp.Or(newer[record.Name], l.byName[record.Name])
		if record.Expires <= now || (old.Name != "" && record.Written <= old.Written) {
			continue
		}
		if old.Name == "" {
			added++
		}
		record.Expires = max(record.Expires, old.Expires)
		newer[record.Name] = record
	}
	if added > 0 && len(l.byName)+added > to.Most && !to.Evict {
		return store.ErrListFull
	}
	for name, record := range newer {
		l.byName[name], r.changed[recordKey(l.name, name)] = record, encodeRecord(record)
		l.revision, l.firstExpiry = l.revision+1, min(l.firstExpiry, record.Expires)
	}
	if excess := len(l.byName) - to.Most; excess > 0 && to.Evict {
		byExpiry := slices.SortedFunc(maps.Values(l.byName), func(a, b store.Record) int { return cmp.Compare(a.Expires, b.Expires) })
		for _, record := range byExpiry[:excess] {
			r.remove(l, record)
		}
		l.revision++
	}
	return nil
}

// Read implements [store.Records].
func (r *records) Read(_ context.Context, from store.List, revision string) (store.Page, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now().UnixMilli()
	l := r.list(from.Name, now)
	page := store.Page{Now: now, Revision: strconv.FormatInt(l.revision, 10)}
	if page.Revision != revision {
		page.Records = slices.Collect(maps.Values(l.byName))
	}
	return page, nil
}

// takeChanged returns the pairs that differ since the last call.
func (r *records) takeChanged() map[string][]byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	changed := r.changed
	r.changed = map[string][]byte{}
	return changed
}

// all returns the pair of every record that has not expired.
func (r *records) all() map[string][]byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	pairs := map[string][]byte{}
	for name := range r.lists {
		for _, record := range r.list(name, time.Now().UnixMilli()).byName {
			pairs[recordKey(name, record.Name)] = encodeRecord(record)
		}
	}
	return pairs
}

func recordKey(list, name string) string { return list + "\x00" + name }

func encodeRecord(record store.Record) []byte {
	return append(binary.AppendVarint(binary.AppendVarint(nil, record.Written), record.Expires), record.Value...)
}

func decodeRecord(key, value []byte) (list string, record store.Record, err error) {
	list, name, _ := strings.Cut(string(key), "\x00")
	d := decoder{rest: value}
	record = store.Record{Name: name, Written: d.number(), Expires: d.number()}
	if record.Value = string(d.rest); d.bad || name == "" {
		err = errors.New("a record cannot be read")
	}
	return list, record, err
}
