package ops

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

// Snapshot holds the changes in force at one moment. It is immutable, and a nil
// one holds none.
type Snapshot struct {
	agent   *Agent
	changes []Change
	// least is the mode that the switch over everything sets as a floor.
	least  rules.Mode
	byRule map[string]*ruleChanges
}

type ruleChanges struct {
	mode    rules.Mode
	hasMode bool
	byKey   map[string]*keyChanges // by digest
}

type keyChanges struct {
	override, block *Change
	// last spares each request the building of a limit.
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

func newSnapshot(a *Agent, changes []Change) *Snapshot {
	if len(changes) == 0 {
		return nil
	}
	f := &Snapshot{agent: a, changes: changes, byRule: map[string]*ruleChanges{}}
	for i := range changes {
		c := &changes[i]
		if f.byRule[c.Rule] == nil {
			f.byRule[c.Rule] = &ruleChanges{byKey: map[string]*keyChanges{}}
		}
		f.byRule[c.Rule].add(c)
	}
	if all := f.byRule[Everything]; all != nil {
		f.least = all.mode
	}
	return f
}

func (r *ruleChanges) add(c *Change) {
	ofKey := func() *keyChanges {
		if r.byKey[c.Subject.digest()] == nil {
			r.byKey[c.Subject.digest()] = &keyChanges{}
		}
		return r.byKey[c.Subject.digest()]
	}
	switch mode := slices.Index(rules.Modes, c.Mode); {
	case c.Kind == Override:
		ofKey().override = c
	case c.Kind == Block:
		ofKey().block = c
	case c.Kind == Mode && mode >= 0:
		r.mode, r.hasMode = rules.Mode(mode), true
	}
}

// Changes lists them, newest first. The slice must not be changed.
func (f *Snapshot) Changes() []Change {
	if f == nil {
		return nil
	}
	return f.changes
}

// Find returns the change in force that one like c would replace.
func (f *Snapshot) Find(c Change) (Change, bool) {
	i := slices.IndexFunc(f.Changes(), func(other Change) bool { return other.Rule == c.Rule && other.name() == c.name() })
	if i < 0 {
		return Change{}, false
	}
	return f.changes[i], true
}

// Mode returns the mode of a rule or a shedder, given the one in its file. The
// switch over everything only ever makes it more lenient.
func (f *Snapshot) Mode(rule string, stated rules.Mode) rules.Mode {
	if f == nil {
		return stated
	}
	if r := f.byRule[rule]; r != nil && r.hasMode {
		stated = r.mode
	}
	return max(stated, f.least)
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
func (f *Snapshot) OnKey(rule, key string, limit headgate.Limit) Effect {
	if f == nil || f.byRule[rule] == nil || len(f.byRule[rule].byKey) == 0 {
		return Effect{Limit: limit}
	}
	byKey := f.byRule[rule].byKey
	changes := byKey[f.agent.digest(key)]
	if owner, isTwin := rules.PreflightOf(key); changes == nil && isTwin {
		changes = byKey[f.agent.digest(owner)]
	}
	return f.effect(changes, limit)
}

// OnSubject is OnKey for a key that may be known only by its digest.
func (f *Snapshot) OnSubject(s Subject, limit headgate.Limit) Effect {
	if f == nil || f.byRule[s.Rule] == nil {
		return Effect{Limit: limit}
	}
	return f.effect(f.byRule[s.Rule].byKey[s.digest()], limit)
}

func (f *Snapshot) effect(k *keyChanges, limit headgate.Limit) Effect {
	e := Effect{Limit: limit}
	if k == nil {
		return e
	}
	if k.block != nil {
		e.BlockedFor = max(k.block.Ends.Sub(f.agent.Now()), 0)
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
	if to = to.WithFailureMode(from.FailureMode()); err != nil {
		to = from
	}
	k.last.Store(&renumbered{from, to})
	return to
}
