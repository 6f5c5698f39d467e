package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"

	"github.com/headgate/headgate/internal/admin"
)

type usageCmd struct {
	Rule     string        `placeholder:"NAME" help:"A rule with meter: true."`
	Previous bool          `help:"Each key's last window that has ended, in place of its current one."`
	All      bool          `help:"Every window that is kept."`
	CSV      bool          `name:"csv" help:"Print the totals as CSV."`
	Node     operatorFlags `embed:"" group:"Reaching a node:"`
}

func (c *usageCmd) Validate() error {
	switch {
	case c.Previous && c.All:
		return errors.New("--previous and --all cannot be used together")
	case c.CSV && c.Node.JSON:
		return errors.New("--csv and --json cannot be used together")
	}
	return nil
}

func (c *usageCmd) Run(ctx context.Context, std streams) error {
	client, err := c.Node.client()
	if err != nil {
		return err
	}
	defer client.Close()
	query := url.Values{"rule": {c.Rule}}
	if c.Previous {
		query.Set("window", "previous")
	} else if c.All {
		query.Set("window", "all")
	}
	if c.CSV {
		query.Set("format", "csv")
	}
	asTable := !c.CSV && !c.Node.JSON
	var report admin.UsageReport
	notes, err := client.Stream(ctx, "usage", query, func(body io.Reader) (err error) {
		if asTable {
			err = json.NewDecoder(body).Decode(&report)
		} else {
			_, err = io.Copy(std.stdout, body)
		}
		if err != nil {
			return fmt.Errorf("the export is incomplete, so do not use it; run it again: %w", err)
		}
		return nil
	})
	switch {
	case err != nil:
		return inFlagTerms(err)
	case asTable:
		admin.WriteUsage(std.stdout, &report)
	default:
		for _, note := range notes {
			fmt.Fprintln(std.stderr, note)
		}
	}
	return nil
}
