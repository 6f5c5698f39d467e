package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/remote"
	"github.com/headgate/headgate/internal/store"
)

const (
	listTimeout = time.Second
	// maxListCalls bounds the calls that a client without deadlines can leave hanging.
	maxListCalls = 32
)

var (
	//go:embed lua/board_post.lua
	boardPostSource string
	//go:embed lua/board_read.lua
	boardReadSource string

	boardPost, boardRead = redis.NewScript(boardPostSource), redis.NewScript(boardReadSource)

	errListsBusy = errors.New("redisstore: earlier calls are still waiting for a reply")
)

// records is the [store.Records] of a driver. docs/redis-format-operations.md
// describes what it stores.
type records struct {
	driver *driver
	calls  atomic.Int32
	warned atomic.Bool
}

func (r *records) Post(ctx context.Context, list store.List, posted ...store.Record) error {
	args := []any{rand.Text(), list.Most, list.Evict}
	for _, record := range posted {
		if record.Name == "" || len(record.Value) > store.MaxRecordBytes {
			return fmt.Errorf("redisstore: a record of %s needs a name, and at most %d bytes", list.Name, store.MaxRecordBytes)
		}
		args = append(args, record.Name, record.Written, record.Expires, record.Value)
	}
	reply, err := r.run(ctx, boardPost, list, args...)
	if err == nil && reply.Val() == int64(0) {
		return store.ErrListFull
	}
	return err
}

func (r *records) Read(ctx context.Context, list store.List, revision string) (store.Page, error) {
	reply, err := r.run(ctx, boardRead, list, revision)
	if err != nil {
		return store.Page{}, err
	}
	fields, err := reply.StringSlice()
	if err != nil || len(fields) < 3 {
		return store.Page{}, fmt.Errorf("redisstore: the list %s cannot be read", list.Name)
	}
	end := len(fields) - 3
	page := store.Page{Incremental: fields[end] == "since", Revision: fields[end+2]}
	page.Now, err = strconv.ParseInt(fields[end+1], 10, 64)
	for i := 0; i < end; i += 2 {
		if record, ok := parseRecord(fields[i], fields[i+1]); ok && record.Expires > page.Now {
			page.Records = append(page.Records, record)
		}
	}
	return page, err
}

func parseRecord(name, field string) (store.Record, bool) {
	parts := strings.SplitN(field, " ", 3)
	if name == "" || len(parts) < 3 {
		return store.Record{}, false
	}
	written, badWritten := strconv.ParseInt(parts[0], 10, 64)
	expires, badExpires := strconv.ParseInt(parts[1], 10, 64)
	return store.Record{Name: name, Value: parts[2], Written: written, Expires: expires}, badWritten == nil && badExpires == nil
}

func (r *records) run(ctx context.Context, script *redis.Script, list store.List, args ...any) (*redis.Cmd, error) {
	key := r.driver.names.prefix + "{list:" + list.Name + "}"
	return callAside(ctx, r, func(ctx context.Context, client redis.UniversalClient) (*redis.Cmd, error) {
		reply := script.Run(ctx, client, []string{key, key + ":expiry", key + ":journal"}, args...)
		if reply.Err() != nil {
			r.warnIfForbidden(reply.Err())
		}
		return reply, reply.Err()
	})
}

// callAside calls from a goroutine of its own, as the client may ignore deadlines.
func callAside[Reply any](ctx context.Context, r *records, call func(context.Context, redis.UniversalClient) (Reply, error)) (none Reply, _ error) {
	switch {
	case r.driver.err != nil:
		return none, r.driver.err
	case r.driver.ctx.Err() != nil:
		return none, remote.ErrClosed
	case ctx.Err() != nil:
		return none, remote.ErrTimeout
	case r.calls.Add(1) > maxListCalls:
		r.calls.Add(-1)
		return none, errListsBusy
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var (
		reply Reply
		err   error
	)
	l, done := r.driver.link.Load(), make(chan struct{})
	go func() {
		defer r.calls.Add(-1)
		defer close(done)
		reply, err = call(ctx, l.client)
	}()
	select {
	case <-done:
		if err != nil {
			l.doubtSlots()
		}
		return reply, withoutArguments(err)
	case <-ctx.Done():
		l.doubtSlots()
		return none, remote.ErrTimeout
	case <-r.driver.ctx.Done():
		return none, remote.ErrClosed
	}
}

// warnIfForbidden reports, once, the one failure of the lists that counters do not share.
func (r *records) warnIfForbidden(err error) {
	// Within a script the error has no code, and its wording depends on the version.
	forbidden := strings.Contains(err.Error(), "can't run this command") || strings.Contains(err.Error(), "no permissions")
	if forbidden && !r.warned.Swap(true) {
		r.driver.logger.Warn("this node cannot follow operators' changes or report to them: its Redis user lacks a command", "error", err)
	}
}
