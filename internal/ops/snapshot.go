package ops

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

// Snapshot is how a decision reads the changes in force, without a lock. A nil
// one holds none. Each change makes a new Snapshot, whose modes are fixed. The
// tables of keys and networks are shared with later ones, so that a change need
// not copy them: take a Snapshot for each decision, and do not keep it.
type Snapshot struct {
	agent  *Agent
	counts Counts
	// least is the mode that an operator has set for all rules at once. No rule is stricter than it.
	least rules.Mode
	modes map[string]rules.Mode
	// keys has a table, from digest to *keyChanges, for each rule that has a changed key.
	keys map[string]*table
	// networks has a table, from netip.Prefix to *Change, for each size of blocked network.
	networks map[networkSize]*table
}

// Counts says how many changes of each kind are in force.
type Counts struct {
	Overrides, Blocks, Modes int
	// Everything is 1 while the switch over everything, which is not among Modes, is in force.
	Everything int
}

// Total adds them up.
func (c Counts) Total() int { return c.Overrides + c.Blocks + c.Modes + c.Everything }

func (c *Counts) add(change *Change, n int) {
	switch {
	case change == nil:
	case change.Kind == Override:
		c.Overrides += n
	case change.Kind == Block:
		c.Blocks += n
	case change.Kind == Mode && change.Rule == Everything:
		c.Everything += n
	case change.Kind == Mode:
		c.Modes += n
	}
}

type table struct {
	sync.Map
	size int // belongs to the holder of the change set's lock
}

type networkSize struct{ addressBits, prefixBits int }

// keyChanges is immutable but for last.
type keyChanges struct {
	override, block *Change
	// last caches the limit that was built for the last request.
	last atomic.Pointer[renumbered]
}

type renumbered struct{ from, to headgate.Limit }

// Snapshot costs one atomic load.
func (a *Agent) Snapshot() *Snapshot {
	if a == nil {
		return nil
	}
	return a.snapshot.Load()
}

// with returns a Snapshot in which next has the place of old. One of them may be nil.
func (s *Snapshot) with(a *Agent, old, next *Change) *Snapshot {
	if s == nil {
		s = &Snapshot{agent: a}
	} else {
		s = new(*s)
	}
	s.counts.add(old, -1)
	s.counts.add(next, 1)
	switch c := cmp.Or(next, old); {
	case c.Kind == Mode:
		s.setMode(c.Rule, next)
	case c.Network.IsValid():
		setIn(&s.networks, networkSize{c.Network.Addr().BitLen(), c.Network.Bits()}, c.Network, next)
	case c.Kind == Override, c.Kind == Block:
		s.setKey(c, next)
	}
	if s.counts.Total() == 0 {
		return nil
	}
	return s
}

func (s *Snapshot) setMode(rule string, c *Change) {
	modes := map[string]rules.Mode{}
	maps.Copy(modes, s.modes)
	delete(modes, rule)
	if c != nil && slices.Contains(rules.Modes, c.Mode) {
		modes[rule] = rules.Mode(slices.Index(rules.Modes, c.Mode))
	}
	s.modes, s.least = modes, modes[Everything]
}

func (s *Snapshot) setKey(like, next *Change) {
	k := &keyChanges{}
	if old := s.keys[like.Rule].ofKey(like.Subject.digest()); old != nil {
		k.override, k.block = old.override, old.block
	}
	if like.Kind == Override {
		k.override = next
	} else {
		k.block = next
	}
	if k.override == nil && k.block == nil {
		k = nil
	}
	setIn(&s.keys, like.Rule, like.Subject.digest(), k)
}

// setIn stores a value in one of some tables or, if it is nil, removes the key.
// Decisions may be reading the map, so it is copied if a table comes or goes.
func setIn[Name comparable, Value any](tables *map[Name]*table, name Name, key any, value *Value) {
	t, existed := (*tables)[name]
	if !existed {
		t = &table{}
	}
	if value == nil {
		if _, had := t.LoadAndDelete(key); had {
			t.size--
		}
	} else if _, had := t.Swap(key, value); !had {
		t.size++
	}
	if existed != (t.size > 0) {
		next := map[Name]*table{name: t}
		if maps.Copy(next, *tables); t.size == 0 {
			delete(next, name)
		}
		*tables = next
	}
}

func (t *table) ofKey(digest string) *keyChanges {
	if t == nil {
		return nil
	}
	found, _ := t.Load(digest)
	changes, _ := found.(*keyChanges)
	return changes
}

// Counts costs the same however many changes there are.
func (s *Snapshot) Counts() Counts {
	if s == nil {
		return Counts{}
	}
	return s.counts
}

// Mode returns the mode of a rule or a shedder, given the one in its file. A mode that is set for
// all rules at once can only make it more lenient.
func (s *Snapshot) Mode(rule string, stated rules.Mode) rules.Mode {
	if s == nil {
		return stated
	}
	if mode, switched := s.modes[rule]; switched {
		stated = mode
	}
	return max(stated, s.least)
}

// BlocksAddresses reports whether [Snapshot.BlockedFor] can be above 0.
// The switch over everything suspends the blocks of addresses, as it does the others.
func (s *Snapshot) BlocksAddresses() bool {
	return s != nil && len(s.networks) > 0 && s.least == rules.Enforce
}

// BlockedFor is above 0 while every request from client, which is an address or a
// network, is to be refused.
func (s *Snapshot) BlockedFor(client netip.Prefix) (longest time.Duration) {
	if !s.BlocksAddresses() {
		return 0
	}
	for _, block := range s.BlocksOn(client) {
		longest = max(longest, block.Ends.Sub(s.agent.Now()))
	}
	return longest
}

// BlocksOn returns, in no order, the blocks that cover all of client, or the IPv4
// address that it carries. It makes one lookup for each size of blocked network.
func (s *Snapshot) BlocksOn(client netip.Prefix) (blocks []Change) {
	if s == nil {
		return nil
	}
	addr := client.Addr().Unmap()
	if carried := rules.CountedAddr(addr); carried != addr && client.IsSingleIP() {
		blocks = s.BlocksOn(netip.PrefixFrom(carried, carried.BitLen()))
	}
	for size, networks := range s.networks {
		if size.addressBits != addr.BitLen() || size.prefixBits > client.Bits() {
			continue
		}
		network, _ := addr.Prefix(size.prefixBits) // the size is that of a valid prefix
		if block, ok := networks.Load(network); ok {
			blocks = append(blocks, *block.(*Change))
		}
	}
	return blocks
}

// Effect is what the changes do to one key under one rule. A block wins over an override.
type Effect struct {
	// Limit has the numbers that apply.
	Limit headgate.Limit
	// Renumbered reports that they are an override's, and Unlimited that it lifts the limit.
	Renumbered, Unlimited bool
	// BlockedFor is above 0 while the key is blocked.
	BlockedFor time.Duration
}

// OnKey hashes the key only if some key of the rule has a change.
func (s *Snapshot) OnKey(rule, key string, limit headgate.Limit) Effect {
	if s == nil || s.keys[rule] == nil {
		return Effect{Limit: limit}
	}
	changes := s.keys[rule].ofKey(s.agent.digest(key))
	if owner, isTwin := rules.PreflightOf(key); changes == nil && isTwin {
		changes = s.keys[rule].ofKey(s.agent.digest(owner))
	}
	return s.effect(changes, limit)
}

// OnSubject is OnKey for a key that may be known only by its digest.
func (s *Snapshot) OnSubject(subject Subject, limit headgate.Limit) Effect {
	if s == nil {
		return Effect{Limit: limit}
	}
	return s.effect(s.keys[subject.Rule].ofKey(subject.digest()), limit)
}

func (s *Snapshot) effect(k *keyChanges, limit headgate.Limit) Effect {
	e := Effect{Limit: limit}
	if k == nil {
		return e
	}
	if k.block != nil {
		e.BlockedFor = max(k.block.Ends.Sub(s.agent.Now()), 0)
	}
	switch {
	case k.override == nil:
	case k.override.Numbers == nil:
		e.Unlimited = e.BlockedFor == 0
	default:
		e.Limit, e.Renumbered = k.renumber(limit), true
	}
	return e
}

// renumber leaves the limit as it is if the numbers do not suit it, as can
// happen after the rule has been given another algorithm.
func (k *keyChanges) renumber(from headgate.Limit) headgate.Limit {
	if last := k.last.Load(); last != nil && last.from == from {
		return last.to
	}
	to, err := LimitOf(from).With(*k.override.Numbers).Build()
	if to = to.WithFailureMode(from.FailureMode()).WithTolerance(from.Tolerance()); err != nil {
		to = from
	}
	k.last.Store(&renumbered{from, to})
	return to
}
