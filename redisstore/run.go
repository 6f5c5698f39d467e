package redisstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/remote"
)

const (
	maxRounds     = 6                    // of sending scripts that did not run
	migrationWait = 2 * time.Millisecond // doubles at each round
)

// fullFor is how long scripts go on asking whether a server is full, after one found it so.
const fullFor = time.Minute

func (s *server) noteFull() { s.fullAt.Store(new(time.Now())) }

func (s *server) wasFull() bool {
	at := s.fullAt.Load()
	return at != nil && time.Since(*at) < fullFor
}

func (s *server) hasRun(p *program) bool {
	_, ran := s.ran.Load(p)
	return ran
}

func (s *server) noteRun(p *program) {
	if !s.hasRun(p) {
		s.ran.Store(p, true)
	}
}

// runner takes a batch to Redis as scripts. Its memory is used again.
type runner struct {
	encoder
	scripts []script
	byKey   map[remote.Digest]int
	link    *link
	layout  layout // as it was when the batch was split
}

var runners = sync.Pool{New: func() any { return &runner{byKey: map[remote.Digest]int{}} }}

func (s *server) Run(ctx context.Context, b *remote.Batch) (err error) {
	d := s.driver
	l := d.link.Load()
	if err := cmp.Or(d.err, l.fault()); err != nil {
		fail(b.Calls, err, true)
		return err
	}
	w := runners.Get().(*runner)
	defer runners.Put(w)
	w.link, w.layout = l, l.layout()
	w.split(b)
	pending := make([]*script, len(w.scripts))
	for i := range w.scripts {
		pending[i] = &w.scripts[i]
		w.prepare(s.driver.names, b, pending[i], b.Opened.UnixMicro(), s.wasFull())
	}
	w.send(ctx, s, b, pending)

	answered := false
	for i := range w.scripts {
		script := &w.scripts[i]
		failure := script.cmd.Err()
		if failure == nil {
			s.noteRun(script.program)
			failure = readReply(script.cmd.Val(), script.calls)
		}
		if failure != nil {
			err = d.explain(l, failure)
			fail(script.calls, err, !script.plan.written.Load() || refusedUnrun(failure))
		}
		answered = answered || failure == nil || redis.IsTryAgainError(failure) || l.failsSomeKeys(failure)
	}
	if answered {
		return nil
	}
	l.doubtSlots()
	return err
}

func fail(calls []*remote.Call, err error, notApplied bool) {
	for _, c := range calls {
		c.Err, c.NotApplied = err, notApplied
	}
}

func (w *runner) prepare(names names, b *remote.Batch, s *script, near int64, wasFull bool) {
	if w.encode(names, b, s, near, wasFull); w.layout == unknownLayout || w.layout == shardedByName {
		s.routeByTag(names)
	}
}

// errSeveralKeys is for a call that was already queued when the store was found to be sharded.
var errSeveralKeys = errors.New("the store has turned out to be sharded, and the call's keys are not on one server")

// split makes one script of a batch, or else one for each key.
func (w *runner) split(b *remote.Batch) {
	clear(w.byKey)
	w.scripts = w.scripts[:0]
	for _, c := range b.Calls {
		at, known := 0, len(w.scripts) > 0
		if w.layout != oneServer {
			key := c.Items[0].Digest
			if slices.ContainsFunc(c.Items, func(item remote.Item) bool { return item.Digest != key }) {
				c.Err, c.NotApplied = errSeveralKeys, true
				continue
			}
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

// send sends the scripts, and again those that are known not to have run.
func (w *runner) send(ctx context.Context, s *server, b *remote.Batch, pending []*script) {
	l, client := w.link, w.link.clientOf(s)
	// Learning that the server lacks a program would cost a round trip.
	load := slices.ContainsFunc(pending, func(one *script) bool { return !s.hasRun(one.program) })
	for round := 0; ; round++ {
		w.exchange(ctx, client, pending, load)
		if round == maxRounds {
			return
		}
		// Retry through the Cluster's client, which follows redirections, and not through one
		// server's.
		client, load = l.client, false
		migrating := false
		pending = slices.DeleteFunc(pending, func(one *script) bool {
			switch err := one.cmd.Err(); {
			case err == nil && len(one.cmd.Val()) == numberBytes:
				// The server's time is outside the calendar windows that it was sent.
				w.prepare(s.driver.names, b, one, (&reply{rest: one.cmd.Val()}).number(), s.wasFull())
			case hasCode(err, "OOM"):
				s.noteFull()
				w.prepare(s.driver.names, b, one, b.Opened.UnixMicro(), true)
			case err == nil:
				return true
			case redis.HasErrorPrefix(err, "NOSCRIPT"):
				load = true
			case redis.IsTryAgainError(err):
				migrating = true
			case redis.IsReadOnlyError(err), redirected(err) && l.cluster != nil:
				l.doubtSlots()
			default:
				return true
			}
			one.plan.written.Store(false)
			return false
		})
		if len(pending) == 0 {
			return
		}
		if deadline, _ := ctx.Deadline(); migrating {
			time.Sleep(min(migrationWait<<round, time.Until(deadline)/2))
		}
	}
}

// exchange leaves each script's outcome in its command. With load, the first of
// each program carries its source, which the server then keeps. Behind a proxy
// they all do, as each may go to another server.
func (w *runner) exchange(ctx context.Context, client redis.UniversalClient, scripts []*script, load bool) {
	if len(scripts) == 1 {
		_ = client.Process(ctx, scripts[0].command(ctx, load))
		return
	}
	pipeline := client.Pipeline()
	for i, one := range scripts {
		withSource := load && (w.link.cluster == nil ||
			!slices.ContainsFunc(scripts[:i], func(earlier *script) bool { return earlier.program == one.program }))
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
