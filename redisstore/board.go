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

	"github.com/headgate/headgate/internal/store"
)

const (
	boardTimeout = time.Second
	// maxBoardCalls bounds the calls that a client without deadlines can leave hanging.
	maxBoardCalls = 32
)

var (
	//go:embed lua/board_post.lua
	boardPostSource string
	//go:embed lua/board_read.lua
	boardReadSource string

	boardPost, boardRead = redis.NewScript(boardPostSource), redis.NewScript(boardReadSource)

	errBoardBusy = errors.New("redisstore: earlier calls are still waiting for a reply")
)

// board is the [store.Records] of a backend. docs/redis-format-operations.md
// describes what it stores.
type board struct {
	backend *backend
	calls   atomic.Int32
	warned  atomic.Bool
}

func (b *backend) Records() store.Records { return &b.board }

func (b *board) Closed() <-chan struct{} { return b.backend.ctx.Done() }

func (b *board) Post(ctx context.Context, list store.List, records ...store.Record) error {
	args := []any{rand.Text(), list.Most, list.Evict}
	for _, r := range records {
		if r.Name == "" || len(r.Value) > store.MaxRecordBytes {
			return fmt.Errorf("redisstore: a record of %s needs a name, and at most %d bytes", list.Name, store.MaxRecordBytes)
		}
		args = append(args, r.Name, r.Written, r.Expires, r.Value)
	}
	reply, err := b.run(ctx, boardPost, list, args...)
	if err == nil && reply.Val() == int64(0) {
		return store.ErrListFull
	}
	return err
}

func (b *board) Read(ctx context.Context, list store.List, revision string) (store.Page, error) {
	reply, err := b.run(ctx, boardRead, list, revision)
	if err != nil {
		return store.Page{}, err
	}
	fields, err := reply.StringSlice()
	if err != nil || len(fields) < 2 {
		return store.Page{}, fmt.Errorf("redisstore: the list %s cannot be read", list.Name)
	}
	end := len(fields) - 2
	page := store.Page{Revision: fields[end+1]}
	page.Now, err = strconv.ParseInt(fields[end], 10, 64)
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

// run calls from a goroutine of its own, as the client may ignore deadlines.
func (b *board) run(ctx context.Context, script *redis.Script, list store.List, args ...any) (*redis.Cmd, error) {
	switch {
	case b.backend.err != nil:
		return nil, b.backend.err
	case b.backend.closed.Load():
		return nil, errClosed
	case b.calls.Add(1) > maxBoardCalls:
		b.calls.Add(-1)
		return nil, errBoardBusy
	}
	ctx, cancel := context.WithTimeout(ctx, boardTimeout)
	defer cancel()
	records := b.backend.names.prefix + "{list:" + list.Name + "}"
	replies := make(chan *redis.Cmd, 1)
	go func() {
		defer b.calls.Add(-1)
		replies <- script.Run(ctx, b.backend.client, []string{records, records + ":expiry"}, args...)
	}()
	select {
	case reply := <-replies:
		if reply.Err() != nil {
			b.warnIfForbidden(reply.Err())
			b.backend.shards.doubtSlots()
		}
		return reply, reply.Err()
	case <-ctx.Done():
		b.backend.shards.doubtSlots()
		return nil, errTimeout
	case <-b.Closed():
		return nil, errClosed
	}
}

// warnIfForbidden reports, once, the one failure of the board that counters do not share.
func (b *board) warnIfForbidden(err error) {
	// Within a script the error has no code, and its wording depends on the version.
	forbidden := strings.Contains(err.Error(), "can't run this command") || strings.Contains(err.Error(), "no permissions")
	if forbidden && !b.warned.Swap(true) {
		b.backend.logger.Warn("this node cannot follow operators' changes or report to them: its Redis user lacks a command", "error", err)
	}
}
