package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/advise"
	"github.com/headgate/headgate/internal/report"
)

type adviseCmd struct {
	Purpose         []string `group:"Answers" help:"What the limit is for: public-api, internal, vendor, user-facing, audited, billed or calendar-quota."`
	Bursts          *bool    `group:"Answers" negatable:"" help:"Bursts above the rate are fine."`
	Steady          bool     `group:"Answers" help:"The output must be steady, even if requests have to wait."`
	Exact           bool     `group:"Answers" help:"The limit must be exact."`
	Simple          bool     `group:"Answers" help:"The simplest limit will do."`
	Clients         string   `group:"Answers" placeholder:"N" help:"How many clients are active at once (default: those in the logs, or 10,000)."`
	MemoryPerClient string   `group:"Answers" placeholder:"SIZE" help:"How much memory each may cost, such as 100B."`
	Rate            rateFlag `group:"Answers" placeholder:"RATE" help:"The rate in mind (default: proposed from the logs, or 100/min). A proposal keeps its period."`
	Burst           int64    `group:"Answers" placeholder:"N" help:"What a bucket holds (default: the rate's number)."`

	Spare string `default:"99%" placeholder:"SHARE" help:"The share of the logs' clients that a proposal must never refuse (default 99%)."`
	JSON  bool   `help:"Print JSON, and ask nothing."`
	selectionFlags
	accessLogFlags

	answers advise.Answers
	share   float64
}

// Validate reads the answers, so that a mistake in them is one of usage.
func (c *adviseCmd) Validate() (err error) {
	a := &c.answers
	*a = advise.Answers{Bursts: c.Bursts, Steady: c.Steady, Exact: c.Exact, Simple: c.Simple, Rate: c.Rate.rate, Burst: c.Burst}
	if a.Purposes, err = advise.ParsePurposes(c.Purpose); err != nil {
		return err
	}
	if c.Clients != "" {
		if a.Clients, err = advise.ParseClients(c.Clients); err != nil {
			return err
		}
	}
	if c.MemoryPerClient != "" {
		if a.MemoryPerClient, err = advise.ParseBytes(c.MemoryPerClient); err != nil {
			return err
		}
	}
	if c.Burst < 0 {
		return errors.New("--burst must be at least 1")
	}
	if c.Burst > 0 && a.Rate == nil && len(c.Logs) > 0 {
		return errors.New("give --rate with --burst, or neither to have both proposed from the logs")
	}
	number, percent := strings.CutSuffix(c.Spare, "%")
	c.share, err = strconv.ParseFloat(number, 64)
	if valid := c.share > 0 && c.share <= 100 && (percent || c.share > 1); err != nil || !valid {
		return fmt.Errorf("--spare must be a percentage such as 99.5%%, found %q", c.Spare)
	}
	return c.selection().Validate()
}

func (c *adviseCmd) Run(ctx context.Context, std streams) error {
	if reflect.ValueOf(c.answers).IsZero() && len(c.Logs) == 0 && !c.JSON {
		asked := make(chan error, 1)
		go func() { asked <- c.answers.Ask(std.stdin, std.stderr) }()
		select {
		case <-ctx.Done(): // a read from the keyboard cannot be interrupted
			return ctx.Err()
		case err := <-asked:
			if err != nil {
				return err
			}
		}
	}
	c.answers.Selection = c.selection()
	logs, done, err := c.open(std)
	if err != nil {
		return err
	}
	advice, err := advise.Advise(ctx, c.answers, logs, c.share)
	if done(); err != nil {
		return err
	}
	if c.JSON {
		return std.printJSON(advice)
	}
	_, err = io.WriteString(std.stdout, report.Advice(advice))
	return err
}
