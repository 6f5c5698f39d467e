package admin

import (
	"errors"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// apply returns the numbers that a limit takes from n, or nil for unlimited. A
// burst that is not given grows or shrinks with the rate, so that raising the
// rate never tightens the limit.
func (n Numbers) apply(limit ops.StoredLimit) (*ops.Numbers, error) {
	if err := n.check(limit.Algorithm); err != nil || n.Unlimited {
		return nil, err
	}
	next := limit.Numbers
	if n.Rate != "" {
		units, err := n.units(limit)
		if err != nil {
			return nil, err
		}
		if next.Units = units; limit.Algorithm == "token_bucket" && limit.Units > 0 {
			next.Capacity = ops.Scale(limit.Capacity, units, limit.Units)
		} else if limit.Algorithm == "token_bucket" {
			next.Capacity = units
		}
	}
	switch {
	case n.Max != nil:
		next.Units = *n.Max
	case n.Burst != nil:
		next.Capacity = *n.Burst
	case n.Queue != nil:
		next.Capacity = *n.Queue + 1
	}
	changed := limit.With(next)
	if _, err := changed.Build(); err != nil {
		return nil, blame(err, "rate")
	}
	return &changed.Numbers, nil
}

func (n Numbers) check(algorithm string) error {
	given := n.Rate != ""
	for _, number := range []struct {
		field, algorithm string
		value            *int64
	}{{"burst", "token_bucket", n.Burst}, {"queue", "leaky_bucket", n.Queue}, {"max", "concurrency", n.Max}} {
		switch {
		case number.value == nil:
			continue
		case number.algorithm != algorithm:
			return bad(number.field, "has no effect on %s; it belongs to %s", algorithm, number.algorithm)
		case *number.value < 0 || *number.value > rules.MaxCost:
			return rules.CostError(number.field)
		}
		given = true
	}
	switch {
	case n.Rate != "" && algorithm == "concurrency":
		return bad("rate", "has no effect on concurrency, which takes max")
	case given && n.Unlimited:
		return bad("unlimited", "cannot be given with numbers")
	case !given && !n.Unlimited:
		return bad("rate", "is required, or else burst, queue, max or unlimited")
	}
	return nil
}

// units reads the rate, which must keep the limit's period.
func (n Numbers) units(limit ops.StoredLimit) (int64, error) {
	rate, err := headgate.ParseRate(n.Rate)
	if err != nil {
		return 0, blame(err, "rate")
	}
	if rate.Period().Microseconds() == limit.Period {
		return rate.Units(), nil
	}
	stated, err := limit.Build()
	if err != nil {
		return 0, err
	}
	return 0, bad("rate", "must keep the rule's period, so that the key keeps its counter; the same rate is %s", rules.Equivalent(rate, stated.Rate()))
}

// blame turns a limit's validation error into a bad request that names the field at fault.
func blame(err error, fallback string) error {
	invalid, ok := errors.AsType[*headgate.InvalidError](err)
	if !ok {
		return err
	}
	if invalid.Field == "burst" || invalid.Field == "queue" || invalid.Field == "max" {
		return bad(invalid.Field, "%s", invalid.Problem)
	}
	return bad(fallback, "%s", invalid.Problem)
}
