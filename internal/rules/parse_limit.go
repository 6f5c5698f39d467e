package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/yamlfile"
)

// draft is a limit that is being read. An override starts from its rule's.
type draft struct {
	limits.Spec
	zone *time.Location
	// broken is set once a part has been reported, so that it is not reported
	// again as a fault of the whole.
	broken bool
}

var (
	failureModes = []string{"local", "allow", "deny"}
	scopes       = []string{"fleet", "node"}
)

// onlyFor lists the fields that one algorithm alone reads.
var onlyFor = map[string]string{
	"burst": limits.TokenBucket, "queue": limits.LeakyBucket, "max_delay": limits.LeakyBucket,
	"timezone": limits.FixedWindow, "max": limits.Concurrency, "lease": limits.Concurrency,
	"burst_from": limits.TokenBucket, "max_from": limits.Concurrency,
}

func parseLimit(o yamlfile.Object, name string) draft {
	// With a placeholder for a bad name, the numbers can still be checked.
	s := draft{Spec: limits.Spec{Name: cmp.Or(name, "unnamed"), Algorithm: limits.TokenBucket, OnFailure: readFailureMode(o.Get("on_failure"))}}
	if s.PerNode = o.Get("scope").Choice(scopes) == slices.Index(scopes, "node"); s.PerNode && s.OnFailure != 0 {
		o.Get("on_failure").Failf("has no effect with scope: node, which never asks the store")
	}
	before := o.Failures()
	s.Tolerance = readTolerance(o.Get("tolerance"))
	if v := o.Get("algorithm"); v.Present() {
		s.Algorithm = ""
		if i := v.Choice(algorithms); i >= 0 {
			s.Algorithm = algorithms[i]
		}
	}
	switch s.Algorithm {
	case "":
	case limits.Concurrency:
		o.Require("max", "20")
		s.Rate = headgate.Per(0, readDuration(o.Get("lease"), 0))
	case limits.LeakyBucket:
		o.Require("queue", "50, or 0 to refuse instead of delaying")
		fallthrough
	default:
		o.Require("rate", "100/min")
	}
	if s.Algorithm == limits.FixedWindow {
		s.zone = yamlfile.As(o.Get("timezone"), "a time zone such as Europe/Berlin", nil, loadZone)
	}
	s.readNumbers(o)
	s.broken = o.Failures() > before
	if unit, _ := s.Rate.Calendar(); s.zone != nil && unit == 0 && !s.broken {
		o.Get("timezone").Failf("has no effect unless the rate is per day, week or month")
	}
	s.rejectIgnored(o)
	return s
}

func readFailureMode(v yamlfile.Value) (mode headgate.FailureMode) {
	if i := v.Choice(failureModes); i >= 0 {
		_ = mode.UnmarshalText([]byte(failureModes[i])) // it knows them all
	}
	return mode
}

func loadZone(name string) (*time.Location, bool) {
	zone, ok := limits.LoadZone(name)
	return zone, ok && name != ""
}

func (s *draft) readNumbers(o yamlfile.Object) {
	s.readSoft(o)
	if s.Algorithm == limits.Concurrency {
		s.Rate = headgate.Per(readInteger(o.Get("max"), 0, MaxCost, s.Rate.Units()), s.Rate.Period())
		return
	}
	v := o.Get("rate")
	if text, ok := v.Scalar("a rate such as 100/min"); ok {
		rate, err := headgate.ParseRate(text)
		if err != nil {
			_, problem := limits.SplitError(err)
			v.Rejectf("%s", problem)
		}
		WarnOfCapitalM(v)
		if unit, _ := rate.Calendar(); unit != 0 && s.zone != nil {
			rate = rate.In(s.zone)
		}
		s.Rate, s.Burst = rate, rate.Units()
	}
	s.Burst = readInteger(o.Get("burst"), min(1, s.Rate.Units()), MaxCost, s.Burst)
	s.Queue = readInteger(o.Get("queue"), 0, MaxCost, s.Queue)
}

func (s draft) rejectIgnored(o yamlfile.Object) {
	if s.Algorithm == "" {
		return
	}
	for _, e := range o.Fields {
		corrects := e.Name == "count_status" || e.Name == "cost_from_response"
		switch only := onlyFor[e.Name]; {
		case only != "" && only != s.Algorithm:
			e.Failf("has no effect on %s; it belongs to algorithm: %s", s.Algorithm, only)
		case s.Algorithm == limits.Concurrency && (corrects || e.Name == "rate" || e.Name == "rate_from" || e.Name == "block_for"):
			e.Failf("has no effect on concurrency, which counts requests in flight")
		case s.Algorithm == limits.LeakyBucket && corrects:
			e.Failf("cannot be used with leaky_bucket, because a refund would break its pacing")
		}
	}
}

// overridden returns the rule's draft with an override's numbers.
func (s draft) overridden(o yamlfile.Object) draft {
	before := o.Failures()
	next := s
	next.readNumbers(o)
	next.rejectIgnored(o)
	next.broken = s.broken || o.Failures() > before
	if !next.broken && !s.samePeriod(next.Rate) {
		o.Get("rate").Failf("must keep the rule's period, so that a key has one counter on every plan, found %s; the same rate is %s",
			yamlfile.Quote(o.Get("rate").Node.Value), Equivalent(next.Rate, s.Rate))
		next.broken = true
	}
	return next
}

func (s draft) samePeriod(other headgate.Rate) bool {
	unit, _ := s.Rate.Calendar()
	otherUnit, _ := other.Calendar()
	return s.Rate.Period() == other.Period() && (unit == otherUnit || s.Algorithm != limits.FixedWindow)
}

// Equivalent writes rate in the period of like.
func Equivalent(rate, like headgate.Rate) string {
	units := unitsIn(rate, like)
	_, period, _ := strings.Cut(like.String(), "/")
	if units.IsInt() {
		return units.FloatString(0) + "/" + period
	}
	return fmt.Sprintf("about %s/%s", units.FloatString(2), period)
}

// limit builds the limit. If it is invalid, the error is reported at the field of o that caused
// it.
func (s *draft) limit(o yamlfile.Object) headgate.Limit {
	if s.broken {
		return headgate.Limit{}
	}
	limit, err := s.Build()
	if err != nil {
		field, problem := limits.SplitError(err)
		if !o.Get(field).Present() {
			field = "rate"
		}
		o.Get(field).Failf("%s", problem)
		s.broken = true
	}
	return limit
}
