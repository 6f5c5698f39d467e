package main

import (
	"context"
	"errors"
	"fmt"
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

	Spare    string `default:"99%" placeholder:"SHARE" help:"The share of the logs' clients that a proposal must never refuse (default 99%)."`
	Headroom string `default:"50%" placeholder:"SHARE" help:"What a proposal adds to the lowest numbers that spare them (default 50%)."`
	selectionFlags
	accessLogFlags
	reportFlags

	answers advise.Answers
	goal    advise.Goal
}

// Validate parses the answers here, so that a bad one is reported as a usage error.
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
	var ok bool
	if c.goal.Share, ok = parsePercentage(c.Spare, 100); !ok || c.goal.Share == 0 {
		return fmt.Errorf("--spare must be a percentage such as 99.5%%, found %q", c.Spare)
	}
	if c.goal.Headroom, ok = parsePercentage(c.Headroom, 10_000); !ok || c.goal.Headroom > 0 && !strings.HasSuffix(c.Headroom, "%") { // 2 could mean twice
		return fmt.Errorf("--headroom must be a percentage from 0%% to 10000%%, such as 50%%, found %q", c.Headroom)
	}
	return c.selection().Validate()
}

// parsePercentage needs the % sign on a number up to 1, which could be meant as a fraction.
func parsePercentage(text string, most float64) (float64, bool) {
	number, signed := strings.CutSuffix(text, "%")
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	return value, err == nil && value >= 0 && value <= most && (signed || value > 1 || value == 0)
}

func (c *adviseCmd) Run(ctx context.Context, std streams) error {
	options, err := c.options()
	if err != nil {
		return err
	}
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
	advice, err := advise.Advise(ctx, c.answers, advise.Evidence{Logs: logs, Goal: c.goal, Options: options})
	if done(); err != nil {
		return err
	}
	return c.show(std, advice, report.Advice(advice))
}
