package main

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/headgate/headgate/internal/admin"
)

type topCmd struct {
	Rule  string        `placeholder:"NAME" help:"List this rule's keys alone."`
	Limit int           `default:"20" help:"How many keys to list, at most 200."`
	Watch bool          `help:"Redraw the list every two seconds, until interrupted."`
	Node  operatorFlags `embed:"" group:"Reaching a node:"`
}

func (c *topCmd) Run(ctx context.Context, std streams) error {
	query := url.Values{"limit": {strconv.Itoa(c.Limit)}, "rule": {c.Rule}}
	if !c.Watch || c.Node.JSON {
		return ask(ctx, &c.Node, std, "top", query, admin.WriteTop)
	}
	for first := true; ; first = false {
		var frame bytes.Buffer
		if isTerminal(std.stdout) {
			frame.WriteString("\x1b[H\x1b[2J")
		}
		err := ask(ctx, &c.Node, streams{stdout: &frame}, "top", query, admin.WriteTop)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // being interrupted is how a watch ends
		case err != nil && first:
			return err
		case err != nil:
			fmt.Fprintln(&frame, err)
		}
		fmt.Fprintln(std.stdout, frame.String())
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(2 * time.Second):
		}
	}
}
