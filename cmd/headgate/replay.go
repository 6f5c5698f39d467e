package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/report"
	"github.com/headgate/headgate/internal/rules"
)

type replayCmd struct {
	Policy          string       `placeholder:"FILE" help:"The policy to try (default: the built-in one, 60 a minute and burst 10 for each address)."`
	Against         string       `placeholder:"FILE" help:"An older policy: show whom the new one newly refuses."`
	MaxRefused      refusalBound `placeholder:"N" help:"Exit with status 1 if more requests than this are refused: a number, or a share such as 0.5%."`
	MaxNewlyRefused refusalBound `placeholder:"N" help:"The same, for the requests that --against admits."`
	accessLogFlags
	reportFlags
}

func (c *replayCmd) Validate() error {
	if c.MaxNewlyRefused.text != "" && c.Against == "" {
		return errors.New("--max-newly-refused needs --against")
	}
	return nil
}

func (c *replayCmd) Run(ctx context.Context, std streams) error {
	options, err := c.options()
	if err != nil {
		return err
	}
	policy := rules.Default()
	options.Policy, options.OldPolicy = cmp.Or(c.Policy, "the built-in policy"), c.Against
	if c.Policy != "" {
		if policy, err = loadPolicy(ctx, std, c.Policy); err != nil {
			return err
		}
	}
	var old *rules.Set
	if c.Against != "" {
		if old, err = loadPolicy(ctx, std, c.Against); err != nil {
			return err
		}
	}
	c.defaultToPipe(std)
	logs, done, err := c.open(std)
	if err != nil {
		return err
	}
	result, err := replay.Run(ctx, logs, policy, old, options)
	if done(); err != nil {
		return err
	}
	if err := c.show(std, result, report.Replay(result)); err != nil {
		return err
	}

	if c.MaxRefused.exceeded(result.Refused, result.Requests) {
		return fmt.Errorf("%s refused, more than --max-refused %s", replay.Count(result.Refused, "request"), c.MaxRefused.text)
	}
	if old != nil && c.MaxNewlyRefused.exceeded(result.Against.NewlyRefused, result.Requests) {
		return fmt.Errorf("%s newly refused, more than --max-newly-refused %s", replay.Count(result.Against.NewlyRefused, "request"), c.MaxNewlyRefused.text)
	}
	return nil
}

// A refusalBound is a number of requests or a percentage of them. The zero value bounds nothing.
type refusalBound struct {
	text    string
	value   float64
	percent bool
}

func (b *refusalBound) UnmarshalText(text []byte) error {
	number, percent := strings.CutSuffix(string(text), "%")
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if valid := value >= 0 && (percent && value <= 100 || !percent && value == float64(int64(value))); err != nil || !valid {
		return fmt.Errorf("must be a whole number of requests or a share such as 0.5%%, found %q", text)
	}
	*b = refusalBound{string(text), value, percent}
	return nil
}

func (b refusalBound) exceeded(refused, requests int64) bool {
	if b.percent {
		return float64(100*refused)/float64(requests) > b.value
	}
	return b.text != "" && float64(refused) > b.value
}
