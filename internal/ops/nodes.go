package ops

import (
	"cmp"
	"runtime"
	"slices"
	"time"
	"weak"

	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

const (
	// maxNodes bounds each list that has a record for each node.
	maxNodes         = 1000
	nodeLife         = 4 * reportEvery
	maxReportedRules = 200
)

var nodeList = store.List{Name: "nodes", Most: maxNodes, Evict: true}

// The kinds of rule. PolicyRule and EnvoyRule are also the kinds of a [Source].
const (
	PolicyRule = "policy"
	EnvoyRule  = "envoy"
	Shedder    = "shedder"
)

// Node is what a node says of itself.
type Node struct {
	ID      string    `json:"id"`
	Host    string    `json:"host"`
	Program string    `json:"program"`
	Started time.Time `json:"started"`
	// Degraded reports that the node finds the store, or a shard of it, failing.
	Degraded bool `json:"degraded"`
	// Changes is how many it has in force.
	Changes int      `json:"changes"`
	Sources []Source `json:"sources"`
	// Synced is when it last read the changes.
	Synced time.Time `json:"synced,omitzero"`
	// Features names what it can do beyond the first release.
	Features []string `json:"features,omitempty"`

	// Reported is the time of its last report, and Silent says that the next is overdue.
	Reported time.Time `json:"-"`
	Silent   bool      `json:"-"`
	// rulesExpire is when its report, which has its rules, does.
	rulesExpire time.Time
}

// addressBlocks is the feature of a node that follows blocks of addresses and networks.
const addressBlocks = "block_ip"

// Older reports whether the node runs the first release, which cannot block an
// address, confirm a change or say that it stops.
func (n *Node) Older() bool { return len(n.Features) == 0 }

// Source is a policy or an Envoy config that a node enforces.
type Source struct {
	Kind    string     `json:"kind"`
	Version string     `json:"version"`
	Rules   []RuleInfo `json:"rules"`
	// Omitted counts the rules that the report had no room for.
	Omitted int `json:"omitted,omitempty"`
}

// RuleInfo describes a rule or a shedder, as its file states it.
type RuleInfo struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	Mode string `json:"mode"`
	// Key names the attributes that a policy's rule counts by.
	Key []string `json:"key,omitempty"`
	// Limit is zero for a shedder, and where each request brings its own.
	Limit StoredLimit `json:"limit,omitzero"`
	// ShadowOnly reports that no change can make the rule refuse.
	ShadowOnly bool `json:"shadow_only,omitempty"`
	// Plans holds the other numbers that the policy's overrides may give a key. Nil is unlimited.
	Plans []*Numbers `json:"plans,omitempty"`
	// NumbersFrom names the attributes that may give a key any numbers.
	NumbersFrom []string `json:"numbers_from,omitempty"`
	rules.KeyForm
}

// Enforces has the Agent report the rules that owner enforces, until owner is
// garbage collected. So describe must reach them only through its argument.
func Enforces[T any](a *Agent, owner *T, describe func(*T) Source) {
	if a == nil {
		return
	}
	ref := weak.Make(owner)
	a.sources.Store(ref, func() (Source, bool) {
		if owner := ref.Value(); owner != nil {
			return describe(owner), true
		}
		return Source{}, false
	})
	runtime.AddCleanup(owner, a.sources.Delete, any(ref))
	a.reportSoon()
}

// describe returns this node's report, with no more than most rules. A negative most lists them
// all.
func (a *Agent) describe(most int) Node {
	node := a.self
	node.Degraded, node.Changes = a.shared != nil && a.shared.Degraded(), a.Snapshot().Counts().Total()
	a.changes.mu.Lock()
	if a.changes.syncedAt > 0 {
		node.Synced = time.UnixMilli(a.changes.syncedAt).UTC()
	}
	a.changes.mu.Unlock()
	for _, describe := range a.sources.Range {
		if source, inUse := describe.(func() (Source, bool))(); inUse {
			node.Sources = append(node.Sources, source)
		}
	}
	slices.SortFunc(node.Sources, func(a, b Source) int { return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Version, b.Version)) })
	node.Sources = slices.CompactFunc(node.Sources, func(a, b Source) bool { return a.Kind == b.Kind && a.Version == b.Version })
	for i := 0; most >= 0 && i < len(node.Sources); i++ {
		source := &node.Sources[i]
		source.Omitted = max(len(source.Rules)-most, 0)
		source.Rules = source.Rules[:len(source.Rules)-source.Omitted]
		most -= len(source.Rules)
	}
	return node
}

// RulesOf lists the rules of some nodes, each as the first node that has it states it.
// It leaves out a node that has been silent for long, whose rules may be gone.
func RulesOf(nodes []Node) []RuleInfo {
	var all []RuleInfo
	seen := map[string]bool{}
	for i, node := range nodes {
		if i > 0 && node.rulesExpire.Before(nodes[0].Reported) {
			continue
		}
		for _, source := range node.Sources {
			for _, rule := range source.Rules {
				if !seen[rule.Name] {
					seen[rule.Name], all = true, append(all, rule)
				}
			}
		}
	}
	return all
}
