package server

import (
	"context"
	"slices"

	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

func (n *Node) warnOfUnkeptTotals(ctx context.Context, set *rules.Set) {
	limiter := n.Engine.Limiter()
	if i := slices.IndexFunc(set.Rules, (*rules.Rule).Metered); i >= 0 && store.SharedOf(limiter) == nil && store.KeptOf(limiter) == nil {
		n.Log.WarnContext(ctx, "a metered rule's totals are lost when this node stops: give --state, --redis or --postgres", "rule", set.Rules[i].Name)
	}
}
