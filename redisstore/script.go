package redisstore

import (
	"context"
	"embed"
	"encoding/binary"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/remote"
	"github.com/headgate/headgate/internal/store"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// program holds the first arguments of EVALSHA and EVAL for one Lua script. They are converted to
// interfaces once, so that a call does not allocate them.
type program struct {
	byHash, bySource [2]any
	// routed is the program for a command whose first key only steers a proxy.
	routed *program
}

var decideAny, decidePlain = newProgram("decide.lua"), newProgram("decide_plain.lua")

func newProgram(name string) *program {
	boxed := func(source string) *program {
		return &program{byHash: [2]any{"evalsha", redis.NewScript(source).Hash()}, bySource: [2]any{"eval", source}}
	}
	source := assemble(name)
	p := boxed(source)
	p.routed = boxed("table.remove(KEYS, 1) " + source)
	return p
}

var pasteLine = regexp.MustCompile(`--paste \S+`)

// assemble reads a Lua file, with the files that it names pasted in.
func assemble(name string) string {
	text, err := luaFiles.ReadFile("lua/" + name)
	if err != nil {
		panic(err) // it is embedded
	}
	return pasteLine.ReplaceAllStringFunc(string(text), func(line string) string { return assemble(strings.Fields(line)[1]) })
}

// The flags of a group, as decide.lua reads them.
const (
	flagRefused = 1
	flagGuarded = 2
)

// script is one run of a program, for some calls of a batch.
type script struct {
	*program
	calls []*remote.Call
	plan  *plan
	args  []any
	cmd   *redis.StringCmd
}

// plan is a script's first argument. It notes when go-redis writes it to a
// connection, because a script that was never written cannot have run.
type plan struct {
	bytes   []byte
	written atomic.Bool
}

func (p *plan) MarshalBinary() ([]byte, error) {
	p.written.Store(true)
	return p.bytes, nil
}

// once keeps go-redis from sending a command again after a lost reply, which
// would charge twice.
type once struct{ *redis.StringCmd }

func (once) NoRetry() bool { return true }

func (s *script) command(ctx context.Context, withSource bool) redis.Cmder {
	if s.cmd != nil {
		s.args = slices.Clone(s.args) // a client's hook may have kept the last command
	}
	if copy(s.args, s.byHash[:]); withSource {
		copy(s.args, s.bySource[:])
	}
	s.cmd = redis.NewStringCmd(ctx, s.args...)
	s.cmd.SetFirstKeyPos(3)
	return once{s.cmd}
}

// routeByTag puts the bare tag before the script's keys. A proxy sends a script
// where its first key hashes to, so every counter of a key then stays on one server
// even if the proxy hashes whole names.
func (s *script) routeByTag(names names) {
	tag := string(names.appendTag(nil, s.calls[0].Items[0].Digest))
	s.program, s.args[2] = s.routed, s.args[2].(int)+1
	s.args = slices.Insert(s.args, 3, any(tag))
}

// check is what items that differ only in their key have in common.
type check struct {
	limit      *store.Limit
	name       limitDigest
	op         store.Op
	cost, time int64
	lease      algorithm.Lease
}

// encoder writes the arguments that decide.lua describes. Its memory is used again.
type encoder struct {
	counters map[store.CounterID]byte
	checks   []check
	plan     []byte
	steps    []byte

	// These cache the last limit and plan. On a Cluster each key has its own script, and most repeat
	// them.
	lastIdentity string
	lastName     limitDigest
	lastPlan     []byte
}

// encode sets a script's arguments. Calendar windows are listed around the time near.
// With wasFull, the script first finds out whether the server is full.
func (e *encoder) encode(names names, b *remote.Batch, s *script, near int64, wasFull bool) {
	if e.counters == nil {
		e.counters = map[store.CounterID]byte{}
	}
	clear(e.counters)
	e.checks, e.steps = e.checks[:0], e.steps[:0]
	now := int64(-1)
	if b.Clock != 0 {
		now, near = b.Now, b.Now
	}
	e.plan = appendNumbers(e.plan[:0], now)

	s.cmd, s.args = nil, make([]any, 3, 5+len(s.calls))
	for _, c := range s.calls {
		size, extra := byte(len(c.Items)), flagIf(c.Refused, flagRefused)|flagIf(c.Guarded, flagGuarded)
		if c.IsSimple() {
			size, extra = 0, byte(c.Repeats)
		}
		items := c.Items
		for i := range items {
			number := e.checkNumber(&items[i].Item, near)
			counter := e.counters[items[i].ID]
			if counter == 0 {
				s.args = append(s.args, names.counter(items[i].Digest, e.checks[number-1].name))
				counter = byte(len(s.args) - 3)
				e.counters[items[i].ID] = counter
			}
			e.steps = append(e.steps, counter, byte(number), size, extra)
		}
	}
	s.args[2] = len(s.args) - 3
	if !slices.Equal(e.lastPlan, e.plan) {
		e.lastPlan = slices.Clone(e.plan)
	}
	s.plan = &plan{bytes: e.lastPlan}
	if s.program, s.args = decidePlain, append(s.args, s.plan); wasFull || !e.isPlain(s) {
		s.program, s.args = decideAny, append(s.args, string(e.steps))
	}
	if wasFull {
		s.args = append(s.args, "full")
	}
}

// isPlain reports whether decide_plain.lua can run the script that was just encoded.
func (e *encoder) isPlain(s *script) bool {
	one := &s.calls[0].Items[0].Item
	return len(e.checks) == 1 && len(e.counters) == len(s.calls) &&
		remote.Divisible(one) && !one.Limit.Kind.ListsCharges() && one.Limit.Calendar == nil &&
		!slices.ContainsFunc(s.calls, func(c *remote.Call) bool { return !c.IsSimple() || c.Repeats > 1 })
}

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

// checkNumber adds an item's check to the plan if it is new. Numbers start at 1.
func (e *encoder) checkNumber(one *store.Item, near int64) int {
	for i := len(e.checks) - 1; i >= 0; i-- {
		if c := &e.checks[i]; c.limit == one.Limit && c.op == one.Op && c.cost == one.Cost && c.time == one.Time && c.lease == one.Lease {
			return i + 1
		}
	}
	limit := one.Limit
	if limit.Identity != e.lastIdentity {
		e.lastIdentity, e.lastName = limit.Identity, digestLimit(limit.Identity)
	}
	e.checks = append(e.checks, check{limit, e.lastName, one.Op, one.Cost, one.Time, one.Lease})
	period := limit.Period
	if limit.Calendar != nil {
		period = 0
	}
	capacity := limit.Capacity
	if limit.Soft {
		capacity = math.MaxInt64
	}
	e.plan = appendNumbers(append(e.plan, byte(limit.Kind), byte(one.Op)), limit.Rate, period, capacity, one.Cost, one.Time)
	if limit.Calendar != nil {
		start, end := limit.Window(near)
		before, _ := limit.Window(start - 1)
		_, after := limit.Window(end)
		e.plan = appendNumbers(e.plan, before, start, end, after)
	} else {
		e.plan = appendNumbers(append(e.plan, one.Lease.ID[:]...), one.Lease.Life, 0)
	}
	return len(e.checks)
}

func appendNumbers(to []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		to = binary.LittleEndian.AppendUint64(to, math.Float64bits(float64(n)))
	}
	return to
}
