package admin

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/ops"
)

const (
	// confirmWait covers a node's next reading of the changes, and its report after that.
	confirmWait = 3500 * time.Millisecond
	confirmPoll = 150 * time.Millisecond
	// mostNamed bounds the nodes that a sentence or a change names.
	mostNamed = 10
)

// reportReach says which nodes have what the action did. If the caller asked, it
// first waits for those that may yet confirm it.
func (act *action) reportReach() {
	o := &act.outcome
	switch {
	case o.Scope == Saved:
		o.Reach = "This is saved in the node's state directory, and outlasts a restart."
	case o.Scope != Fleet:
		o.Reach = o.StoreName.in(scopeNotes[o.Scope])
	case len(act.changed) == 0:
		o.Reach = o.StoreName.in("This holds on every node that reaches {store}.")
		if away := slices.DeleteFunc(pointersTo(act.nodes[1:]), func(n *ops.Node) bool { return !n.Silent && !n.Degraded }); len(away) > 0 {
			o.Reach += " These may be counting on their own: " + act.nameNodes(away) + "."
		}
	default:
		last := act.changed[len(act.changed)-1]
		if act.wait {
			act.awaitConfirmation(last)
		}
		o.Reach = act.describeSpread(act.Agent.SpreadOf(last, act.nodes))
	}
	o.Changes = act.render(act.nodes, act.changed...)
}

func (act *action) awaitConfirmation(c ops.Change) {
	for deadline := time.Now().Add(confirmWait); time.Now().Before(deadline); {
		if !slices.ContainsFunc(act.Agent.SpreadOf(c, act.nodes).Unconfirmed, func(n *ops.Node) bool { return !n.Silent }) {
			return
		}
		time.Sleep(confirmPoll)
		act.nodes, _ = act.Agent.Nodes(act.call) // after an error they are as last seen
	}
}

func (act *action) describeSpread(s ops.Spread) string {
	total := len(act.nodes)
	switch {
	case total == 1:
		return act.storeName().in("This node has it, and no other is reporting to this {store}.")
	case len(s.Have) == total:
		return fmt.Sprintf("All %d nodes have it.", total)
	}
	sentence := fmt.Sprintf("Confirmed by %d of %d nodes.", len(s.Have), total)
	if len(s.Unconfirmed) > 0 {
		sentence += " Not by " + act.nameNodes(s.Unconfirmed) + act.storeName().in(". A node gets it within 2 seconds of reaching {store}.")
	}
	if len(s.Unable) > 0 {
		sentence += " An older release cannot block by address, so until they are upgraded these ignore it: " + act.nameNodes(s.Unable) + "."
	}
	return sentence
}

func (a *api) nameNodes(nodes []*ops.Node) string {
	var names []string
	for _, node := range nodes[:min(len(nodes), mostNamed)] {
		name := node.ID + " on " + node.Host
		if node.Silent {
			name += " (silent for " + Span(a.Agent.Now().Sub(node.Reported).Truncate(time.Second)) + ")"
		}
		names = append(names, name)
	}
	if more := len(nodes) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

func pointersTo(nodes []ops.Node) []*ops.Node {
	pointers := make([]*ops.Node, len(nodes))
	for i := range nodes {
		pointers[i] = &nodes[i]
	}
	return pointers
}

// render says of each change which of the nodes have it.
func (a *api) render(nodes []ops.Node, changes ...ops.Change) []Change {
	ids := func(nodes []*ops.Node) []string {
		ids := []string{}
		for _, node := range nodes[:min(len(nodes), mostNamed)] {
			ids = append(ids, node.ID)
		}
		return ids
	}
	rendered := make([]Change, len(changes))
	for i, c := range changes {
		spread := a.Agent.SpreadOf(c, nodes)
		rendered[i] = Change{
			Kind: c.Kind, Rule: c.Rule, Key: c.Target(), Effect: c.Effect(), Reason: c.Reason, By: c.By,
			Made: c.Made, Ends: c.Ends, EndsIn: max(c.Ends.Sub(a.Agent.Now()), 0).Milliseconds(), Pending: spread.Pending,
			Nodes: Spread{Total: len(nodes), Confirmed: len(spread.Have), Have: ids(spread.Have), Unconfirmed: ids(spread.Unconfirmed), Unable: ids(spread.Unable)},
		}
		if c.IsOfKey() {
			rendered[i].ID = c.Subject.ID()
		} else {
			rendered[i].IP = c.Target()
		}
	}
	return rendered
}
