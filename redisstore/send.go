package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/store"
)

const (
	maxRounds     = 6                    // of sending scripts that did not run
	migrationWait = 2 * time.Millisecond // doubles at each round
)

// sender takes a batch to Redis and works out its results. Its memory is used again.
type sender struct {
	encoder
	scripts  []script
	byKey    map[digest]int
	items    []store.Item
	counters []store.Counter
}

var senders = sync.Pool{New: func() any { return new(sender) }}

func (s *shard) send(b *batch) (sent bool, err error) {
	w := senders.Get().(*sender)
	defer senders.Put(w)
	return w.send(s, b)
}

// send sets each call's results or error. It returns an error only if the
// server failed every script, and sent is false if there was nothing to send.
func (w *sender) send(s *shard, b *batch) (sent bool, err error) {
	if !time.Now().Before(b.deadline) {
		b.fail(errTimeout)
		return false, errTimeout
	}
	backend := s.backend
	w.split(b, backend.shards.oneServer)
	if len(w.scripts) == 0 {
		return false, errTimeout
	}
	backend.refusals.stamp(b.items)
	pending := make([]*script, len(w.scripts))
	for i := range w.scripts {
		pending[i] = &w.scripts[i]
		w.encode(backend.names, b, pending[i], b.openedAt.UnixMicro())
	}
	ctx, cancel := context.WithDeadline(context.Background(), b.deadline)
	defer cancel()
	w.run(ctx, s, b, pending)

	b.results = slices.Grow(b.results[:0], b.load)[:b.load]
	answered, received := false, time.Now()
	for i := range w.scripts {
		script := &w.scripts[i]
		failure := script.cmd.Err()
		if failure == nil {
			failure = w.decode(backend, b, script, received)
		}
		if failure != nil {
			err = explain(failure, backend.shards.oneServer)
			for _, c := range script.calls {
				c.err = err
				backend.refusals.doubt(b.itemsOf(c))
			}
		}
		answered = answered || failure == nil || redis.IsTryAgainError(failure)
	}
	if answered {
		err = nil
	}
	return true, err
}

// split makes one script of a batch or, on a Cluster, one for each key.
func (w *sender) split(b *batch, oneServer bool) {
	if w.byKey == nil {
		w.byKey = map[digest]int{}
	}
	clear(w.byKey)
	w.scripts = w.scripts[:0]
	for i := range b.calls {
		c := &b.calls[i]
		if c.left == c.count {
			continue
		}
		at, known := 0, len(w.scripts) > 0
		if !oneServer {
			key := b.items[c.first].key
			if at, known = w.byKey[key]; !known {
				at = len(w.scripts)
				w.byKey[key] = at
			}
		}
		if !known {
			w.scripts = slices.Grow(w.scripts, 1)[:at+1]
			w.scripts[at].calls = w.scripts[at].calls[:0]
		}
		w.scripts[at].calls = append(w.scripts[at].calls, c)
	}
}

// run sends the scripts, and again those that are known not to have run.
func (w *sender) run(ctx context.Context, s *shard, b *batch, pending []*script) {
	client, load := s.client, false
	for round := 0; ; round++ {
		exchange(ctx, client, pending, load)
		if round == maxRounds {
			return
		}
		// The whole client follows a Cluster's redirections.
		client, load = s.backend.client, false
		migrating := false
		pending = slices.DeleteFunc(pending, func(one *script) bool {
			switch err := one.cmd.Err(); {
			case err == nil && len(one.cmd.Val()) == numberBytes:
				// The server's time is outside the calendar windows that it was sent.
				w.encode(s.backend.names, b, one, (&reply{rest: one.cmd.Val()}).number())
			case err == nil:
				return true
			case redis.HasErrorPrefix(err, "NOSCRIPT"):
				load = true
			case redis.IsTryAgainError(err):
				migrating = true
			case redis.IsReadOnlyError(err), redirected(err) && !s.backend.shards.oneServer:
				s.backend.shards.doubtSlots()
			default:
				return true
			}
			return false
		})
		if len(pending) == 0 {
			return
		}
		if migrating {
			time.Sleep(min(migrationWait<<round, time.Until(b.deadline)/2))
		}
	}
}

// exchange leaves each script's outcome in its command. With load, the first of
// each program carries its source, which the server then keeps.
func exchange(ctx context.Context, client redis.UniversalClient, scripts []*script, load bool) {
	if len(scripts) == 1 {
		_ = client.Process(ctx, scripts[0].command(ctx, load))
		return
	}
	pipeline := client.Pipeline()
	for i, one := range scripts {
		withSource := load && !slices.ContainsFunc(scripts[:i], func(earlier *script) bool { return earlier.program == one.program })
		_ = pipeline.Process(ctx, one.command(ctx, withSource))
	}
	if _, err := pipeline.Exec(ctx); err != nil {
		for _, one := range scripts {
			if one.cmd.Err() == nil && one.cmd.Val() == "" {
				one.cmd.SetErr(err)
			}
		}
	}
}

func redirected(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	return moved || asked
}

func explain(err error, oneServer bool) error {
	switch {
	case oneServer && (redirected(err) || redis.HasErrorPrefix(err, "CROSSSLOT")):
		return fmt.Errorf("the server is part of a Cluster, so its URL must start with redis+cluster://: %w", err)
	case errors.Is(err, context.DeadlineExceeded):
		return errTimeout // not to be taken for the caller's own deadline
	}
	return err
}

// decode works out each call's results from the counters that it found.
func (w *sender) decode(backend *backend, b *batch, s *script, received time.Time) error {
	r := reply{rest: s.cmd.Val()}
	now := r.number()
	for _, c := range s.calls {
		items := b.itemsOf(c)
		w.counters, w.items = r.counters(w.counters[:0], items), w.items[:0]
		if r.short {
			return errReply
		}
		for i := range items {
			w.items = append(w.items, items[i].Item)
			items[i].Limit.Advance(&w.counters[i].Counter, now)
		}
		group := store.Group{Items: w.items, Refused: c.refused, Guarded: c.guarded}
		wrote := false
		for k := range c.count - c.left {
			group.Results = b.results[c.firstResult+k:][:c.size]
			group.Apply(w.counters)
			for i := range items {
				if w.counters[i].Changed {
					backend.refusals.forget(items[i].ID)
					w.counters[i].Changed, wrote = false, true
				}
			}
		}
		if !wrote && !c.partial {
			backend.refusals.remember(items, &group, w.counters, moment{clock: b.clock, now: now, sent: b.sentAt, received: received})
		}
	}
	if r.rest != "" {
		return errReply
	}
	return nil
}
