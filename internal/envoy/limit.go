package envoy

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/rules"
)

// limitName is the name of every Limit here. As in envoyproxy/ratelimit, a counter
// belongs to a descriptor and not to the rule that matched it, so counts survive
// any edit that keeps the period and the algorithm.
const limitName = rules.EnvoyLimit

const (
	day         = 24 * time.Hour
	fixedWindow = "fixed_window"
	tokenBucket = "token_bucket"
	leakyBucket = "leaky_bucket"
)

// The protocol's units, shortest first. They are plain lengths, not calendar units.
var (
	unitNames   = []string{"second", "minute", "hour", "day", "week", "month", "year"}
	unitLengths = []time.Duration{time.Second, time.Minute, time.Hour, day, 7 * day, 30 * day, 365 * day}
	unitCodes   = []rls.RateLimitResponse_RateLimit_Unit{
		rls.RateLimitResponse_RateLimit_SECOND, rls.RateLimitResponse_RateLimit_MINUTE,
		rls.RateLimitResponse_RateLimit_HOUR, rls.RateLimitResponse_RateLimit_DAY,
		rls.RateLimitResponse_RateLimit_WEEK, rls.RateLimitResponse_RateLimit_MONTH,
		rls.RateLimitResponse_RateLimit_YEAR,
	}
)

// readLimit fills in what a rate_limit mapping says.
func (r *DescriptorRule) readLimit(f fields, freeRefusals bool) {
	name := f.text("name")
	for item := range f.list("replaces").Items() {
		if replaced, ok := mapping(item, replacesKeys); ok {
			other := replaced.required("name")
			if other != "" && other == name {
				replaced.reject("name", "a limit cannot replace itself")
			}
			r.replaces = append(r.replaces, other)
		}
	}

	if r.Unlimited = f.flag("unlimited"); r.Unlimited {
		if slices.Contains(unitNames, strings.ToLower(f.text("unit"))) {
			f.reject("unit", "cannot be given with unlimited")
		}
		for _, key := range addedLimitKeys {
			if f.has(key) {
				f.reject(key, "cannot be given with unlimited")
			}
		}
		return
	}

	if r.overdraft = f.flag("overdraft"); r.overdraft && !freeRefusals {
		f.reject("overdraft", `needs "refusals: free" at the top of the file; without that every limit is charged when it overflows`)
	}
	algorithm := readAlgorithm(f, freeRefusals)
	rate, ok := readRate(f, algorithm)
	spec := limits.Spec{Name: limitName, Algorithm: algorithm, Rate: rate, Burst: rate.Units(), Queue: f.count("queue")}
	if f.has("burst") {
		spec.Burst = f.count("burst")
	}
	spec.Tolerance = readTolerance(f)
	if !ok || algorithm == "" {
		return
	}
	var err error
	if r.Limit, err = spec.Build(); err != nil {
		field, problem := limits.SplitError(err)
		if field == "rate" {
			field = "requests_per_unit"
		}
		f.reject(field, "%s", problem)
		return
	}
	if why := spec.WhyExact(1); why != "" {
		f.Get("tolerance").Warnf("%s", why)
	}
	r.reported = reportedLimit(rate)
	r.reported.Name = name
}

func readTolerance(f fields) float64 {
	text := cmp.Or(f.text("tolerance"), "0")
	share, ok := limits.ParseTolerance(text)
	if !ok {
		f.reject("tolerance", "must be %s, not %.60q", limits.ToleranceForm, text)
		return 0
	}
	return share
}

// readAlgorithm returns "" for an unknown one.
func readAlgorithm(f fields, freeRefusals bool) string {
	algorithm := cmp.Or(strings.ToLower(f.text("algorithm")), fixedWindow)
	if !slices.Contains(limits.Algorithms, algorithm) {
		f.reject("algorithm", "%.60q is not an algorithm%s", algorithm, suggest(algorithm, limits.Algorithms))
		return ""
	}
	if algorithm != fixedWindow && !freeRefusals {
		f.reject("algorithm", `%s needs "refusals: free" at the top of the file, or a client that keeps retrying would never recover`, algorithm)
	}
	if f.has("burst") && algorithm != tokenBucket {
		f.reject("burst", "applies to %s only, not to %s", tokenBucket, algorithm)
	}
	if f.has("queue") && algorithm != leakyBucket {
		f.reject("queue", "applies to %s only, not to %s", leakyBucket, algorithm)
	}
	if !f.has("queue") && algorithm == leakyBucket {
		f.reject("queue", "is required for %s; 0 refuses instead of delaying", leakyBucket)
	}
	return algorithm
}

func readRate(f fields, algorithm string) (rate headgate.Rate, ok bool) {
	units, unit, period := f.count("requests_per_unit"), f.text("unit"), f.text("period")
	index := slices.Index(unitNames, strings.ToLower(unit))
	switch {
	case unit != "" && period != "":
		f.reject("period", "cannot be given with unit")
	case period != "":
		var err error
		if rate, err = headgate.ParseRate(fmt.Sprintf("%d/%s", units, period)); err != nil {
			f.reject("period", "must be a length from 1ms to 366d such as 15m, or day, week or month, not %.60q", period)
		}
		ok = err == nil
		rules.WarnOfCapitalM(f.Get("period"))
	case unit == "":
		f.reject("unit", "is required, or else period or unlimited")
	case index < 0:
		f.reject("unit", "%.60q is not a unit%s", unit, suggest(unit, unitNames))
	default:
		rate, ok = headgate.Per(units, unitLengths[index]), true
	}
	if !ok || !f.has("timezone") {
		return rate, ok
	}

	name := f.text("timezone")
	zone, known := limits.LoadZone(name)
	if !known {
		f.reject("timezone", "must be a name such as Europe/Berlin, not %.60q", name)
		return rate, false
	}
	if calendar, _ := rate.Calendar(); calendar == 0 || algorithm != fixedWindow {
		f.reject("timezone", "applies only to a %s whose period is day, week or month", fixedWindow)
		return rate, false
	}
	return rate.In(zone), true
}

// reportedLimit states a rate in the protocol's longest unit that divides its
// period. One that is not whole seconds is scaled up to the first multiple that is.
func reportedLimit(rate headgate.Rate) *rls.RateLimitResponse_RateLimit {
	units, period := rate.Units(), rate.Period()
	if calendar, _ := rate.Calendar(); calendar == headgate.Month {
		period = 30 * day
	}
	common := time.Second
	for rest := period; rest != 0; {
		common, rest = rest, common%rest
	}
	seconds := int64(period / common)
	reported := &rls.RateLimitResponse_RateLimit{RequestsPerUnit: clamp32(units * int64(time.Second/common))}
	for i, length := range slices.Backward(unitLengths) {
		if each := int64(length / time.Second); seconds%each == 0 {
			reported.Unit = unitCodes[i]
			if seconds > each {
				reported.UnitMultiplier = wrapperspb.UInt32(clamp32(seconds / each))
			}
			break
		}
	}
	return reported
}

func clamp32(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }
