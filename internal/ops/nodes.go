package ops

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"time"
	"weak"

	"github.com/headgate/headgate/internal/store"
)

const (
	// maxNodes bounds each list that has a record for each node.
	maxNodes         = 1000
	nodeLife         = 4 * reportEvery
	maxReportedRules = 200
)

var nodeList = store.List{Name: "nodes", Most: maxNodes, Evict: true}

// The kinds of rule, and but for the last, of source.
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
}

// Source is a policy or an Envoy config that a node enforces.
type Source struct {
	Kind    string     `json:"kind"`
	Version string     `json:"version"`
	Rules   []RuleInfo `json:"rules"`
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
}

// describe lists at most so many rules; a negative number is no bound.
func (a *Agent) describe(most int) Node {
	node := a.self
	node.Degraded, node.Changes = a.shared != nil && a.shared.Degraded(), len(a.Snapshot().Changes())
	for _, describe := range a.sources.Range {
		if source, inUse := describe.(func() (Source, bool))(); inUse {
			node.Sources = append(node.Sources, source)
		}
	}
	slices.SortFunc(node.Sources, func(a, b Source) int { return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Version, b.Version)) })
	node.Sources = slices.CompactFunc(node.Sources, func(a, b Source) bool { return a.Kind == b.Kind && a.Version == b.Version })
	for i := 0; most >= 0 && i < len(node.Sources); i++ {
		source := &node.Sources[i]
		source.Rules = source.Rules[:min(len(source.Rules), most)]
		most -= len(source.Rules)
	}
	return node
}

// Nodes returns this node, then the others by host. With an error, which is the
// store's, it returns this one alone.
func (a *Agent) Nodes(ctx context.Context) ([]Node, error) {
	others, err := readOthers[Node](ctx, a, nodeList)
	slices.SortFunc(others, func(a, b Node) int { return cmp.Or(cmp.Compare(a.Host, b.Host), a.Started.Compare(b.Started)) })
	return append([]Node{a.describe(-1)}, others...), err
}

// RulesOf lists the rules of some nodes, each as the first node that has it states it.
func RulesOf(nodes []Node) []RuleInfo {
	var all []RuleInfo
	seen := map[string]bool{}
	for _, node := range nodes {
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
