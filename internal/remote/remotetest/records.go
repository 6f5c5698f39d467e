package remotetest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/store"
)

type list struct {
	revision string
	byName   map[string]store.Record
}

// records is the [store.Records] of a Node.
type records struct{ *Node }

func (r records) onList(ctx context.Context, name string, use func(l *list, now int64)) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return r.call(ctx, func(now time.Time) {
		l := cmp.Or(r.db.lists[name], &list{"empty", map[string]store.Record{}})
		r.db.lists[name] = l
		maps.DeleteFunc(l.byName, func(_ string, record store.Record) bool { return record.Expires <= now.UnixMilli() })
		use(l, now.UnixMilli())
	})
}

func (r records) Post(ctx context.Context, to store.List, posted ...store.Record) (err error) {
	if slices.ContainsFunc(posted, func(one store.Record) bool { return one.Name == "" || len(one.Value) > store.MaxRecordBytes }) {
		return errors.New("a record has no name, or is too long")
	}
	failure := r.onList(ctx, to.Name, func(l *list, now int64) {
		next := maps.Clone(l.byName)
		for _, record := range posted {
			if old, found := next[record.Name]; record.Expires > now && (!found || record.Written > old.Written) {
				record.Expires = max(record.Expires, old.Expires)
				next[record.Name] = record
			}
		}
		if len(next) > max(to.Most, len(l.byName)) && !to.Evict {
			err = store.ErrListFull
			return
		}
		for to.Evict && len(next) > to.Most {
			delete(next, slices.MinFunc(slices.Collect(maps.Values(next)), func(a, b store.Record) int { return cmp.Compare(a.Expires, b.Expires) }).Name)
		}
		if !maps.Equal(next, l.byName) {
			l.byName, l.revision = next, rand.Text()
		}
	})
	return cmp.Or(failure, err)
}

func (r records) Read(ctx context.Context, from store.List, revision string) (page store.Page, err error) {
	err = r.onList(ctx, from.Name, func(l *list, now int64) {
		if page.Now, page.Revision = now, l.revision; revision != l.revision {
			page.Records = slices.Collect(maps.Values(l.byName))
		}
	})
	return page, err
}
