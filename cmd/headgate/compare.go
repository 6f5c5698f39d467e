package main

import (
	"context"
	"errors"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/report"
)

type compareCmd struct {
	Rate     rateFlag `placeholder:"RATE" help:"The rate to try, such as 60/min. A scenario's default is 100/min."`
	Burst    *int64   `placeholder:"N" help:"What both buckets hold (default: the rate's number). The leaky bucket's queue is one less."`
	Scenario string   `placeholder:"NAME" help:"Built-in traffic instead of logs: boundary, idle-burst, late-burst or overload."`
	selectionFlags
	accessLogFlags
	reportFlags
}

func (c *compareCmd) Validate() error {
	switch {
	case c.Burst != nil && *c.Burst < 1:
		return errors.New("--burst must be at least 1")
	case c.Scenario == "" && c.Rate.rate == nil:
		return errors.New("give --rate and some logs, or --scenario boundary, idle-burst, late-burst or overload")
	case c.Scenario == "":
		return c.selection().Validate()
	case len(c.Logs) > 0:
		return errors.New("give logs or --scenario, not both")
	}
	_, err := replay.FindScenario(c.Scenario)
	return err
}

func (c *compareCmd) Run(ctx context.Context, std streams) error {
	options, err := c.options()
	if err != nil {
		return err
	}
	comparison, err := c.compare(ctx, std, options)
	if err != nil {
		return err
	}
	return c.show(std, comparison, report.Compare(comparison))
}

func (c *compareCmd) compare(ctx context.Context, std streams, options replay.Options) (*replay.Comparison, error) {
	rate, burst := headgate.Per(100, time.Minute), int64(0)
	if c.Rate.rate != nil {
		rate = *c.Rate.rate
	}
	if c.Burst != nil {
		burst = *c.Burst
	}
	if c.Scenario != "" {
		scenario, err := replay.FindScenario(c.Scenario)
		if err != nil {
			return nil, err
		}
		return scenario.Compare(ctx, rate, burst, options)
	}
	c.defaultToPipe(std)
	logs, done, err := c.open(std)
	if err != nil {
		return nil, err
	}
	defer done()
	return replay.Compare(ctx, logs, c.selection(), rate, burst, options)
}
