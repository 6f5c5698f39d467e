package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

const defaultTopKeys, maxTopKeys = 20, 200

func (a *api) status(r *http.Request) (Status, error) {
	var traffic ops.History
	var trafficErr error
	var reading sync.WaitGroup
	reading.Go(func() { traffic, trafficErr = a.Agent.Traffic(r.Context()) })
	nodes, nodesErr := a.Agent.Nodes(r.Context())
	reading.Wait()

	s := Status{
		Scope: a.scopeOf(nodesErr, trafficErr), StoreName: a.storeName(),
		Now: a.Agent.Now(), Store: "healthy", SilentNodes: []Node{}, Rules: []Rule{}, Traffic: ops.Series{},
		Step: ops.TrafficStep.Milliseconds(), LastStep: time.UnixMilli(traffic.Last * ops.TrafficStep.Milliseconds()).UTC(),
	}
	if total := traffic.Rules[ops.Everything]; total != nil {
		s.Traffic = total
	}
	switch {
	case s.Scope == Local:
		s.Store = "memory"
	case a.Agent.Kept():
		s.Store = string(s.Scope)
	case s.Scope == Partial || slices.ContainsFunc(nodes, func(n ops.Node) bool { return n.Degraded && !n.Silent }):
		s.Store = "degraded"
	}
	for i, node := range nodes {
		list := &s.Nodes
		if node.Silent || i > 0 && nodesErr != nil {
			list = &s.SilentNodes
		}
		*list = append(*list, Node{
			ID: node.ID, Host: node.Host, Program: node.Program, Started: node.Started, Degraded: node.Degraded, Changes: node.Changes,
			Policies: versions(node, ops.PolicyRule), EnvoyConfigs: versions(node, ops.EnvoyRule), Reported: node.Reported, Older: node.Older(),
		})
		s.RulesOmitted = s.RulesOmitted || !node.Silent && slices.ContainsFunc(node.Sources, func(source ops.Source) bool {
			return source.Omitted > 0 && !slices.Contains(versions(nodes[0], source.Kind), source.Version)
		})
	}
	for _, rule := range ops.RulesOf(nodes) {
		s.Rules = append(s.Rules, Rule{
			Name: rule.Name, Kind: rule.Kind, Mode: a.modeOf(rule).String(), StatedMode: rule.Mode,
			Algorithm: rule.Limit.Algorithm, Limit: rule.Limit.String(), Key: rule.Key, NumbersFrom: rule.NumbersFrom, Traffic: traffic.Rules[rule.Name],
		})
		if own := a.Engine.Policy().Rule(rule.Name); own != nil && rule.Kind == ops.PolicyRule {
			s.Rules[len(s.Rules)-1].Metered = own.Metered()
		}
	}
	return s, nil
}

func versions(node ops.Node, kind string) []string {
	found := []string{}
	for _, source := range node.Sources {
		if source.Kind == kind {
			found = append(found, source.Version)
		}
	}
	return found
}

func (a *api) modeOf(rule ops.RuleInfo) rules.Mode {
	mode := a.Agent.Snapshot().Mode(rule.Name, modeNamed(rule.Mode))
	if rule.ShadowOnly {
		return max(mode, rules.Shadow)
	}
	return mode
}

func modeNamed(name string) rules.Mode { return rules.Mode(max(slices.Index(rules.Modes, name), 0)) }

func (a *api) top(r *http.Request) (Top, error) {
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultTopKeys)))
	if err != nil || limit < 1 || limit > maxTopKeys {
		return Top{}, bad("limit", "must be from 1 to %d", maxTopKeys)
	}
	for name := range query {
		if name != "limit" && name != "rule" {
			return Top{}, bad("query", "has the unknown parameter %.130q; expected rule, limit", name)
		}
	}
	f, rule := a.survey(r.Context()), query.Get("rule")
	top := Top{Scope: f.scope, StoreName: a.storeName(), Keys: []TopKey{}}
	for _, key := range f.top {
		if (rule == "" || rule == key.Rule) && len(top.Keys) < limit {
			top.Keys = append(top.Keys, TopKey{
				ID: key.ID(), Rule: key.Rule, Key: key.Masked, Refusals: key.Refusals(), ByMinute: key.Counts,
				Tenant: key.Tenant, Reason: key.Reason, Shadow: key.Shadow, LastAgo: max(a.Agent.Now().Sub(key.Last), 0).Milliseconds(),
			})
		}
	}
	if rule != "" && len(top.Keys) == 0 {
		_, err = f.rule(rule)
	}
	return top, err
}

func (a *api) changes(r *http.Request) (Changes, error) {
	var nodes []ops.Node
	var syncErr, nodesErr error
	var reading sync.WaitGroup
	reading.Go(func() { syncErr = a.Agent.Sync(r.Context()) })
	reading.Go(func() { nodes, nodesErr = a.Agent.Nodes(r.Context()) })
	actions, err := a.Agent.Actions(r.Context())
	reading.Wait()
	return Changes{
		Scope: a.scopeOf(syncErr, nodesErr, err), StoreName: a.storeName(), Audit: append([]ops.Action{}, actions...),
		Changes: a.render(nodes, a.Agent.Changes()...), PendingUndos: a.render(nodes, a.Agent.PendingUndos()...),
	}, nil
}

// A survey is what the fleet enforces and lists, as one call finds it.
type survey struct {
	*api
	ctx   context.Context
	scope Scope
	// policy is this node's.
	policy *rules.Set
	nodes  []ops.Node
	rules  []ops.RuleInfo
	top    []ops.TopKey
}

// survey makes its reads concurrently, so that a stalled store costs one timeout.
func (a *api) survey(ctx context.Context) *survey {
	f := &survey{api: a, ctx: ctx, policy: a.Engine.Policy()}
	var syncErr, topErr error
	var reading sync.WaitGroup
	reading.Go(func() { syncErr = a.Agent.Sync(ctx) })
	reading.Go(func() { f.top, topErr = a.Agent.Top(ctx) })
	nodes, nodesErr := a.Agent.Nodes(ctx)
	reading.Wait()
	f.scope, f.nodes, f.rules = a.scopeOf(syncErr, topErr, nodesErr), nodes, ops.RulesOf(nodes)
	return f
}
