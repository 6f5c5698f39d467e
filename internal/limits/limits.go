// Package limits describes a limit as plain data. The policy, Envoy's config,
// operators' changes and the command line all build their limits from it.
package limits

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/headgate/headgate"
)

// The algorithms, as [headgate.Limit.Algorithm] names them.
const (
	TokenBucket    = "token_bucket"
	LeakyBucket    = "leaky_bucket"
	FixedWindow    = "fixed_window"
	SlidingLog     = "sliding_log"
	SlidingCounter = "sliding_counter"
	Concurrency    = "concurrency"
)

// Algorithms names the five rate algorithms.
var Algorithms = []string{TokenBucket, LeakyBucket, FixedWindow, SlidingLog, SlidingCounter}

// Spec holds everything that a [headgate.Limit] is made from.
type Spec struct {
	Name, Algorithm string
	// Rate is, for Concurrency, the slots and their lease. A lease of 0 is the default.
	Rate headgate.Rate
	// Only the token bucket reads Burst, and only the leaky bucket reads Queue.
	Burst, Queue int64
	// OnFailure is 0 for the Limiter's mode.
	OnFailure headgate.FailureMode
	PerNode   bool
	Tolerance float64
	Soft      bool
}

// SpecOf describes a valid limit.
func SpecOf(limit headgate.Limit) Spec {
	s := Spec{Name: limit.Name(), Algorithm: limit.Algorithm(), Rate: limit.Rate(), OnFailure: limit.FailureMode(), PerNode: limit.IsPerNode(), Soft: limit.IsSoft()}
	s.Tolerance = limit.Tolerance()
	return s.WithCapacity(limit.Capacity())
}

// WithCapacity sets the burst or the queue at which a bucket takes capacity units at once.
func (s Spec) WithCapacity(capacity int64) Spec {
	switch s.Algorithm {
	case TokenBucket:
		s.Burst = capacity
	case LeakyBucket:
		s.Queue = max(capacity-1, 0)
	}
	return s
}

// Build makes the limit, and validates it.
func (s Spec) Build() (headgate.Limit, error) {
	var limit headgate.Limit
	switch s.Algorithm {
	case TokenBucket:
		limit = headgate.TokenBucket(s.Name, s.Rate, s.Burst)
	case LeakyBucket:
		limit = headgate.LeakyBucket(s.Name, s.Rate, s.Queue)
	case FixedWindow:
		limit = headgate.FixedWindow(s.Name, s.Rate)
	case SlidingLog:
		limit = headgate.SlidingLog(s.Name, s.Rate)
	case SlidingCounter:
		limit = headgate.SlidingCounter(s.Name, s.Rate)
	case Concurrency:
		if limit = headgate.Concurrency(s.Name, s.Rate.Units()); s.Rate.Period() != 0 {
			limit = limit.WithLease(s.Rate.Period())
		}
	default:
		return limit, unknownAlgorithm(s.Algorithm)
	}
	if s.OnFailure != 0 {
		limit = limit.WithFailureMode(s.OnFailure)
	}
	if s.PerNode {
		limit = limit.PerNode()
	}
	if s.Tolerance != 0 {
		limit = limit.WithTolerance(s.Tolerance)
	}
	if s.Soft {
		limit = limit.Soft()
	}
	return limit, limit.Validate()
}

// String gives the numbers as a policy writes them, such as "10/s, burst 100".
func (s Spec) String() string {
	if s.Soft {
		s.Soft = false
		return s.String() + ", soft"
	}
	if s.PerNode {
		s.PerNode = false
		return s.String() + " on each node"
	}
	if share := s.Tolerance; share != 0 {
		s.Tolerance = 0
		return s.String() + ", tolerance " + FormatTolerance(share)
	}
	switch s.Algorithm {
	case Concurrency:
		return fmt.Sprintf("%d in flight", s.Rate.Units())
	case TokenBucket:
		return fmt.Sprintf("%v, burst %d", s.Rate, s.Burst)
	case LeakyBucket:
		return fmt.Sprintf("%v, queue %d", s.Rate, s.Queue)
	}
	return s.Rate.String()
}

// Build is [Spec.Build] for one of [Algorithms].
func Build(algorithm, name string, rate headgate.Rate, burst, queue int64) (headgate.Limit, error) {
	if algorithm == Concurrency {
		return headgate.Limit{}, unknownAlgorithm(algorithm)
	}
	return Spec{Name: name, Algorithm: algorithm, Rate: rate, Burst: burst, Queue: queue}.Build()
}

func unknownAlgorithm(name string) error {
	problem := fmt.Sprintf("must be one of %s, not %q", strings.Join(Algorithms, ", "), name)
	return &headgate.InvalidError{Field: "algorithm", Problem: problem}
}

// SplitError returns the field that a validation error names, if any, and what is wrong with it.
func SplitError(err error) (field, problem string) {
	if invalid, ok := errors.AsType[*headgate.InvalidError](err); ok {
		return invalid.Field, invalid.Problem
	}
	return "", err.Error()
}

// LoadZone finds a time zone by name. It refuses "Local", on which the nodes of a fleet could disagree.
func LoadZone(name string) (*time.Location, bool) {
	if strings.EqualFold(name, "UTC") {
		return time.UTC, true
	}
	zone, err := time.LoadLocation(name)
	return zone, err == nil && zone != time.Local
}
