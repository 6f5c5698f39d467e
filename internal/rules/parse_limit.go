package rules

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
)

// shape is what a limit is built from. An override starts from its rule's.
type shape struct {
	name, algorithm   string
	rate              headgate.Rate
	zone              *time.Location
	burst, queue, max int64
	lease             time.Duration
	onFailure         *headgate.FailureMode
	// broken is set once a part has been reported, so that it is not reported
	// again as a fault of the whole.
	broken bool
}

var failureModes = []string{"local", "allow", "deny"}

// onlyFor lists the fields that one algorithm alone reads.
var onlyFor = map[string]string{
	"burst": tokenBucket, "queue": leakyBucket, "max_delay": leakyBucket,
	"timezone": fixedWindow, "max": concurrency, "lease": concurrency,
}

func parseShape(o object, name string) shape {
	// A stand-in lets the numbers be checked even where the name is wrong.
	s := shape{name: cmp.Or(name, "unnamed"), algorithm: tokenBucket, onFailure: o.get("on_failure").failureMode()}
	before := o.doc.failures
	if v := o.get("algorithm"); v.present() {
		s.algorithm = ""
		if i := v.choice(algorithms); i >= 0 {
			s.algorithm = algorithms[i]
		}
	}
	switch s.algorithm {
	case "":
	case concurrency:
		o.require("max", "20")
		s.lease = o.get("lease").duration(0)
	case leakyBucket:
		o.require("queue", "50, or 0 to refuse instead of delaying")
		fallthrough
	default:
		o.require("rate", "100/min")
	}
	if s.algorithm == fixedWindow {
		s.zone = scalarAs(o.get("timezone"), "a time zone such as Europe/Berlin", nil, loadZone)
	}
	s.readNumbers(o)
	s.broken = o.doc.failures > before
	if unit, _ := s.rate.Calendar(); s.zone != nil && unit == 0 && !s.broken {
		o.get("timezone").failf("has no effect unless the rate is per day, week or month")
	}
	s.rejectIgnored(o)
	return s
}

func (v value) failureMode() *headgate.FailureMode {
	var mode headgate.FailureMode
	if i := v.choice(failureModes); i < 0 || mode.UnmarshalText([]byte(failureModes[i])) != nil {
		return nil
	}
	return &mode
}

// loadZone refuses "Local", on which the nodes of a fleet could disagree.
func loadZone(name string) (*time.Location, bool) {
	if strings.EqualFold(name, "UTC") {
		return time.UTC, true
	}
	zone, err := time.LoadLocation(name)
	return zone, err == nil && name != "" && name != "Local"
}

func (s *shape) readNumbers(o object) {
	if s.algorithm == concurrency {
		s.max = o.get("max").integer(0, MaxCost, s.max)
		return
	}
	v := o.get("rate")
	if text, ok := v.scalar("a rate such as 100/min"); ok {
		rate, err := headgate.ParseRate(text)
		if err != nil {
			v.failf("%s", problemOf(err))
		}
		if unit, _ := rate.Calendar(); unit != 0 && s.zone != nil {
			rate = rate.In(s.zone)
		}
		s.rate, s.burst = rate, rate.Units()
	}
	s.burst = o.get("burst").integer(min(1, s.rate.Units()), MaxCost, s.burst)
	s.queue = o.get("queue").integer(0, MaxCost, s.queue)
}

func (s shape) rejectIgnored(o object) {
	if s.algorithm == "" {
		return
	}
	for _, e := range o.fields {
		corrects := e.name == "count_status" || e.name == "cost_from_response"
		switch only := onlyFor[e.name]; {
		case only != "" && only != s.algorithm:
			e.failf("has no effect on %s; it belongs to algorithm: %s", s.algorithm, only)
		case s.algorithm == concurrency && (corrects || e.name == "rate" || e.name == "block_for"):
			e.failf("has no effect on concurrency, which counts requests in flight")
		case s.algorithm == leakyBucket && corrects:
			e.failf("cannot be used with leaky_bucket, because a refund would break its pacing")
		}
	}
}

// overridden returns the rule's shape with an override's numbers.
func (s shape) overridden(o object) shape {
	before := o.doc.failures
	next := s
	next.readNumbers(o)
	next.rejectIgnored(o)
	next.broken = s.broken || o.doc.failures > before
	if !next.broken && !s.samePeriod(next.rate) {
		o.get("rate").failf("must keep the rule's period, so that a key has one counter on every plan, found %s; the same rate is %s",
			quote(o.get("rate").node.Value), Equivalent(next.rate, s.rate))
		next.broken = true
	}
	return next
}

func (s shape) samePeriod(other headgate.Rate) bool {
	unit, _ := s.rate.Calendar()
	otherUnit, _ := other.Calendar()
	return s.rate.Period() == other.Period() && (unit == otherUnit || s.algorithm != fixedWindow)
}

// Equivalent writes rate in the period of like.
func Equivalent(rate, like headgate.Rate) string {
	units := big.NewRat(int64(like.Period()), int64(rate.Period()))
	units.Mul(units, big.NewRat(rate.Units(), 1))
	_, period, _ := strings.Cut(like.String(), "/")
	if units.IsInt() {
		return units.FloatString(0) + "/" + period
	}
	return fmt.Sprintf("about %s/%s", units.FloatString(2), period)
}

// limit builds the limit, and reports what the limiter would refuse at the field of o to blame.
func (s *shape) limit(o object) headgate.Limit {
	if s.broken {
		return headgate.Limit{}
	}
	limit, err := s.build()
	if err != nil {
		field := "rate"
		if invalid, ok := errors.AsType[*headgate.InvalidError](err); ok && slices.Contains(ruleFields, invalid.Field) && o.get(invalid.Field).present() {
			field = invalid.Field
		}
		o.get(field).failf("%s", problemOf(err))
		s.broken = true
	}
	if s.onFailure != nil {
		limit = limit.WithFailureMode(*s.onFailure)
	}
	return limit
}

func (s *shape) build() (headgate.Limit, error) {
	if s.algorithm != concurrency {
		return limits.Build(s.algorithm, s.name, s.rate, s.burst, s.queue)
	}
	limit := headgate.Concurrency(s.name, s.max)
	if s.lease > 0 {
		limit = limit.WithLease(s.lease)
	}
	return limit, limit.Validate()
}

func problemOf(err error) string {
	if invalid, ok := errors.AsType[*headgate.InvalidError](err); ok {
		return invalid.Problem
	}
	return err.Error()
}
