package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/headgate/headgate/internal/admin"
)

type resetCmd struct {
	Target    targetFlags    `embed:""`
	AllRules  bool           `help:"Reset the key under every rule that counts by it, quotas included."`
	Signature signatureFlags `embed:""`
	Node      actorFlags     `embed:"" group:"Reaching a node:"`
}

func (c *resetCmd) Run(ctx context.Context, std streams) error {
	request := admin.ResetRequest{Target: c.Target.target(), AllRules: c.AllRules, Signature: c.Signature.signature()}
	return c.Node.act(ctx, std, "reset", request)
}

type overrideCmd struct {
	Target    targetFlags    `embed:""`
	Rate      string         `placeholder:"RATE" help:"A rate in the rule's own period, such as 500/min."`
	Burst     *int64         `placeholder:"N" help:"A token bucket's burst. Default: it changes in step with the rate."`
	Queue     *int64         `placeholder:"N" help:"A leaky bucket's queue."`
	Max       *int64         `placeholder:"N" help:"A concurrency rule's slots."`
	Unlimited bool           `help:"No limit at all."`
	Term      termFlags      `embed:""`
	Signature signatureFlags `embed:""`
	Node      actorFlags     `embed:"" group:"Reaching a node:"`
}

func (c *overrideCmd) Run(ctx context.Context, std streams) error {
	request := admin.OverrideRequest{
		Target: c.Target.target(), Term: c.Term.term(), Signature: c.Signature.signature(),
		Numbers: admin.Numbers{Rate: c.Rate, Burst: c.Burst, Queue: c.Queue, Max: c.Max, Unlimited: c.Unlimited},
	}
	return c.Node.act(ctx, std, "override", request)
}

type blockCmd struct {
	Target    targetFlags    `embed:""`
	AllRules  bool           `help:"Block the key under every rule that counts by it."`
	IP        string         `name:"ip" placeholder:"ADDRESS-OR-NETWORK" help:"In place of a key: refuse an address or a network everywhere, whatever the rules count by or except."`
	Term      termFlags      `embed:""`
	Signature signatureFlags `embed:""`
	Node      actorFlags     `embed:"" group:"Reaching a node:"`
}

func (c *blockCmd) Run(ctx context.Context, std streams) error {
	request := admin.BlockRequest{Target: c.Target.target(), AllRules: c.AllRules, IP: c.IP, Term: c.Term.term(), Signature: c.Signature.signature()}
	return c.Node.act(ctx, std, "block", request)
}

type ruleCmd struct {
	Name      string         `arg:"" optional:"" help:"A rule, fleet_shedder or worker_shedder. Leave it out with --all."`
	Mode      string         `arg:"" optional:"" help:"enforce, shadow or off."`
	All       bool           `help:"Switch every rule and shedder: rule --all off."`
	Term      termFlags      `embed:""`
	Signature signatureFlags `embed:""`
	Node      actorFlags     `embed:"" group:"Reaching a node:"`
}

func (c *ruleCmd) Run(ctx context.Context, std streams) error {
	request := admin.RuleRequest{Rule: c.Name, Mode: c.Mode, All: c.All, Term: c.Term.term(), Signature: c.Signature.signature()}
	switch {
	case c.All && c.Mode != "":
		return errors.New("--all takes a mode and no rule: rule --all off")
	case c.All:
		request.Rule, request.Mode = "", c.Name
	case c.Name == "" && c.Term == termFlags{} && c.Signature.Reason == "":
		return ask(ctx, &c.Node.Reach, std, "status", url.Values{}, admin.WriteRules)
	}
	err := c.Node.act(ctx, std, "rule", request)
	if err != nil && !c.All && strings.EqualFold(c.Name, "all") {
		return fmt.Errorf("%w\nFor every rule, write: rule --all %s", err, cmp.Or(c.Mode, "off"))
	}
	return err
}

type changesCmd struct {
	Node operatorFlags `embed:"" group:"Reaching a node:"`
}

func (c *changesCmd) Run(ctx context.Context, std streams) error {
	return ask(ctx, &c.Node, std, "changes", url.Values{}, admin.WriteChanges)
}
