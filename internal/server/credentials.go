package server

import "github.com/headgate/headgate/internal/rules"

// SetAddsCredentials says whether the proxy gives its upstream a key of its own. If
// so, the node warns of each policy that would let anybody use it.
func (n *Node) SetAddsCredentials(adds bool) {
	if added := n.addsCredentials.Swap(adds); !added {
		n.warnOfStrangers(n.policy.Current())
	}
}

// warnOfStrangers warns once for each load of the policy.
func (n *Node) warnOfStrangers(set *rules.Set) {
	if n.addsCredentials.Load() && n.checkedForStrangers.Swap(set) != set && !set.RefusesStrangers() {
		n.Log.Warn("--upstream-header-file adds a key to every request and no rule refuses unknown callers, so whoever reaches --listen can spend it: "+
			"count by a column of a table of your callers, or by a jwt claim, with on_missing_key: refuse", "version", set.Version)
	}
}
