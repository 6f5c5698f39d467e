package admin

import (
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

func (a *api) reset(c call, request *ResetRequest) (Outcome, error) {
	return a.act(c, request.Signature, request.Precondition, nil, func(act *action) error {
		counters, err := act.counters(request.Target, request.AllRules, resetting)
		if err != nil {
			return err
		}
		if err := act.checkNoneNewer(blocksOf(counters)); err != nil {
			return err
		}
		if i := slices.IndexFunc(counters, act.isElsewhere); i >= 0 {
			return bad("key", "the rule %s counts on each node alone, and this node has not refused the key: give the key itself, to the --admin of each node that has", counters[i].Rule)
		}
		for _, counter := range counters {
			if act.isPerNode(counter) {
				act.note("The rule %s counts on each node alone, so the other nodes keep their counts.", counter.Rule)
			}
			if err := counter.Reset(c, a.Engine.Limiter()); err != nil {
				return err
			}
			act.record(ops.Action{Action: "reset", Rule: counter.Rule, Key: counter.Masked}, "Reset "+counter.Masked+" under "+counter.Rule)
		}
		for _, like := range blocksOf(counters) {
			if err := act.undo(like); err != nil {
				return err
			}
		}
		act.noteRefusals(request.Target, counters)
		return nil
	})
}

func (a *api) block(c call, request *BlockRequest) (Outcome, error) {
	return a.act(c, request.Signature, request.Precondition, &request.Term, func(act *action) error {
		if request.IP != "" {
			return act.blockAddress(request)
		}
		if request.Undo {
			counters, err := act.counters(request.Target, request.AllRules, undoing)
			if err == nil {
				err = act.undoAll("no operator has blocked this key; reset lifts a lockout", blocksOf(counters)...)
			}
			if err == nil {
				act.noteRefusals(request.Target, counters)
			}
			return err
		}
		counters, err := act.counters(request.Target, request.AllRules, blocking)
		if err != nil {
			return err
		}
		if strings.HasSuffix(counters[0].Masked, noKey) {
			act.note("This covers only the requests that lack the rule's key. To refuse the address whatever it sends, %s.", useIP)
		}
		return act.makeAll(blocksOf(counters)...)
	})
}

func blocksOf(counters []counter) []ops.Change {
	changes := make([]ops.Change, len(counters))
	for i, c := range counters {
		changes[i] = ops.Change{Kind: ops.Block, Rule: c.Rule, Subject: c.Subject}
	}
	return changes
}

func (a *api) override(c call, request *OverrideRequest) (Outcome, error) {
	return a.act(c, request.Signature, request.Precondition, &request.Term, func(act *action) error {
		use := overriding
		if request.Undo {
			use = undoing
		}
		counters, err := act.counters(request.Target, false, use)
		if err != nil {
			return err
		}
		change := ops.Change{Kind: ops.Override, Rule: counters[0].Rule, Subject: counters[0].Subject}
		switch {
		case request.Undo && request.Numbers != Numbers{}:
			return bad("undo", "cannot be given with numbers or unlimited")
		case request.Undo:
			return act.undoAll(noSuchChange, change)
		}
		if change.Numbers, err = act.overrideNumbers(request.Numbers, counters[0]); err != nil {
			return err
		}
		var earlier *ops.Change
		if found, ok := a.Agent.Find(change); ok {
			earlier = &found
		}
		if err := act.makeAll(change); err != nil {
			return err
		}
		act.noteReplaced(counters[0], change.Numbers, earlier)
		act.noteRefusals(request.Target, counters)
		return nil
	})
}

func (a *api) switchRule(c call, request *RuleRequest) (Outcome, error) {
	change := ops.Change{Kind: ops.Mode, Rule: request.Rule, Mode: strings.ToLower(request.Mode)}
	switch {
	case request.All == (request.Rule != ""):
		return Outcome{}, bad("rule", "give one rule, or else all")
	case request.Undo && change.Mode != "":
		return Outcome{}, bad("mode", "cannot be given with undo")
	case !request.Undo && !slices.Contains(rules.Modes, change.Mode):
		return Outcome{}, bad("mode", "must be enforce, shadow or off")
	case request.All && change.Mode == rules.Enforce.String():
		return Outcome{}, bad("mode", "must be shadow or off for all rules; undo gives each its own mode back")
	case request.All:
		change.Rule = ops.Everything
	}
	return a.act(c, request.Signature, request.Precondition, &request.Term, func(act *action) error {
		act.hideKeys()
		if request.Undo {
			return act.undoAll(noSuchChange, change)
		}
		switch rule, err := act.rule(change.Rule); {
		case err != nil && !request.All:
			return err
		case rule.ShadowOnly && change.Mode == rules.Enforce.String():
			return bad("mode", "this would have no effect: %s runs under --envoy-shadow, which no change can make refuse", rule.Name)
		}
		return act.makeAll(change)
	})
}

// A use is what an action wants counters for.
type use uint8

const (
	resetting use = iota
	overriding
	blocking
	undoing
)

// counters resolves a target to one counter, unless every rule that counts by the
// key is asked for. It leaves out those on which the action would have no effect.
func (act *action) counters(t Target, allRules bool, use use) ([]counter, error) {
	if allRules && t.Rule != "" {
		return nil, bad("all_rules", "cannot be given with rule")
	}
	found, err := act.resolve(t, allRules)
	if err != nil {
		return nil, err
	}
	// An address stands for the counters that have all of its requests. A block of
	// another would seem to refuse the address, and let it through.
	whole := slices.ContainsFunc(found, func(c counter) bool { return !c.partial })
	network, isNetwork := networkOf(t)
	if isNetwork && act.isWide(network) && !whole {
		return nil, errNetworkAsKey
	}
	if isNetwork && use != blocking && (allRules || !whole) {
		found = act.withListed(found, network, t.Rule)
	}
	found = slices.DeleteFunc(found, func(c counter) bool {
		return c.partial && (use == blocking || whole && !allRules || !act.inUse(c))
	})
	if len(found) == 0 {
		return nil, notByAddress(t.Rule, use)
	}
	if found, err = act.withEffect(found, use); err != nil {
		return nil, err
	}
	if len(found) > 1 && !allRules {
		return nil, ambiguous(found, use)
	}
	act.hideKeys(found...)
	return found, nil
}

func notByAddress(rule string, use use) error {
	who := "no rule counts"
	if rule != "" {
		who = "the rule " + rule + " does not count"
	}
	if use == blocking || use == undoing {
		return bad("key", "is an address, and %s by address alone; to refuse it whatever the rules count by, %s", who, useIP)
	}
	return bad("key", "is an address, %s by address alone, and no counter of this one is in use; explain shows what it has", who)
}

// withEffect returns the counters that an action can change anything for, or says why there is none.
func (act *action) withEffect(counters []counter, use use) (kept []counter, err error) {
	var obstacles []string
	for _, c := range counters {
		if obstacle := act.obstacle(c, use); obstacle == "" {
			kept = append(kept, c)
		} else {
			obstacles = append(obstacles, obstacle)
		}
	}
	if len(kept) == 0 {
		if use == blocking && networkIn(counters[0].Masked).IsValid() {
			obstacles[0] += "; to refuse the address all the same, " + useIP
		}
		return nil, bad("key", "this would have no effect: %s", obstacles[0])
	}
	for _, obstacle := range obstacles {
		act.note("One rule is left out: %s.", obstacle)
	}
	return kept, nil
}

func (act *action) obstacle(c counter, use use) string {
	_, unknownRule := act.rule(c.Rule)
	_, changed := act.Agent.ChangedSubject(c.ID())
	last := act.refusalsOf(c.Subject)
	switch {
	case c.Tenant && (use == resetting || use == overriding):
		return tenantsHaveNoNumbers
	case use == undoing, use == resetting && changed:
	case c.neverCounted != "":
		return "the rule " + c.Rule + " never counts this key, as " + c.neverCounted
	case last != nil && last.Reason == engine.MissingKey:
		return "the rule " + c.Rule + " refuses every request that lacks its key, without counting it"
	case unknownRule != nil && use != resetting && act.scope != Partial:
		return "no node has the rule " + c.Rule + " any more"
	}
	return ""
}

func ambiguous(counters []counter, use use) error {
	var names []string
	for _, c := range counters[:min(len(counters), 10)] {
		if slices.Contains(names, c.Rule) {
			return bad("key", "has several counters under %s; explain lists them, each with its id", c.Rule)
		}
		names = append(names, c.Rule)
	}
	alternative := ", or all_rules"
	if use == overriding {
		alternative = ""
	}
	return bad("rule", "is required, as several count by such a key: give one of %s%s", strings.Join(names, ", "), alternative)
}

// noteRefusals says what still refuses a key that an action was meant to let through.
func (act *action) noteRefusals(t Target, actedOn []counter) {
	if t.ID == "" && len(t.Key) == 0 {
		t.ID = actedOn[0].ID()
	}
	related, _ := act.resolve(Target{Key: t.Key, ID: t.ID}, true) // without them there is less to say
	related = slices.DeleteFunc(related, func(c counter) bool {
		return c.partial || slices.ContainsFunc(actedOn, func(other counter) bool { return other.Is(c.Subject) })
	})
	for _, rule := range act.rules {
		if rule.Kind == ops.PolicyRule && len(rule.Key) == 0 && len(related) < maxFindings && rule.Name != actedOn[0].Rule {
			if c, err := act.locate(rule, nil); err == nil {
				related = append(related, c)
			}
		}
	}
	all := slices.Concat(actedOn, related)
	for _, c := range all[:min(len(all), maxFindings)] {
		finding, err := act.inspect(c)
		switch {
		case err != nil || finding.Mode != rules.Enforce.String() || finding.Usage != nil && finding.Usage.Degraded:
		case finding.Undecided:
			act.note("The rule %s may still refuse this key, depending on its plan.", c.Rule)
		case !finding.Allowed:
			act.note("The rule %s still %s.", c.Rule, finding.Verdict)
		}
	}
	act.noteBlocksOn(networkIn(actedOn[0].Masked))
}
