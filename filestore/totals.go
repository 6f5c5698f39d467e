package filestore

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/store"
)

// totals is the [store.Totals] of a directory. It holds them all in memory.
type totals struct {
	*memory.Totals

	mu      sync.Mutex
	changed map[string][]byte // as the file has them
}

// savedTotal is a row as it was read.
type savedTotal struct {
	store.Total
	list    string
	expires time.Time
}

func newTotals(found []savedTotal, maxBytes int64) *totals {
	t := &totals{changed: map[string][]byte{}}
	t.Totals = memory.NewTotals(maxBytes, func(list string, expires time.Time, row store.Total) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.changed[recordKey(list, row.ID)] = encodeTotal(expires, row)
	})
	for _, saved := range found {
		t.Restore(saved.list, saved.expires, saved.Total)
	}
	return t
}

// takeChanged returns the pairs that differ since the last call.
func (t *totals) takeChanged() map[string][]byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	changed := t.changed
	t.changed = map[string][]byte{}
	return changed
}

// writeTo passes on the pairs of each list that has not expired.
func (t *totals) writeTo(ctx context.Context, write func(pairs map[string][]byte) error) error {
	lists := t.Lists()
	for _, list := range slices.Sorted(maps.Keys(lists)) {
		pairs := map[string][]byte{}
		_ = t.Scan(ctx, list, func(row store.Total) bool { // memory does not fail
			pairs[recordKey(list, row.ID)] = encodeTotal(lists[list], row)
			return true
		})
		if err := errors.Join(ctx.Err(), write(pairs)); err != nil {
			return err
		}
	}
	return nil
}

func encodeTotal(expires time.Time, row store.Total) []byte {
	value := binary.AppendVarint(binary.AppendVarint(binary.AppendVarint(nil, expires.UnixMilli()), row.Units), row.Written)
	return append(value, row.Note...)
}

func (c *contents) addTotal(key, value []byte) error {
	d := decoder{rest: value}
	saved := savedTotal{expires: time.UnixMilli(d.number())}
	saved.list, saved.ID, _ = strings.Cut(string(key), "\x00")
	saved.Units, saved.Written = d.number(), d.number()
	if saved.Note = string(d.rest); d.bad || saved.ID == "" {
		return errors.New("a total cannot be read")
	}
	c.totals = append(c.totals, saved)
	return nil
}
