package simulation

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/events"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/rules"
)

const (
	storeTimeout = 100 * time.Millisecond
	// recovery is how long a node may take to use the store again, and to write back.
	recovery = 3 * time.Second
)

var silent = slog.New(slog.DiscardHandler)

// A span is a stretch of time, counted from the midnight at which the run's calendar windows end.
type span struct{ from, to time.Duration }

func (s span) overlaps(other span) bool { return s.from <= other.to && other.from <= s.to }

func (s span) extended(by time.Duration) span { return span{s.from, s.to + by} }

// A node is one life of a process.
type node struct {
	id      int
	dir     string
	link    *remotetest.Node
	limiter *headgate.Limiter
	live    *rules.Live
	sender  *events.Sender
	engine  *engine.Engine
	serving sync.WaitGroup

	// The run's lock guards the rest.
	policy        *policy
	table         table
	faults        []fault
	ended, killed bool
	endedAt       time.Duration
}

// A fault is one of a node's link to the store.
type fault struct {
	span
	remotetest.Faults
}

// faultDuring reports whether the node had a fault then, or was still recovering from one.
func (n *node) faultDuring(s span) bool {
	return slices.ContainsFunc(n.faults, func(f fault) bool { return f.extended(recovery).overlaps(s) })
}

// lostCallsDuring is for the faults that leave a call's outcome unknown.
func (n *node) lostCallsDuring(s span) bool {
	return slices.ContainsFunc(n.faults, func(f fault) bool { return !f.Down && f.overlaps(s) })
}

// mayHaveLost reports whether the node ended before it could tell the store of what it did at that time.
func (n *node) mayHaveLost(at span) bool {
	const unsent = 1500 * time.Millisecond
	return n.ended && (n.killed && at.to+unsent >= n.endedAt || slices.ContainsFunc(n.faults, func(f fault) bool {
		return f.to+15*time.Second >= n.endedAt && at.to+unsent >= f.from
	}))
}

func (r *run) write(n *node, name string, content any) {
	r.must(os.WriteFile(filepath.Join(n.dir, name), fmt.Append(nil, content), 0o600))
}

func (r *run) startNode() {
	n := &node{id: len(r.nodes), dir: r.TempDir(), link: r.db.NewNode(r, nil), policy: r.policy, table: r.table}
	n.link.Set(remotetest.Faults{RoundTrip: r.roundTrip})
	r.write(n, "policy.yaml", n.policy)
	r.write(n, "users.jsonl", n.table)
	var err error
	n.live, err = rules.Open(filepath.Join(n.dir, "policy.yaml"))
	r.must(err)
	n.limiter = headgate.New(headgate.Config{Store: n.link, Timeout: storeTimeout})
	receiver, err := events.NewReceiver("http://127.0.0.1/events", "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX")
	r.must(err)
	receiver.Transport = &r.receiver
	n.sender = events.Start(n.limiter, receiver, silent)
	n.engine = engine.New(engine.Config{Limiter: n.limiter, Policy: n.live, Agent: ops.Of(n.limiter), Notifier: n.sender, Log: silent})
	r.Cleanup(n.close)
	r.locked(func() { r.nodes, r.serving = append(r.nodes, n), append(r.serving, n) })
}

func (n *node) close() {
	n.sender.Close()
	n.limiter.Close()
	n.link.Close()
}

// replaceNode stops a node once its requests have ended or, to kill it, cuts it off for good.
func (r *run) replaceNode(kill bool) {
	n := pick(r.dice, r.serving...)
	r.note("node %d ends; killed: %v", n.id, kill)
	r.startNode()
	r.locked(func() {
		r.serving = slices.DeleteFunc(r.serving, func(other *node) bool { return other == n })
		if n.ended, n.killed, n.endedAt = true, kill, r.now(); kill {
			n.link.Set(remotetest.Faults{Down: true})
			n.faults = append(n.faults, fault{span{r.now(), time.Hour}, remotetest.Faults{Down: true}})
		}
	})
	r.background.Go(func() {
		n.serving.Wait()
		if n.close(); !kill {
			r.locked(func() { n.endedAt = r.now() })
		}
	})
}

// breakLinks cuts off one node, or all.
func (r *run) breakLinks() {
	f := fault{span{r.now(), r.now() + r.upTo(4*time.Second)}, pick(r.dice,
		remotetest.Faults{Down: true}, remotetest.Faults{Down: true}, remotetest.Faults{LoseRequests: true}, remotetest.Faults{LoseReplies: true},
		remotetest.Faults{RoundTrip: 3 * storeTimeout / 2}, remotetest.Faults{RoundTrip: 4 * storeTimeout / 5})}
	for _, n := range pick(r.dice, r.serving, []*node{pick(r.dice, r.serving...)}) {
		if len(n.faults) > 0 && n.faults[len(n.faults)-1].to >= f.from {
			continue
		}
		r.note("node %d has %+v until %v", n.id, f.Faults, f.to)
		r.locked(func() { n.faults = append(n.faults, f) })
		n.link.Set(f.Faults)
		r.background.Go(func() {
			time.Sleep(f.to - f.from)
			r.locked(func() {
				if !n.killed {
					n.link.Set(remotetest.Faults{RoundTrip: r.roundTrip})
				}
			})
		})
	}
}

// catchUp gives a node the latest table and policy, after a broken one.
func (r *run) catchUp(n *node) {
	if n.policy == r.policy && n.table.String() == r.table.String() {
		return
	}
	r.note("node %d reloads", n.id)
	r.write(n, "policy.yaml", "rules: [{name: broken}]")
	if before := n.live.Current(); n.live.Reload() == nil || n.live.Current() != before {
		r.Error("a broken policy was taken")
	}
	r.write(n, "policy.yaml", r.policy)
	r.write(n, "users.jsonl", r.table)
	r.must(n.live.Reload())
	r.must(n.live.ReloadTables(r.Context(), time.Now()))
	r.locked(func() { n.policy, n.table = r.policy, r.table })
}

// A change is an operator's.
type change struct {
	ops.Change
	span
	key   string
	maker *node
}

// spread is how long a change may take to reach a node, and clockError how far off a node may end one.
const spread, clockError = 2 * time.Second, 300 * time.Millisecond

// changeOn returns the change to a rule that the node may have, and whether it must have it.
func (r *run) changeOn(n *node, name string) (c *change, surely bool) {
	now := r.now()
	if c = r.changes[name]; c == nil || now > c.to+clockError {
		return nil, false
	}
	spreading := span{c.from - time.Second, c.from + spread}
	return c, now > spreading.to && now < c.to-clockError && !n.faultDuring(spreading) && !c.maker.faultDuring(spreading) && !c.maker.ended
}

// operate blocks, overrides or resets a key that has been seen, or switches its rule.
func (r *run) operate() {
	if len(r.counters) == 0 {
		return
	}
	n, of := pick(r.dice, r.serving...), pick(r.dice, r.counters...)
	agent, units, lasts := n.engine.Agent(), 1+r.Int64N(30), 2*time.Second+r.upTo(4*time.Second)
	c := &change{Change: ops.Change{Kind: pick(r.dice, ops.Mode, ops.Block, ops.Override, ops.Override, "reset"), Rule: of.rule.name}, key: of.key, maker: n}
	if old, _ := r.changeOn(n, c.Rule); old != nil {
		return
	}
	if c.Subject = agent.Subject(of.forOperators); c.Kind == ops.Mode || of.rule.fair {
		c.Change = ops.Change{Kind: ops.Mode, Rule: c.Rule, Mode: pick(r.dice, rules.Modes...)}
	} else if c.Kind == ops.Override && !r.oneIn(3) {
		c.Numbers = &ops.Numbers{Units: units, Period: c.Subject.Limit.Period, Capacity: units}
	}
	r.note("node %d: %s %s %q %s %+v for %v", n.id, c.Kind, c.Rule, c.key, c.Mode, c.Numbers, lasts)
	c.span = span{r.now(), r.now() + lasts}
	if c.Kind == "reset" {
		_ = c.Subject.Reset(r.Context(), n.limiter) // one that fails may have acted too
		r.locked(func() { of.resets = append(of.resets, span{c.from, r.now() + storeTimeout}) })
		return
	}
	r.changes[c.Rule] = c
	_, _, err := agent.Make(r.Context(), c.Change, lasts)
	r.must(err)
}

// A receiver stands in for the network, as sockets cannot run on virtual time.
type receiver struct {
	mu        sync.Mutex
	downUntil time.Time
	taken     []events.Event
}

func (r *receiver) RoundTrip(request *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Now().Before(r.downUntil) {
		return nil, context.DeadlineExceeded
	}
	var e events.Event
	err := json.NewDecoder(request.Body).Decode(&e)
	r.taken = append(r.taken, e)
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, err
}

func (r *run) breakReceiver() {
	r.receiver.mu.Lock()
	defer r.receiver.mu.Unlock()
	r.receiver.downUntil = time.Now().Add(r.upTo(4 * time.Second))
}
